"""The resolve step: contacts the package sources, and finds what a route's best build would change."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpudoctor.catalog.builds import PYPI
from gpudoctor.index.sources import Sources
from gpudoctor.install.context import InstallContext
from gpudoctor.install.job import Job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError, Reporter
from gpudoctor.model.request import Request
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.outages import OutageError
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.resolve.resolver import Resolver
from gpudoctor.resolve.uv import Uv
from gpudoctor.resolve.vendor_pins import CompanionsNeededError


@contextlib.contextmanager
def open_uv(job: Job, reporter: Reporter) -> Iterator[Uv]:
    """Yield uv, set up with the job's package sources and a scratch directory."""
    sources = Sources(job.settings, job.machine.python, reporter.note)
    contact_sources(sources, job.plan.candidates, job.request, reporter)
    try:
        with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as scratch:
            yield Uv(sources, Path(scratch))
    except OSError as error:
        raise GpuDoctorError(
            f"{error.filename or 'The temporary folder'}: {error.strerror}. Nothing was changed.",
            "Free some space, or set TMPDIR to a folder on a disk with more space.",
        ) from error


def contact_sources(
    sources: Sources, candidates: Iterable[CandidateBuild], request: Request, reporter: Reporter
) -> None:
    """Find out which indexes answer. Stop if an application's packages could come from the wrong one."""
    reporter.step("Checking the package sources")
    urls = []
    for candidate in candidates:
        line = candidate.build.line
        urls += [line.index, *line.other_indexes]
    sources.prefetch([url for url in urls if url != PYPI])
    if request.application and sources.bypassed:
        raise GpuDoctorError(
            f"{sources.bypassed} cannot be reached, and another index may have other packages by the same names.",
            "Nothing was changed. Try again when it is back, or remove it from your settings.",
        )


def resolve_from_any_source(
    route: RouteCandidates, resolver: Resolver, sources: Sources, job: Job, context: InstallContext
) -> Resolution:
    """Resolve a route for a preview, leaving out each source that fails to deliver, as an install would."""
    while True:
        try:
            return resolve_route(route, resolver, job, context)
        except OutageError as error:
            if not error.mark_source_broken(sources):
                raise


def resolve_route(
    route: RouteCandidates, resolver: Resolver, job: Job, context: InstallContext
) -> Resolution:
    """Return the route's best available build, with all that it would change. Raises AttemptError."""
    context.reporter.step(f"Looking for {route[0].build.title}")
    while True:
        try:
            return resolver.resolve(route)
        except CompanionsNeededError as error:
            route, _ = error.replanned(route, job.request, context.target.machine, context.catalog)


def cpu_build_resolves(job: Job, uv: Uv, context: InstallContext) -> bool:
    """Tell whether a CPU build avoids the conflicts that other builds have met. Without any, it is taken to."""
    met_a_conflict = any(attempt.outcome == "conflict" for attempt in context.log.attempts)
    if not (met_a_conflict or job.request.application):
        return True
    # A resolver of its own, which asks the user nothing, and needs a scratch directory to itself.
    scratch = Path(tempfile.mkdtemp(dir=uv.scratch))
    python = context.target.machine.python
    resolver = Resolver(python, job.request, Uv(uv.sources, scratch), context.catalog, with_sizes=False)
    for route in job.plan.routes:
        if route[0].backend == "cpu":
            with contextlib.suppress(AttemptError):
                resolve_route(route, resolver, job, context)
                return True
    return False

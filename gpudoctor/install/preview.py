"""Resolves each of a job's routes for a dry run. It changes nothing, and downloads only metadata."""

from collections.abc import Sequence
from typing import Any, cast

from msgspec.structs import replace

from gpudoctor.install.addons import AddonConsent
from gpudoctor.install.context import InstallContext
from gpudoctor.install.job import Job
from gpudoctor.install.resolving import contact_sources, open_uv, resolve_from_any_source
from gpudoctor.model.events import AttemptError, Candidate
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.addons import ConsentByFlags
from gpudoctor.resolve.available import is_out_of_reach
from gpudoctor.resolve.cross_platform import EmptyEnvironment, empty_environments, resolve_on_any
from gpudoctor.resolve.resolution import describe_application
from gpudoctor.resolve.resolver import Resolver


def planned_candidates(job: Job) -> list[Candidate]:
    """Return the best build of each route as the database has it. No index is asked."""
    return [cast(Candidate, _as_planned(candidate, job)) for candidate in job.plan.candidates]


def resolved_candidates(job: Job, context: InstallContext) -> list[Candidate]:
    """Return the best available build of each route, with all that it would change in the environment."""
    candidates = []
    objection = AddonConsent(context).objection_in_a_dry_run
    with open_uv(job, context.reporter) as uv:
        resolver = Resolver(job.machine.python, job.request, uv, context.catalog, objection)
        for route in job.plan.routes:
            try:
                resolution = resolve_from_any_source(route, resolver, uv.sources, job, context)
            except AttemptError as error:
                entry = _with_problem(route[0], error)
            else:
                entry = resolution.as_json() | {"problem": None}
            candidates.append(cast(Candidate, entry))
    return candidates


def foreign_candidates(job: Job, context: InstallContext) -> list[Candidate]:
    """Return the best available build of each route, for an empty environment on another machine."""
    reporter = context.reporter
    with empty_environments(job.machine, False, job.settings, reporter.note, context.catalog) as environments:
        contact_sources(environments[0].sources, job.plan.candidates, job.request, reporter)
        consent = ConsentByFlags(context.options.allow_compile, context.options.allow_community_wheels)
        measuring = [replace(environment, with_sizes=True, consent=consent) for environment in environments]
        entries = []
        for route in job.plan.routes:
            reporter.step(f"Looking for {route[0].build.title}")
            entries.append(resolve_elsewhere(route, job, measuring))
    return cast(list[Candidate], entries)


def resolve_elsewhere(
    route: RouteCandidates, job: Job, environments: Sequence[EmptyEnvironment]
) -> dict[str, Any]:
    """Return a route's best available build as a candidate, or its best build with the `problem`."""
    best = route[0]
    if is_out_of_reach(best, environments[0].sources):  # from here; that says nothing about the other machine
        build = {pin.name: best.build.pin(pin.version) for pin in best.pins}
        reason = (
            "Its index cannot be reached from here, "
            "so its package versions come from the database and were not checked."
        )
        return _as_planned(best, job) | {
            "reasons": [*best.reasons, reason],
            "changes": job.request.resolved.versions | build,
            "download_bytes": None,
            "problem": None,
        }
    try:
        _, resolution = resolve_on_any(environments, route, job.request)
    except AttemptError as error:
        return _with_problem(best, error)
    return resolution.as_json() | {"problem": None}


def _as_planned(candidate: CandidateBuild, job: Job) -> dict[str, Any]:
    return candidate.as_json() | describe_application(job.request, job.request.resolved.versions)


def _with_problem(candidate: CandidateBuild, error: AttemptError) -> dict[str, Any]:
    return candidate.as_json() | {"problem": f"{error.outcome}: {error.detail}"}

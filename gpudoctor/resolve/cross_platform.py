"""Resolves builds for an empty environment on a machine that need not be this one."""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.layout import interpreter_in
from gpudoctor.index.client import File, IndexClient, Source, Wheel
from gpudoctor.index.settings import Settings
from gpudoctor.index.sources import Sources
from gpudoctor.model.events import AttemptError
from gpudoctor.model.machine import Machine, Python, base_interpreter
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers, series
from gpudoctor.plan import RouteCandidates
from gpudoctor.resolve.addons import NO_CONSENT, ConsentByFlags
from gpudoctor.resolve.platforms import platforms_of
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.resolve.resolver import Resolver
from gpudoctor.resolve.uv import ForeignPlatform, Uv, UvRequest
from gpudoctor.resolve.uv_errors import UvError
from gpudoctor.resolve.vendor_pins import CompanionsNeededError


class EmptyEnvironment(Record):
    """One platform and Python, with nothing installed."""

    machine: Machine
    python: Python
    """An interpreter of this machine that uv can run, under the version that is resolved for."""
    sources: Sources
    platform: ForeignPlatform | None
    scratch: Path
    catalog: Catalog
    with_sizes: bool = False
    """Resolutions are to tell the download's size."""
    consent: ConsentByFlags = NO_CONSENT

    def resolve(self, route: RouteCandidates, request: Request) -> Resolution:
        """Return the best of a route's builds for this platform. Raises AttemptError."""
        try:
            uv = self.new_uv()
            resolver = Resolver(
                self.python, request, uv, self.catalog, self.consent.objection, self.with_sizes
            )
            return resolver.resolve(route)
        except CompanionsNeededError as error:
            return self.resolve(*error.replanned(route, request, self.machine, self.catalog))

    def wheels_of(self, resolution: Resolution, note: Callable[[str], None]) -> list[Wheel]:
        """Return the file of each package that a resolution adds."""
        request = resolution.uv_request
        wheels = []
        for name, version in resolution.added.items():
            try:
                wheels.append(self.wheel(name, version, request.pinned_sources.get(name)))
            except AttemptError:
                if name in request.pinned_sources or not request.application:
                    raise
                note(f"No index lists {name}, so it is left out. Copy it to the other machine yourself.")
        return wheels

    def archives_to_compile(self, resolution: Resolution) -> list[Wheel]:
        """Return the source archive of each add-on that a resolution compiles."""
        archives = []
        for choice in resolution.candidate.addons:
            if choice.action == "compile":
                archives.append(self._newest_archive(Requirement(choice.requirement)))
        return archives

    def _newest_archive(self, wanted: Requirement) -> Wheel:
        if wanted.url:
            raise AttemptError("unavailable", f"{wanted.name} comes from a URL, so no index has its source")
        for place in self.sources.reachable:
            archives = {
                file.version: file for file in self.sources.files(place, wanted.name) if not file.tags
            }
            newest = max(wanted.specifier.filter(archives), default=None)
            if newest:
                return Wheel(archives[newest], place, self.sources.client.sha256(archives[newest].url))
        raise AttemptError("unavailable", f"no index has the source of {wanted}")

    def wheels_for(self, requirements: Sequence[str]) -> list[Wheel]:
        """Return the files of some ordinary packages, and of all that they need."""
        uv = self.new_uv()
        venv = uv.scratch / "empty"
        uv.venv(self.python.executable or "", venv)
        try:
            added = uv.would_install(interpreter_in(venv), UvRequest(tuple(requirements)))
        except UvError as error:
            raise AttemptError("unavailable", reason_for(error).text, error.log) from None
        return [self.wheel(name, version) for name, version in added.items()]

    def wheel(self, name: str, version: str, source: Source | None = None) -> Wheel:
        """Return the file of a release that an installer would take, from `source` if one is given."""
        places = [source] if source else self.sources.reachable
        found = []
        for place in places:
            for file in self.sources.files(place, name, version):
                if str(file.version) == version:
                    found.append((file, place))
        if not found:
            raise AttemptError("unavailable", f"no source lists a file of {name} {version} for this target")

        def preference(item: tuple[File, Source]) -> tuple[bool, int, int]:
            file, place = item
            is_source_archive = file.tags is None
            ranks = [self.sources.tags.get(tag, sys.maxsize) for tag in file.tags or ()]
            return is_source_archive, places.index(place), min(ranks, default=0)

        file, place = min(found, key=preference)
        return Wheel(file, place, self.sources.client.sha256(file.url))

    def new_uv(self) -> Uv:
        """Return uv with a scratch directory of its own, as each resolver needs."""
        return Uv(self.sources, Path(tempfile.mkdtemp(dir=self.scratch)), self.platform)


@contextlib.contextmanager
def empty_environments(
    machine: Machine,
    is_this_machine: bool,
    settings: Settings,
    note: Callable[[str], None],
    catalog: Catalog,
    consent: ConsentByFlags = NO_CONSENT,
) -> Iterator[list[EmptyEnvironment]]:
    """Yield one for each platform that the machine may be, the most cautious first. They share one client."""
    client = IndexClient(settings)
    python = base_interpreter(machine.python)
    with tempfile.TemporaryDirectory(prefix="gpudoctor-") as directory:
        scratch = Path(directory)
        if is_this_machine and python.executable:
            sources = Sources(settings, python, note, client)
            yield [EmptyEnvironment(machine, python, sources, None, scratch, catalog, consent=consent)]
            return
        version = ".".join(map(str, numbers(python.version)[:3])) or series(sys.version)
        python = replace(python, version=version, executable=sys.executable)
        environments = []
        for platform in platforms_of(machine.system):
            sources = Sources(settings, python, note, client, platform.tags)
            foreign = ForeignPlatform(version, platform.triple, platform.macos)
            environments.append(
                EmptyEnvironment(machine, python, sources, foreign, scratch, catalog, consent=consent)
            )
        yield environments


def libraries_of(versions: Mapping[str, str], catalog: Catalog) -> tuple[str, ...]:
    """Return pins of the GPU libraries among some packages."""
    pins = []
    for name, version in versions.items():
        if version and matches_any(name, catalog.db.stack_packages):
            pins.append(f"{name}=={version}")
    return tuple(pins)


def resolve_on_any(
    environments: Sequence[EmptyEnvironment],
    route: RouteCandidates,
    request: Request,
    libraries: Sequence[str] = (),
) -> tuple[EmptyEnvironment, Resolution]:
    """Resolve a route for the first platform that has it. If it can, it shares another framework's `libraries`."""
    requests = [request]
    if libraries:
        requests.insert(0, replace(request, constraints=(*request.constraints, *libraries)))
    *first_tries, (last_request, last_environment) = itertools.product(requests, environments)
    for wanted, environment in first_tries:
        with contextlib.suppress(AttemptError):
            return environment, environment.resolve(route, wanted)
    return last_environment, last_environment.resolve(route, last_request)

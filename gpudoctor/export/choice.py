"""Which build is exported: the one in the environment's receipt if that still holds, else the plan's best."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.environment.history import fingerprint
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.environment.receipt import Receipt, read_receipt
from gpudoctor.environment.workspace import Workspace
from gpudoctor.export.addons import with_addon_sources
from gpudoctor.export.routes import allowed_routes
from gpudoctor.export.stack import ExportedPackage, Origin, Stack
from gpudoctor.index.settings import PYPI
from gpudoctor.index.sources import Sources
from gpudoctor.install.job import Job
from gpudoctor.install.receipt import still_holds
from gpudoctor.install.requirements_file import split_hashes
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError, Reporter
from gpudoctor.model.record import Record
from gpudoctor.model.request import WITHOUT_DEPENDENCIES, Request
from gpudoctor.model.versions import series
from gpudoctor.plan import RouteCandidates, plan
from gpudoctor.plan.addons import brings_packages
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.addons import NO_CONSENT, ConsentByFlags
from gpudoctor.resolve.cross_platform import (
    EmptyEnvironment,
    empty_environments,
    libraries_of,
    resolve_on_any,
)
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.resolve.vendor_indexes import vendor_indexes
from gpudoctor.text import without_logins

_PLANNED = "The database's best choice; it has not been proven."


class StackChooser(Record):
    """Chooses the build of one framework that is exported."""

    job: Job
    is_this_machine: bool
    allow_resets: bool
    note: Callable[[str], None]
    catalog: Catalog
    in_image: bool = False
    """The stack goes into a container, which has no system ROCm."""

    def stack(self, environments: Sequence[EmptyEnvironment] = (), earlier: Sequence[Stack] = ()) -> Stack:
        """Return the stack. With no `environments`, no index is asked. It has to live with the `earlier` ones."""
        stack = self._installed(environments) or self._planned(environments, earlier)
        if stack.resolved:
            packages = [_with_url(package, environments) for package in stack.packages]
            stack = replace(stack, packages=tuple(packages))
        if stack.backend == "cpu" and self.job.wants_a_gpu:
            self.note(f"{stack.name} uses no GPU; --backend picks a build for it.")
        elif stack.backend == "cpu" and self.job.request.backend != "cpu":
            self.note(f"{stack.name} uses no GPU; --gpu describes a machine with one.")
        return stack

    def _installed(self, environments: Sequence[EmptyEnvironment]) -> Stack | None:
        """Return the stack of the environment's receipt, unless that is no longer what the user wants."""
        receipt = self._receipt()
        if receipt is None:
            return None
        machine = self.job.machine
        name = receipt.candidate["name"]
        route = self.catalog.routes.get(receipt.candidate.get("route", ""))
        if route and (route.cmake or (self.in_image and route.system_rocm)):
            self.note(f"Skipping {name}: it relies on this system's own libraries.")
            return None
        if receipt.candidate.get("origin") == "installed":
            self.note(f"Skipping {name}: gpudoctor does not know where it came from.")
            return None
        request = replace(self.job.request, backend=receipt.backend, shared_runtimes={})
        build_plan = plan(machine, request, self.catalog)
        present_machine = fingerprint(machine)
        if not still_holds(replace(receipt, machine=present_machine), machine, request, build_plan):
            self.note(f"Skipping {name}: it has changed, or does not fit this machine or request.")
            return None
        candidates = list(itertools.chain(*build_plan.routes))
        same_name = [candidate for candidate in candidates if candidate.build.title == name]
        versions = machine.python.packages | receipt.packages
        stack = self._stack((same_name or candidates)[0], receipt.candidate, versions, environments)
        origin, provenance = _provenance(receipt, same_machine=receipt.machine == present_machine)
        return replace(stack, origin=origin, provenance=provenance)

    def _receipt(self) -> Receipt | None:
        prefix = self.job.machine.python.prefix
        if not (prefix and self.is_this_machine):
            return None
        receipt = read_receipt(Workspace(Path(prefix)), self.job.request.framework)
        if receipt is None or self.job.request.backend not in (None, receipt.backend):
            return None
        return receipt

    def _planned(self, environments: Sequence[EmptyEnvironment], earlier: Sequence[Stack]) -> Stack:
        """Return the best route's stack. An index that is down says nothing of it, so no worse one is taken."""
        route = allowed_routes(self.job, self.allow_resets, self.note, self.catalog, self.in_image)[0]
        best = route[0]
        if environments:
            try:
                resolution = self._resolve(route, environments, earlier)
            except AttemptError as error:
                problem = error.detail.rstrip(".")
                self.note(f"The versions of {best.build.title} come from the database, unchecked: {problem}.")
            else:
                return self._stack(resolution.candidate, resolution.as_json(), resolution.added, environments)
        return self._stack(best, best.as_json(), {}, ())

    def _resolve(
        self, route: RouteCandidates, environments: Sequence[EmptyEnvironment], earlier: Sequence[Stack]
    ) -> Resolution:
        _require_vendor_indexes(route[0], environments[0].sources)
        libraries: list[str] = []
        for stack in earlier:
            libraries += stack.libraries
        _, resolution = resolve_on_any(environments, route, self.job.request, libraries)
        if resolution.available.stand_in:
            raise AttemptError("unavailable", "its index does not offer it")
        return resolution

    def _stack(
        self,
        candidate: CandidateBuild,
        entry: Mapping[str, Any],
        versions: Mapping[str, str],
        environments: Sequence[EmptyEnvironment],
    ) -> Stack:
        """Make a stack of a candidate and its JSON. `versions` are those of all that it needs, if known."""
        startup = candidate.startup
        choices = entry.get("addons", ()) if brings_packages(self.job.request) else ()
        application = with_addon_sources(
            self._portable_requirements(), choices, versions, environments, self.note, self.catalog
        )
        return Stack(
            framework=candidate.framework,
            name=entry["name"],
            backend=candidate.backend,
            line=candidate.build.line.name,
            runtime=candidate.build.line.runtime,
            origin="planned",
            provenance=_PLANNED,
            gpus=candidate.gpus,
            python=series(self.job.machine.python.version),
            vendor=entry["index_url"],
            packages=self._packages(candidate, entry, versions),
            env=entry["env"],
            masks=entry["masks"] | startup.masks,
            guards=startup.guards,
            hooked=bool(startup.bridge or startup.preload),
            risky=bool(candidate.risk),
            resolved=bool(versions),
            libraries=libraries_of(versions, self.catalog),
            application=application,
        )

    def _portable_requirements(self) -> tuple[str, ...]:
        """Return the application's requirements that mean the same on another machine, without logins."""
        portable = []
        for line in self.job.request.application:
            text = without_logins(split_hashes(line)[0])
            if _is_portable(text, self.job.request):
                portable.append(_with_resolved_version(text, self.job.request))
            elif not line.startswith(("--no-binary", "--only-binary")):
                name = without_logins(line.removeprefix(WITHOUT_DEPENDENCIES))
                self.note(f"Leaving out {name}, which another machine could not find. Install it afterwards.")
        return tuple(portable)

    def _packages(
        self, candidate: CandidateBuild, entry: Mapping[str, Any], versions: Mapping[str, str]
    ) -> tuple[ExportedPackage, ...]:
        try:
            indexes = vendor_indexes(entry, self.catalog)
        except InvalidRequirement as error:
            raise GpuDoctorError(
                f"This machine's description gives no valid requirement: {error}", "Describe it with --gpu."
            ) from None
        pinned = {pin.name for pin in candidate.pins}
        packages = []
        for requirement in map(Requirement, entry["requirements"]):
            name = canonical_name(requirement.name)
            extras = tuple(sorted(requirement.extras))
            package = ExportedPackage(name, str(requirement.specifier), extras, pinned=name in pinned)
            if name in indexes:
                mirror = without_logins(self.job.settings.mirrored(indexes[name])).rstrip("/")
                package = replace(package, vendor=indexes[name], index=mirror)
                if name not in pinned and name in versions:
                    package = replace(package, specifier=f"=={versions[name]}")
            packages.append(package)
        return tuple(packages)


def _is_portable(line: str, request: Request) -> bool:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return False
    is_local = (requirement.url or "").startswith("file:")
    return not is_local and canonical_name(requirement.name) not in request.package_indexes


def _with_resolved_version(line: str, request: Request) -> str:
    """Pin a package that the build was chosen for, so that the two still agree when either has moved on."""
    requirement = Requirement(line)
    version = request.resolved.pins.get(canonical_name(requirement.name))
    if version is None or requirement.url:
        return line
    requirement.specifier = SpecifierSet(f"=={version}")
    return str(requirement)


def _require_vendor_indexes(candidate: CandidateBuild, sources: Sources) -> None:
    urls = list(map(candidate.index_of, (candidate.build.package, *candidate.vendor_packages)))
    urls = [url for url in urls if url != PYPI]
    sources.prefetch(urls)
    unreachable = [vendor for vendor in map(sources.vendor, urls) if vendor in sources.client.unreachable]
    if unreachable:
        raise AttemptError("unavailable", f"{unreachable[0]} cannot be reached")


def _with_url(package: ExportedPackage, environments: Sequence[EmptyEnvironment]) -> ExportedPackage:
    """Add the file's URL to a vendor's package whose name and version PyPI could have too."""
    if not package.vendor or package.has_suffix:
        return package
    version = package.specifier.removeprefix("==")
    for environment in environments:
        try:
            wheel = environment.wheel(package.name, version, environment.sources.vendor(package.vendor))
        except AttemptError:
            continue
        url = without_logins(wheel.file.url)
        if wheel.sha256:
            url += f"#sha256={wheel.sha256}"
        return replace(package, url=url)
    return package


def _provenance(receipt: Receipt, same_machine: bool) -> tuple[Origin, str]:
    if receipt.proof is None:
        return "installed", f"Installed on {receipt.date}, without a proof."
    if not same_machine:
        return "installed", f"Proven on {receipt.date}, but the cards, kernel or drivers have changed since."
    return "proven", f"Proven on this machine on {receipt.date}."


def choose_stacks(
    choosers: Sequence[StackChooser],
    ask_indexes: bool,
    reporter: Reporter,
    consent: ConsentByFlags = NO_CONSENT,
) -> list[Stack]:
    """Return each framework's stack, chosen so that they can share one environment."""
    first = choosers[0]
    # What is printed must hold on other machines, which have none of this one's directories of wheels.
    settings = replace(first.job.settings, find_links=())
    is_native = first.is_this_machine and not first.in_image
    stacks: list[Stack] = []
    if settings.offline or not ask_indexes:
        return [chooser.stack() for chooser in choosers]
    machine = first.job.machine
    with empty_environments(
        machine, is_native, settings, reporter.note, first.catalog, consent
    ) as environments:
        for chooser in choosers:
            reporter.step(f"Checking {chooser.job.request.framework} against the indexes")
            stacks.append(chooser.stack(environments, stacks))
    return stacks

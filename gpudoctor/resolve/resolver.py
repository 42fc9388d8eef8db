"""Works out all that a build would change in an environment, before anything is downloaded."""

import contextlib
import functools
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package, frameworks_by_name
from gpudoctor.environment.distributions import Distribution, installed_in
from gpudoctor.environment.layout import interpreter_in
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.environment.receipt import current_receipts
from gpudoctor.model.events import AttemptError, Outcome
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.addons import brings_packages
from gpudoctor.resolve import conflicts
from gpudoctor.resolve.addons import NO_CONSENT, AddonResolver, Objection, ResolvedAddons
from gpudoctor.resolve.available import AvailableBuild, available_builds, dependency_outage, why_unavailable
from gpudoctor.resolve.dry_runs import DryRuns
from gpudoctor.resolve.outages import OutageError, transfer_outage
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.resolution import Resolution, describe_application
from gpudoctor.resolve.source_builds import find_source_builds
from gpudoctor.resolve.uv import Uv, UvRequest
from gpudoctor.resolve.uv_errors import UvError, failed_package
from gpudoctor.resolve.vendor_pins import VendorPins

_RESOLUTIONS_PER_ROUTE = 4
"""If this many releases of a route do not resolve, the cause is not the release."""
_PARALLEL_REQUESTS = 8
_METADATA_FILES = ("METADATA", "PKG-INFO", "WHEEL", "direct_url.json", "uv_cache.json")


class Resolver:
    """Resolves one framework's builds against one environment."""

    def __init__(
        self,
        python: Python,
        request: Request,
        uv: Uv,
        catalog: Catalog,
        objection: Objection = NO_CONSENT.objection,
        with_sizes: bool = True,
    ) -> None:
        """`objection` is asked before an add-on is compiled, or taken from a community member.

        Without `with_sizes`, no download's size is found out, which saves reading every package's page.
        """
        self._with_sizes = with_sizes
        self._python = python
        self._request = request
        self._uv = uv
        self._dry_runs = DryRuns(uv, request.resolved.versions)
        self._catalog = catalog
        self._objection = objection
        self._installed = installed_in(python)
        self._framework = frameworks_by_name(catalog)[request.framework]
        self._metadata_venvs: dict[frozenset[str], Path] = {}
        self._in_own_receipt: list[Requirement] = []
        self._in_other_receipts: list[Requirement] = []
        for name, receipt in current_receipts(python).items():
            listed = map(Requirement, receipt.candidate["requirements"])
            if name == request.framework:
                self._in_own_receipt.extend(listed)
            else:
                self._in_other_receipts.extend(listed)

    def resolve(self, route: RouteCandidates) -> Resolution:
        """Return the best of a route's builds that is available and leaves no installed package broken."""
        failures: list[AttemptError] = []
        for available in available_builds(route, self._uv.sources, self._reusable, self._python):
            try:
                return self._resolve(available)
            except OutageError:
                raise
            except AttemptError as error:
                outage = dependency_outage(available.candidate, self._uv.sources)
                if outage and error.outcome == "unavailable":
                    raise outage from None
                failures.append(error)
                if failed_package(error.log) and self._request.application:  # no other release would help
                    raise
            if len(failures) == _RESOLUTIONS_PER_ROUTE:
                break
        if failures:
            raise failures[0]
        raise AttemptError("unavailable", why_unavailable(route, self._uv.sources))

    @functools.cached_property
    def _reusable(self) -> dict[str, Distribution]:
        """The framework and its companions as installed, which serve in place of a download if they are whole."""
        # Two of its distributions have overwritten each other, so neither is whole.
        overwritten = len(self._installed.keys() & self._framework.framework.packages) > 1
        if self._request.upgrade or overwritten:
            return {}
        reusable = {}
        for name in self._installed.keys() & self._framework.members:
            if self._installed[name].intact:
                reusable[name] = self._installed[name]
        return reusable

    def _resolve(self, available: AvailableBuild) -> Resolution:
        installed = self._installed
        leaving = conflicts.leftovers(
            available, installed, self._catalog, _names(self._in_own_receipt), _names(self._in_other_receipts)
        )
        staying = installed.keys() - leaving
        python = self._metadata_only_venv(leaving)
        pins = VendorPins(available, self._uv, self._dry_runs, python, self._catalog)
        request = pins.add_listed_packages(self._uv_request(available), staying)
        try:
            addons = self._resolve_with_addons(available, pins, request)
        except UvError as error:
            outage = transfer_outage(error, available.candidate, request.pinned_sources)
            if outage:
                raise outage from None
            outcome: Outcome = "conflict" if error.is_conflict else "unavailable"
            origins = self._request.origins | dict.fromkeys(
                _names(map(Requirement, request.requirements)), "this build"
            )
            raise AttemptError(outcome, reason_for(error, origins).text, error.log) from None
        available = replace(available, candidate=replace(available.candidate, addons=addons.choices))
        request, added, collateral = conflicts.protect_dependants(
            pins, addons.request, addons.added, installed, leaving
        )
        conflicts.refuse_overwriting(added, staying)

        reused = self._still_needed(leaving, added, request)
        added = {name: version for name, version in added.items() if name not in reused}
        removed = (leaving | addons.displaced) - reused - added.keys()
        replaced = added.keys() & installed.keys()
        exact_versions = [f"{name}=={version}" for name, version in added.items() if version]
        download_bytes, packed_bytes = self._sizes(added, request) if self._with_sizes else (None, 0)
        versions = {name: installed[name].version for name in staying} | added
        source_builds = find_source_builds(added, request, self._uv.sources) if self._with_sizes else ()
        return Resolution(
            application=describe_application(self._request, versions),
            available=available,
            uv_request=replace(request, constraints=(*request.constraints, *exact_versions)),
            added=added,
            removed=tuple(sorted(removed)),
            replaced={name: installed[name].version for name in sorted(replaced)},
            collateral=collateral,
            overwritten=conflicts.overwritten(removed | replaced, installed, self._catalog),
            download_bytes=download_bytes,
            packed_bytes=packed_bytes,
            source_builds=source_builds,
            transitive_frameworks=tuple(filter(self._is_other_framework, added.keys() - installed.keys())),
        )

    def _resolve_with_addons(
        self, available: AvailableBuild, pins: VendorPins, request: UvRequest
    ) -> ResolvedAddons:
        host = available.candidate.addon_host
        if host is None or not brings_packages(self._request):
            return ResolvedAddons(*pins.pin_vendor_packages(request))
        resolver = AddonResolver(
            available, host, self._request, self._installed, self._uv.sources, self._objection, self._catalog
        )
        return resolver.resolve(request, pins.pin_vendor_packages)

    def _uv_request(self, available: AvailableBuild) -> UvRequest:
        build = available.candidate.build
        requirements = []
        sources = {}
        for package in available.packages:
            requirements.append(package.requirement)
            if package.source:
                sources[package.pin.name] = package.source
        requirements += available.candidate.other_requirements
        # With these, uv sees what the other frameworks need, through their extras too.
        for requirement in self._in_other_receipts:
            if canonical_name(requirement.name) in self._installed:
                requirements.append(str(requirement))
        return UvRequest(
            requirements=tuple(requirements),
            archives=(build.package,) if build.route.cmake else (),
            build_settings=tuple(f"{build.package}:cmake.define.{name}=ON" for name in build.route.cmake),
            pinned_sources=sources,
            constraints=(*self._conda_pins(), *self._request.constraints, *self._application_pins()),
            reinstall=tuple(sources),  # or the same version from another index would stay
            excluded=(
                *self._request.provided,
                *conflicts.displaced_by(available),
                *conflicts.rivals_of_other_frameworks(available, self._python, self._catalog),
            ),
            application=self._request.application,
            application_sources={
                name: self._uv.sources.vendor(url) for name, url in self._request.package_indexes.items()
            },
        )

    def _application_pins(self) -> list[str]:
        """Pin what depends on the framework, or uv would go back to a release so old that it allows any build."""
        return [f"{name}=={version}" for name, version in self._request.resolved.pins.items()]

    def _conda_pins(self) -> list[str]:
        """Pin conda's packages. uv would replace them without a word, and conda would never know."""
        pins = []
        for name, distribution in self._installed.items():
            if distribution.version and distribution.conda_owned:
                pins.append(f"{name}=={distribution.version}")
        return pins

    def _still_needed(self, leaving: Iterable[str], added: dict[str, str], request: UvRequest) -> set[str]:
        """Return the old build's libraries that the new one needs too, which stay where they are."""
        needed = set()
        for name in leaving:
            distribution = self._installed[name]
            is_the_same = added.get(name) == distribution.version and name not in request.pinned_sources
            if is_the_same and distribution.intact:
                needed.add(name)
        return needed

    def _is_other_framework(self, package: str) -> bool:
        other = framework_of_package(package, self._catalog)
        if other is None or other is self._framework:
            return False
        return package in other.framework.packages and package not in other.framework.incidental

    def _metadata_only_venv(self, leaving: frozenset[str]) -> Path:
        """Return a scratch interpreter that has only the metadata of what stays, for uv to resolve against."""
        if leaving not in self._metadata_venvs:
            directory = self._uv.scratch / f"metadata-{len(self._metadata_venvs)}"
            self._uv.venv(self._python.executable or "", directory)
            site_packages = next(directory.glob("[lL]ib/**/site-packages"))
            for name in self._installed.keys() - leaving:
                _copy_metadata(self._installed[name].info, site_packages)
            self._metadata_venvs[leaving] = interpreter_in(directory)
        return self._metadata_venvs[leaving]

    def _sizes(self, added: dict[str, str], request: UvRequest) -> tuple[int | None, int]:
        """Return the bytes to download, or None if a server does not tell, and the known bytes of all files."""
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            sizes = list(pool.map(lambda name: self._size(name, added[name], request), added))
        download_bytes = 0
        packed_bytes = 0
        all_are_known = True
        for size, is_remote in sizes:
            packed_bytes += size or 0
            if is_remote:
                download_bytes += size or 0
                all_are_known = all_are_known and size is not None
        return (download_bytes if all_are_known else None), packed_bytes

    def _size(self, name: str, version: str, request: UvRequest) -> tuple[int | None, bool]:
        """Return a package's size, and whether it has to be downloaded."""
        sources = self._uv.sources
        places = sources.reachable
        if name in request.pinned_sources:
            places = [request.pinned_sources[name]]
        for place in places:
            for file in sources.files(place, name, version):
                if str(file.version) == version:
                    return sources.client.size(file), not file.url.startswith("file:")
        return None, not request.application  # an application's own directory or archive


def _names(requirements: Iterable[Requirement]) -> list[str]:
    return [canonical_name(requirement.name) for requirement in requirements]


def _copy_metadata(info: Path, site_packages: Path) -> None:
    if not info.is_dir():
        return
    (site_packages / info.name).mkdir()
    for name in _METADATA_FILES:
        with contextlib.suppress(OSError):
            shutil.copyfile(info / name, site_packages / info.name / name)

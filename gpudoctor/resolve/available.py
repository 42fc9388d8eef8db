"""Finds which of a route's builds are available, and from where."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpudoctor.catalog.builds import PYPI, Build
from gpudoctor.environment.distributions import Distribution
from gpudoctor.index.client import Source
from gpudoctor.index.sources import Sources
from gpudoctor.model.machine import Python
from gpudoctor.model.record import Record
from gpudoctor.model.versions import satisfies
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild, Pin
from gpudoctor.resolve.outages import OutageError, index_outage


class PinnedPackage(Record):
    """An exact version of a package on a source, or with no source the version that is installed."""

    pin: Pin
    version: str
    source: Source | None

    @property
    def requirement(self) -> str:
        requirement = self.pin.requirement(self.version)
        if "+" in self.version:
            return requirement
        return requirement.replace("==", "===")  # `==2.13.0` would also take `2.13.0+cpu`


class AvailableBuild(Record):
    """A candidate whose framework and companions have all been found."""

    candidate: CandidateBuild
    packages: tuple[PinnedPackage, ...]
    """The framework first."""
    stand_in: bool = False
    """It is PyPI's CUDA build, used for its CPU code because the CPU build is not available."""

    @property
    def is_installed(self) -> bool:
        """Whether the framework itself is there already, and stays."""
        return self.packages[0].source is None


def available_builds(
    route: RouteCandidates, sources: Sources, reusable: dict[str, Distribution], python: Python
) -> Iterator[AvailableBuild]:
    """Yield a route's available builds, best first. `reusable` holds the installed packages that may stay.

    Raises OutageError in place of going on to a worse build because a server has failed.
    """
    for candidate in route:
        may_stay = reusable if _can_reuse_installed(candidate.build, python) else {}
        available = _find_build(candidate, sources, may_stay, stand_in=False)
        if available:
            yield available
            continue
        outage = _outage_of(candidate, sources)
        if outage:
            yield from _stand_ins((candidate,), sources, reusable)
            raise outage
    yield from _stand_ins(route, sources, reusable)


def _stand_ins(
    route: RouteCandidates, sources: Sources, reusable: dict[str, Distribution]
) -> Iterator[AvailableBuild]:
    """Yield PyPI's CUDA builds in place of CPU builds. One that is installed comes first: each is gigabytes."""

    def needs_a_download(candidate: CandidateBuild) -> bool:
        installed = reusable.get(candidate.build.package)
        return installed is None or installed.version != candidate.build.release

    for candidate in sorted(route, key=needs_a_download):
        if candidate.build.route.any_build_runs and not candidate.build.on_pypi:
            available = _find_build(candidate, sources, reusable, stand_in=True)
            if available:
                yield available


def _outage_of(candidate: CandidateBuild, sources: Sources) -> OutageError | None:
    """Return the failure of a server that should have a build which was not found."""
    places = [_publisher(candidate, sources)]
    if candidate.build.on_pypi:
        places += sources.configured
    return index_outage(candidate, places, sources)


def dependency_outage(candidate: CandidateBuild, sources: Sources) -> OutageError | None:
    """Return the failure of a server that should have what a build depends on, or None."""
    indexes = [*_vendor_indexes(candidate, sources), *sources.configured]
    return index_outage(candidate, indexes, sources)


def is_out_of_reach(candidate: CandidateBuild, sources: Sources) -> bool:
    """Tell whether an index that publishes part of a build could not be read."""
    client = sources.client
    failed = {*client.unreachable, *client.locked, *sources.broken}
    return not failed.isdisjoint(_vendor_indexes(candidate, sources))


def _vendor_indexes(candidate: CandidateBuild, sources: Sources) -> list[Source]:
    line = candidate.build.line
    others = [sources.vendor(url) for url in (line.index, *line.other_indexes) if url != PYPI]
    return [_publisher(candidate, sources), *others]


def why_unavailable(route: RouteCandidates, sources: Sources) -> str:
    """Return why none of a route's builds was found."""
    vendor = _publisher(route[0], sources)
    wanted = " and ".join(pin.name for pin in route[0].pins)
    if sources.settings.offline and not vendor.local:
        return f"no local source has its {wanted}"
    if vendor in sources.client.locked:
        return f"{vendor} asks for a login, and no other source has its {wanted}"
    if vendor in sources.broken:
        return f"{vendor} has failing downloads, and no other source has its {wanted}"
    if vendor in sources.client.unreachable:
        return f"{vendor} cannot be reached, and no other source has its {wanted}"
    return f"neither {vendor} nor another source has its {wanted} for Python {route[0].python}"


def build_key(available: AvailableBuild) -> str:
    """Return what identifies a build, with the variables that it runs with, in the history of proofs."""
    candidate = available.candidate
    parts: list[str] = [candidate.backend]
    if candidate.build.framework.sign:  # it has builds without a suffix, which only their line tells apart
        parts.append(candidate.build.line.name)
    parts.append(available.packages[0].version)
    for name, value in candidate.startup.defaults.items():
        parts.append(f"{name}={value}")
    parts += candidate.startup.switches
    return " ".join(parts)


def has_no_suffix(build: Build) -> bool:
    """Tell whether a vendor's build has a plain version, so that its name cannot tell it from PyPI's."""
    return not build.local and not build.on_pypi


def _can_reuse_installed(build: Build, python: Python) -> bool:
    if build.route.cmake:
        return False
    # Nothing in its version tells such a build from another line's, or from one that pip compiled.
    if build.framework.sign and has_no_suffix(build):
        return build.is_installed(python)
    return True


def _publisher(candidate: CandidateBuild, sources: Sources) -> Source:
    """Return the vendor's index. For PyPI's own wheels, that is the index that the user has put in its place."""
    url = candidate.index_of(candidate.build.package)
    if url == PYPI and sources.settings.index:
        url = sources.settings.index
    return sources.vendor(url)


def _places_to_look(candidate: CandidateBuild, sources: Sources) -> list[Source]:
    if candidate.index_of(candidate.pins[0].name) == PYPI:
        return sources.reachable
    vendor = _publisher(candidate, sources)
    if has_no_suffix(candidate.build):  # on a general index, its name would mean PyPI's build
        return [vendor, *sources.links]
    return [*sources.links, vendor, *sources.indexes]


def _find_build(
    candidate: CandidateBuild, sources: Sources, reusable: dict[str, Distribution], stand_in: bool
) -> AvailableBuild | None:
    places = _places_to_look(candidate, sources)
    vendor = _publisher(candidate, sources)
    for version, framework in _framework_packages(candidate, places, sources, reusable, stand_in):
        beside_it_first = [framework.source, *places] if framework.source else places
        packages = [framework]
        for pin in candidate.pins[1:]:
            companion = _installed_companion(pin, version.local, reusable)
            if candidate.build.origin == "installed" and pin.name in reusable:
                # Whoever built the framework built this too, and may have given it another suffix.
                companion = PinnedPackage(pin, reusable[pin.name].version, None)
            companion = companion or _published_companion(
                pin, version.local, beside_it_first, vendor, sources
            )
            if companion:
                packages.append(companion)
        if len(packages) == len(candidate.pins):
            return AvailableBuild(candidate, tuple(packages), stand_in)
    return None


def _framework_packages(
    candidate: CandidateBuild,
    places: Sequence[Source],
    sources: Sources,
    reusable: dict[str, Distribution],
    stand_in: bool,
) -> Iterator[tuple[Version, PinnedPackage]]:
    """Yield each copy of the candidate's framework package, the installed one first, with its build's version."""
    build = candidate.build
    pin = candidate.pins[0]
    installed = _installed_version(reusable, pin.name)
    if installed and stand_in and "+" not in reusable[pin.name].version:
        installed = Version(installed.public)  # PyPI's wheels have their suffix in version.py alone
    if installed and _has_suffix(installed, build, stand_in) and _is_release(installed, pin, build):
        yield installed, PinnedPackage(pin, reusable[pin.name].version, None)
        if all(each.name in reusable for each in candidate.pins):
            return
    wants_a_wheel = not build.route.cmake
    for place in places:
        for file in sources.files(place, pin.name):
            is_this_build = _has_suffix(file.version, build, stand_in) and _is_release(
                file.version, pin, build
            )
            if is_this_build and bool(file.tags) == wants_a_wheel:
                yield file.version, PinnedPackage(pin, str(file.version), place)


def _has_suffix(version: Version, build: Build, stand_in: bool) -> bool:
    if stand_in:
        return version.local is None
    return build.has_suffix_of(str(version))


def _is_release(version: Version, pin: Pin, build: Build) -> bool:
    if build.origin != "listed":
        return version.public == pin.version
    is_nightly = build.is_nightly
    return version.release == Version(pin.version).release and (is_nightly or not version.is_prerelease)


def _installed_companion(
    pin: Pin, suffix: str | None, reusable: dict[str, Distribution]
) -> PinnedPackage | None:
    version = _installed_version(reusable, pin.name)
    if version is None or version.release != Version(pin.version).release or not _is_in_series(version, pin):
        return None
    metadata_version = reusable[pin.name].version
    metadata_suffix = metadata_version.partition("+")[2] or None
    if suffix not in (version.local, metadata_suffix):
        return None
    return PinnedPackage(pin, metadata_version, None)


def _published_companion(
    pin: Pin, suffix: str | None, places: Sequence[Source], vendor: Source, sources: Sources
) -> PinnedPackage | None:
    """Return the listed release with the framework's suffix, or else the newest of the same series."""
    found = []
    for place in places:
        for file in sources.files(place, pin.name):
            # On Arm, pytorch.org's companions long had no suffix.
            matches = file.version.local == suffix or (place == vendor and not file.version.local)
            if file.tags and matches and _is_in_series(file.version, pin):
                found.append((file.version, place))
    if not found:
        return None
    listed = Version(pin.version)

    def distance(item: tuple[Version, Source]) -> tuple[bool, bool, bool]:
        version = item[0]
        return version.local != suffix, version.public != listed.public, version.release != listed.release

    version, place = min(found, key=distance)
    return PinnedPackage(pin, str(version), place)


def _is_in_series(version: Version, pin: Pin) -> bool:
    same_series = version.release[:2] == Version(pin.version).release[:2]
    return same_series and satisfies(str(version), SpecifierSet(pin.bound))


def _installed_version(reusable: dict[str, Distribution], name: str) -> Version | None:
    if name not in reusable:
        return None
    try:
        return Version(reusable[name].build_version)
    except InvalidVersion:
        return None

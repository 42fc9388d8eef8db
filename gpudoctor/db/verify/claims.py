"""Checks what the database says of one build, on one platform and one index."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import PYPI, Build, pythons_within
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.db.verify.listing import (
    IndexReader,
    for_platform,
    missing_pythons,
    named_pythons,
    required_glibc,
)
from gpudoctor.index.client import File
from gpudoctor.index.session import FetchError
from gpudoctor.index.wheel_contents import Contents
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers, satisfies, series

CheckOutcome = Literal["confirmed", "wrong", "unchecked", "note"]
"""A note is a difference that makes no claim false, such as a wheel for a Python that is not listed."""
_Results = Iterator[tuple[str, CheckOutcome, str]]
"""For each: what it is about, the outcome, and what was seen."""

_VENDOR_BACKENDS = ("cuda", "rocm", "xpu")


class BuildClaim(Record):
    """The claim that an index has a build for a platform."""

    build: Build
    platform: str
    index: str

    @property
    def has_framework(self) -> bool:
        """Whether the index has the framework itself, rather than only additions to PyPI's wheel."""
        return self.index == PYPI or not self.build.line.from_pypi


class Check(Record):
    """The outcome of checking one part of a claim."""

    framework: str
    line: str
    index: str
    release: str
    platform: str
    about: str
    outcome: CheckOutcome
    detail: str


def runs_desktop_code(target: str, wheel_targets: list[str], catalog: Catalog) -> bool:
    """Tell whether this is a Tegra that can run the wheel's desktop code for its major. No wheel says so."""
    arch = catalog.arch(target)
    return bool(arch and arch.own_code) and f"{target[:-1]}0" in wheel_targets


class ClaimChecker:
    """Checks one claim. `may_ask` tells whether another index is in scope."""

    def __init__(
        self, claim: BuildClaim, reader: IndexReader, catalog: Catalog, may_ask: Callable[[str], bool]
    ) -> None:
        self._claim = claim
        self._build = claim.build
        self._reader = reader
        self._catalog = catalog
        self._may_ask = may_ask
        self._pythons = pythons_within(claim.build.python)

    def run(self, open_wheels: bool) -> list[Check]:
        """Check every part of the claim. Without `open_wheels`, only by the files' names."""
        claim = self._claim
        build = self._build
        subject = (build.framework.name, build.line.name, claim.index, build.release, claim.platform)
        results = _or_unchecked("index", self._check_index(open_wheels))
        return [Check(*subject, *result) for result in results]

    def _check_index(self, open_wheels: bool) -> _Results:
        if self._claim.has_framework:
            yield from self._check_framework(open_wheels)
        if self._claim.index == self._build.line.index:
            yield from self._check_vendor_packages()

    def _check_framework(self, open_wheels: bool) -> _Results:
        listed = self._reader.files(self._claim.index, self._build.package, expected=True)
        files = [file for file in listed if self._is_this_build(file.version)]
        if self._build.route.cmake:
            yield from _check_source_archive(files)
            return
        wheels = for_platform(files, self._claim.platform)
        if not wheels:
            yield "wheels", "wrong", "the index has no such wheel"
            return
        yield from self._check_wheels(wheels)
        for about, results in self._further_checks(wheels, open_wheels).items():
            yield from _or_unchecked(about, results)

    def _further_checks(self, wheels: list[File], open_wheels: bool) -> dict[str, _Results]:
        """Return the checks that need more requests, not yet started, by what each is about."""
        build = self._build
        checks = {}
        for name, version in build.companions.items():
            checks[name] = self._check_companion(name, version, open_wheels)
        for text in self._requirements_from_pypi():
            checks[text] = self._check_requirement(Requirement(text), PYPI)
        sample = max(wheels, key=lambda file: (file.version, file.url))
        if build.route.per_device:
            checks["architectures"] = self._check_device_packages(wheels)
        elif open_wheels:
            checks["contents"] = self._check_contents(sample)
        if open_wheels and build.line.extras:
            checks["extras"] = self._check_extras(sample)
        return checks

    def _requirements_from_pypi(self) -> list[str]:
        build = self._build
        has_own_claim_on_pypi = build.on_pypi and self._claim.index != PYPI
        if has_own_claim_on_pypi or not self._may_ask(PYPI):
            return []
        in_step = [f"{name}=={build.release}" for name in build.framework.in_step if "*" not in name]
        return [text for text in (*in_step, *build.span.requires) if text not in build.companions]

    def _is_this_build(self, version: Version) -> bool:
        is_nightly = self._build.is_nightly
        if version.is_prerelease and not is_nightly:
            return False
        return version.release == numbers(self._build.release) and self._build.has_suffix_of(str(version))

    def _wheels_of(self, package: str) -> list[File]:
        return for_platform(self._reader.wheels(self._claim.index, package), self._claim.platform)

    def _missing_pythons(self, files: list[File]) -> str:
        return ", ".join(missing_pythons(files, self._pythons))

    def _check_wheels(self, wheels: list[File]) -> _Results:
        missing = self._missing_pythons(wheels)
        if missing:
            yield "wheels", "wrong", f"no wheel for Python {missing}"
        else:
            yield "wheels", "confirmed", f"Python {', '.join(self._pythons)}"
        unlisted = self._unlisted_pythons(wheels)
        if unlisted:
            yield "wheels", "note", f"there are also wheels for Python {', '.join(unlisted)}"
        yield from self._check_glibc(wheels, "the wheels need")

    def _check_glibc(self, files: list[File], subject: str) -> _Results:
        claimed = self._build.glibc
        relevant = [file for file in files if missing_pythons([file], self._pythons) != self._pythons]
        needed = required_glibc(relevant)
        if needed:
            outcome: CheckOutcome = "wrong" if numbers(needed) > numbers(claimed) else "confirmed"
            yield "glibc", outcome, f"{subject} glibc {needed}, the data says {claimed}"

    def _unlisted_pythons(self, wheels: list[File]) -> list[str]:
        """Return the Pythons that the data could list too. It omits those that a companion or an add-on lacks."""
        if self._build.span.requires or self._build.line.vendor_requires:
            return []
        unlisted = [python for python in named_pythons(wheels) if python not in self._pythons]
        with contextlib.suppress(FetchError):
            for name, version in self._build.companions.items():
                companions = _of_release(self._wheels_of(name), version)
                for python in missing_pythons(companions, unlisted):
                    unlisted.remove(python)
        return unlisted

    def _check_companion(self, name: str, version: str, open_wheels: bool) -> _Results:
        in_series = [file for file in self._wheels_of(name) if self._is_in_series(file.version, version)]
        if not in_series:
            yield name, "wrong", f"the index has no {name} {version}"
            return
        files = _of_release(in_series, version)
        if not files:  # the installer then takes another release of the series
            newest = max(file.version for file in in_series)
            yield name, "note", f"the index has {name} {newest.public}, not {version}"
            return
        conflict = open_wheels and self._conflicting_pin(files[0])
        missing = self._missing_pythons(files)
        if conflict:
            yield name, "wrong", f"{name} {version} requires {conflict}"
        elif missing:
            yield name, "note", f"{name} has no wheel for Python {missing}"
        else:
            yield name, "confirmed", version

    def _is_in_series(self, found: Version, wanted: str) -> bool:
        fits_build = not found.local or self._build.has_suffix_of(str(found))
        return fits_build and series(str(found)) == series(wanted)

    def _conflicting_pin(self, companion: File) -> Requirement | None:
        """Return the companion's requirement on the framework, if this build does not satisfy it."""
        build = self._build
        is_nightly = build.is_nightly
        if is_nightly:
            return None
        for requirement in self._reader.requirements(companion):
            if requirement.name == build.package and not requirement.marker:
                bound = requirement.specifier
                if satisfies(build.release, bound) or satisfies(build.pin(build.release), bound):
                    return None
                return requirement
        return None

    def _check_requirement(self, requirement: Requirement, index: str, expected: bool = False) -> _Results:
        name = requirement.name
        text = f"{name}{requirement.specifier}"
        listed = self._reader.files(index, name, expected)
        matching = [file for file in listed if satisfies(str(file.version), requirement.specifier)]
        is_source_only = matching and not any(file.tags for file in matching)
        wheels = for_platform(matching, self._claim.platform)
        missing = self._missing_pythons(wheels)
        if is_source_only:  # AMD's `rocm` comes as nothing else
            yield name, "confirmed", text
        elif not wheels:
            yield name, "wrong", f"the index has no wheel of {text}"
        elif missing:
            yield name, "wrong", f"{text} has no wheel for Python {missing}"
        else:
            yield name, "confirmed", text
            if len({file.version for file in wheels}) == 1:
                yield from self._check_glibc(wheels, f"{name} needs")

    def _check_extras(self, wheel: File) -> _Results:
        """Check that each extra brings something, and that the plug-ins among that exist."""
        info = frameworks_by_name(self._catalog)[self._build.framework.name]
        requirements = self._reader.requirements(wheel)
        for extra in self._build.line.extras:
            brought = [each for each in requirements if f'extra == "{extra}"' in str(each.marker)]
            if brought:
                yield "extras", "confirmed", f"the wheel has the extra {extra}"
            else:
                yield "extras", "wrong", f"the wheel has no extra {extra}"
            for requirement in brought:
                is_plugin = info.is_plugin(canonicalize_name(requirement.name))
                if is_plugin and requirement.name not in info.framework.in_step:
                    yield from self._check_requirement(requirement, self._claim.index)

    def _check_vendor_packages(self) -> _Results:
        # An index that has answered once is no firewall or login page.
        answered = set()
        if self._claim.has_framework:
            answered.add(self._claim.index)
        for requirement in self._vendor_requirements():
            index = self._vendor_index(requirement.name)
            if self._may_ask(index):
                yield from self._check_requirement(requirement, index, expected=index not in answered)
                answered.add(index)

    def _vendor_requirements(self) -> list[Requirement]:
        build = self._build
        texts = [text.format(release=build.release, devices="x") for text in build.line.vendor_requires]
        for name in build.vendor_packages:
            if "{arch}" in name:
                texts += [name.format(arch=target) for target in build.targets]
            else:
                texts.append(name)
        return list(map(Requirement, texts))

    def _vendor_index(self, package: str) -> str:
        for url, patterns in self._build.line.other_indexes.items():
            if matches_any(package, patterns):
                return url
        return self._build.line.index

    def _check_device_packages(self, wheels: list[File]) -> _Results:
        """Check a build whose own wheel holds no GPU code: each target is a package of the same version."""
        templates = self._catalog.db.per_device.packages.get(self._build.package)
        if not templates:
            return
        versions = {file.version for file in wheels}
        missing = []
        for target in self._build.targets:
            device_wheels = self._wheels_of(templates[0].format(arch=target))
            if not any(file.version in versions for file in device_wheels):
                missing.append(target)
        if missing:
            name = templates[0].format(arch="ARCH")
            yield "architectures", "wrong", f"the index has no {name} for {' '.join(missing)}"
        else:
            yield "architectures", "confirmed", " ".join(self._build.targets)

    def _check_contents(self, wheel: File) -> _Results:
        contents = self._reader.contents(wheel)
        backend = self._build.route.backend if self._build.route.backend in _VENDOR_BACKENDS else "cpu"
        if contents.backend:
            detail = f"the wheel is built for {contents.backend} {contents.runtime or ''}".rstrip()
            if contents.backend != backend or self._is_other_runtime(contents.runtime):
                yield "build", "wrong", detail
                return
            yield "build", "confirmed", detail
        # A framework that compiles for the card at hand claims only a floor, which no wheel states.
        claims_only_a_floor = all(target.startswith("compute_") for target in self._build.targets)
        if backend != "cpu" and not claims_only_a_floor:
            yield from self._check_architectures(contents)

    def _is_other_runtime(self, runtime: str | None) -> bool:
        if not runtime:
            return False
        claimed = numbers(self._build.line.runtime or "")[:2]
        return numbers(runtime)[: len(claimed)] != claimed

    def _check_architectures(self, contents: Contents) -> _Results:
        if contents.targets is None:
            yield "architectures", "unchecked", "the wheel does not list its architectures"
            return
        actual = contents.plain_targets
        claimed = self._build.targets
        missing = []
        for target in claimed:
            if target not in actual and not runs_desktop_code(target, actual, self._catalog):
                missing.append(target)
        if missing:
            yield (
                "architectures",
                "wrong",
                f"no code for {' '.join(missing)}; the wheel has {' '.join(actual)}",
            )
        else:
            yield "architectures", "confirmed", " ".join(actual)
        unlisted = [target for target in actual if target not in claimed]
        if unlisted:
            yield "architectures", "note", f"the wheel also has code for {' '.join(unlisted)}"


def _check_source_archive(files: list[File]) -> _Results:
    if any(file.tags is None for file in files):
        yield "source", "confirmed", "the index has its source archive"
    else:
        yield "source", "wrong", "the index has no source archive"


def _of_release(files: list[File], version: str) -> list[File]:
    return [file for file in files if file.version.release == numbers(version)]


def _or_unchecked(about: str, results: _Results) -> _Results:
    """Yield the results, and end with an `unchecked` one if a request fails."""
    try:
        yield from results
    except FetchError as error:
        yield about, "unchecked", str(error)

"""Resolves an application by itself, and finds which releases of a framework it allows.

The frameworks take part only as stand-ins that need nothing, so the result holds for every vendor's build.
"""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpudoctor.catalog.frameworks import FrameworkInfo
from gpudoctor.environment import metadata
from gpudoctor.environment.distributions import Distribution
from gpudoctor.index.wheel_metadata import read_release_metadata
from gpudoctor.model.request import Constraint
from gpudoctor.model.versions import satisfies
from gpudoctor.resolve.solution import Solution, parse_solution
from gpudoctor.resolve.stand_ins import StandIns
from gpudoctor.resolve.uv import CompileOptions, Uv, UvRequest
from gpudoctor.resolve.uv_errors import UvError

NEVER_TO_BUILD_WITH = "<0"
"""The bound on a framework in a build environment. uv would download gigabytes only to read a setup.py."""
_PARALLEL_REQUESTS = 8


class ApplicationResolver:
    """Resolves one application, several times if need be. Each `solve` method raises UvError."""

    def __init__(
        self,
        request: UvRequest,
        frameworks: Sequence[FrameworkInfo],
        installed: Mapping[str, Distribution],
        uv: Uv,
        python: Path,
        markers: Mapping[str, str],
    ) -> None:
        """The `installed` packages stay if they can. `markers` are those of the machine that it is for."""
        self.request = request
        self.declared: dict[str, tuple[str, ...]] = {}
        """The requirements of packages that uv could read only by building them."""
        self.left_out: list[str] = []
        self._frameworks = frameworks
        self.installed = installed
        self.sources = uv.sources
        self._uv = uv
        self._python = python
        self._markers = markers
        self._metadata: dict[tuple[str, str], str | None] = {}
        self._stand_ins = StandIns(uv.scratch / "stand-ins")
        self._releases: dict[str, set[str]] = {}
        """The known versions of each of the frameworks' packages."""
        for framework in frameworks:
            for package in framework.members:
                key = framework.key_of(package) or package
                self.add_releases(package, [release[key] for release in framework.releases if key in release])
        for name, distribution in installed.items():
            if name in self.members:  # a container pins its own torchvision, which no index has
                self.add_releases(name, [distribution.version])
            else:
                self._stand_ins.add_installed(distribution)

    @property
    def members(self) -> Collection[str]:
        """The frameworks' own packages and their companions."""
        return self._releases.keys()

    def releases_of(self, package: str) -> set[str]:
        return self._releases[package]

    def add_releases(self, package: str, versions: Iterable[str]) -> None:
        """Let these releases of a framework's package resolve, whether or not the usual index has them."""
        known = self._releases.setdefault(package, set())
        for version in set(versions) - known:
            if self._stand_ins.add_release(package, version):
                known.add(version)

    def leave_out(self, packages: Collection[str]) -> None:
        """Resolve without these packages from now on."""
        self.left_out += packages
        self.request = replace(self.request, excluded=(*self.request.excluded, *packages))

    def constrain(self, bounds: Sequence[str]) -> None:
        """Resolve within these bounds from now on."""
        self.request = replace(self.request, constraints=(*self.request.constraints, *bounds))

    def solve_alone(self) -> Solution:
        """Return the application's newest packages, as if none of them needed a framework."""
        return self._solve(replace(self.request, excluded=(*self.request.excluded, *self.members)))

    def solve_around(self, fixed: Solution, lowest: bool = False) -> Solution:
        """Return those very packages, with the highest or `lowest` releases of the frameworks that they allow."""
        pins = []
        for name, version in fixed.versions.items():
            if version and name not in self.members:
                pins.append(f"{name}=={version}")
        request = replace(self.request, constraints=(*self.request.constraints, *pins))
        with contextlib.suppress(UvError):  # uv has just read all of them
            return self._solve(request, lowest, from_cache=True)
        return self._solve(request, lowest)

    def solve_within(self, bounds: Sequence[str] = ()) -> Solution:
        """Return the newest packages that agree with each other, and with these bounds on the frameworks."""
        return self._solve(replace(self.request, constraints=(*self.request.constraints, *bounds)))

    def limits(self, solution: Solution) -> list[Constraint]:
        """Return the bounds that a solution's packages put on the frameworks, each with the package that sets it."""
        dependants = solution.direct_dependants(self.members)
        self._read_metadata(solution, dependants)
        limits = []
        unread = []
        for name in dependants:
            package = solution.packages[name]
            text = self._metadata[name, package.version]
            if text is None:
                unread.append(name)
                continue
            for requirement in self._on_the_frameworks(text):
                if requirement.specifier and self._applies(requirement, package.extras):
                    member = metadata.canonical_name(requirement.name)
                    limits.append(Constraint(member, str(requirement.specifier), solution.label(name)))
        if unread:
            limits += self._limits_by_resolving(solution, unread, limits)
        return [replace(limit, package=self._key_of(limit.package)) for limit in limits]

    def can_use(self, solution: Solution, names: Sequence[str], package: str) -> bool:
        """Tell whether one of the named packages has a framework's `package` as an optional dependency."""
        self._read_metadata(solution, names)
        for name in names:
            text = self._metadata[name, solution.packages[name].version] or ""
            if any(metadata.canonical_name(each.name) == package for each in self._on_the_frameworks(text)):
                return True
        return False

    def _solve(self, request: UvRequest, lowest: bool = False, from_cache: bool = False) -> Solution:
        installed = self._stand_ins.installed
        # A stand-in has no code, so it must never reach a build environment.
        build_constraints = [f"{name}!={version}" for name, version in installed.items()]
        build_constraints += [name + NEVER_TO_BUILD_WITH for name in self.members]
        options = CompileOptions(
            links=self._stand_ins.directory,
            preferred=installed,
            declared=self.declared | dict.fromkeys(self.members, ()),
            build_constraints=tuple(build_constraints),
            lowest=lowest,
            from_cache=from_cache,
        )
        return parse_solution(self._uv.compile(self._python, request, options))

    def _read_metadata(self, solution: Solution, names: Sequence[str]) -> None:
        def read(name: str) -> None:
            package = solution.packages[name]
            if (name, package.version) in self._metadata:
                return
            text = None
            if name in self.declared:
                text = "\n".join(f"Requires-Dist: {line}" for line in self.declared[name])
            elif package.is_installed:
                text = metadata.read_metadata(self.installed[name].info)
            elif package.version and name not in self.request.application_sources:
                text = read_release_metadata(self.sources, name, package.version)
            self._metadata[name, package.version] = text

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(read, names))

    def _on_the_frameworks(self, text: str) -> list[Requirement]:
        requirements = metadata.parse_requirements(text)
        return [each for each in requirements if metadata.canonical_name(each.name) in self.members]

    def _applies(self, requirement: Requirement, extras: Sequence[str]) -> bool:
        marker = requirement.marker
        if marker is None:
            return True
        try:
            return any(marker.evaluate({**self._markers, "extra": extra}) for extra in ("", *extras))
        except (UndefinedEnvironmentName, UndefinedComparison):
            return False

    def _limits_by_resolving(
        self, solution: Solution, unread: Sequence[str], known: Sequence[Constraint]
    ) -> list[Constraint]:
        """Return the bounds of packages that have no wheel to read: from the lowest to the highest that resolves."""
        lowest = self.solve_around(solution, lowest=True).versions
        highest = self.solve_around(solution).versions
        limits = []
        for member in sorted(self.members & lowest.keys()):
            dependants = [name for name in unread if name in solution.packages[member].needed_by]
            stated = SpecifierSet(",".join(limit.specifier for limit in known if limit.package == member))
            allowed = [Version(each) for each in self._releases[member] if satisfies(each, stated)]
            specifier = _range_within(allowed, lowest[member], highest[member])
            if dependants and specifier:
                limits.append(Constraint(member, specifier, " and ".join(map(solution.label, dependants))))
        return limits

    def _key_of(self, package: str) -> str:
        for framework in self._frameworks:
            key = framework.key_of(package)
            if key:
                return key
        return package


def _range_within(releases: Sequence[Version], lowest: str, highest: str) -> str:
    """Return a specifier from `lowest` to `highest`, without an end that rules out none of the releases."""
    first = Version(Version(lowest).public)
    last = Version(Version(highest).public)
    if first == last:
        return f"=={first}"
    ends = []
    if any(release < first for release in releases):
        ends.append(f">={first}")
    if any(Version(release.public) > last for release in releases):
        ends.append(f"<={last}")
    return ",".join(ends)

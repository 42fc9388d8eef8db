"""Expands the database's lines into single builds."""

import functools
import re
from collections.abc import Iterator

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, frameworks_by_name
from gpudoctor.catalog.schema import Framework, Line, Route, Series, Span
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import (
    DEFAULT_FRAMEWORK,
    Backend,
    InstalledFramework,
    InstalledTorch,
    Os,
    Python,
    System,
)
from gpudoctor.model.record import Record
from gpudoctor.model.request import BuildOrigin
from gpudoctor.model.versions import numbers, series, within

SYSTEMS: tuple[Os, ...] = ("linux", "windows", "wsl", "macos")
PLATFORMS = {f"{os}-{cpu}": System(os, cpu) for os in SYSTEMS for cpu in ("x86_64", "aarch64")}
PYPI = "https://pypi.org/simple"


class BuildTargets(Record):
    """All that decides whether a build runs on a GPU, for a listed build and an installed one alike."""

    backend: Backend
    release: str
    line: str = ""
    runtime: str | None = None
    targets: tuple[str, ...] | None = None
    route: Route | None = None
    framework: str = DEFAULT_FRAMEWORK
    self_built: bool = False
    """It is no vendor's release, so it may have code that no wheel has."""


class Build(Record):
    """One release of a framework on one line, such as torch 2.9.1 for CUDA 12.8."""

    framework: Framework
    release: str
    companions: dict[str, str]
    targets: tuple[str, ...]
    on_pypi: bool
    """PyPI's wheel of this release, which has no suffix, is this very build."""
    route: Route
    line: Line
    span: Span
    series: Series
    origin: BuildOrigin = "listed"
    targets_are_read: bool = False
    """`targets` come from the build's own files, and not from the database."""

    @property
    def package(self) -> str:
        """The name of its distribution."""
        return self.line.package or self.framework.name

    @property
    def python(self) -> str:
        """The specifier of the Pythons that it has wheels for."""
        return self.span.python or self.series.python

    @property
    def glibc(self) -> str:
        """The oldest glibc that can load it."""
        return max(self.series.glibc, self.span.glibc or "", key=numbers)

    @property
    def vendor_packages(self) -> tuple[str, ...]:
        """What must come from the vendor. `{arch}` stands for each of the cards' targets."""
        return (*self.line.vendor_packages, *self.span.vendor_packages)

    @property
    def shared_runtime(self) -> str | None:
        """What it installs for other frameworks too. An environment has one CUDA major, and one ROCm."""
        if self.route.backend == "cuda" and self.line.runtime:
            return f"CUDA {numbers(self.line.runtime)[0]}"
        if "rocm-sdk-core" in self.vendor_packages:
            return f"ROCm {self.line.runtime}"
        return None

    @property
    def local(self) -> str:
        """The pattern of its version's `+suffix`; empty if it has none."""
        if self.span.local is not None:
            return self.span.local
        if self.line.local is not None:
            return self.line.local
        return self.line.name

    @property
    def is_nightly(self) -> bool:
        """Whether its exact version changes from day to day."""
        return "*" in self.local

    @property
    def title(self) -> str:
        return f"{self.package} {self.release} for {self.route.title.format(runtime=self.line.runtime)}"

    @property
    def kernels(self) -> BuildTargets:
        """The facts that decide which GPUs it runs on."""
        return BuildTargets(
            backend=self.route.backend,
            release=self.release,
            line=self.line.name,
            runtime=self.line.runtime,
            targets=self.targets or None,
            route=self.route,
            framework=self.route.framework,
            self_built=self.origin == "installed" and _is_self_built(self.release, self.targets_are_read),
        )

    def pin(self, version: str) -> str:
        """Return a version with this build's suffix. Of a nightly only the series is known beforehand."""
        if self.is_nightly:
            return f"{series(version)}.*"
        if self.local:
            return f"{version}+{self.local}"
        return version

    def is_installed(self, python: Python) -> bool:
        """Return whether a Python has this very build."""
        installed = python.installed.get(self.framework.name)
        if installed is None:
            return False
        is_prerelease = _is_prerelease(installed.version)
        if self.origin == "listed" and is_prerelease and not self.is_nightly:
            return False  # 2.16.0.dev20261001+cu132 is not the release that it leads to
        if self.origin != "listed" and is_prerelease and not installed.version.startswith(self.release):
            return False  # another night's
        return numbers(installed.version) == numbers(self.release) and self.is_kind_of(installed)

    def is_kind_of(self, installed: InstalledFramework) -> bool:
        """Return whether an installed framework is a release on this line."""
        if installed.package != self.package or not self.has_suffix_of(installed.version):
            return False
        if not self.framework.sign:
            return True  # the suffix is all that tells its builds apart
        if installed.backend != self.route.backend:
            return False
        if installed.runtime is None:
            return True
        return numbers(installed.runtime)[:1] == numbers(self.line.runtime or "")[:1]

    def has_suffix_of(self, version: str) -> bool:
        """Return whether a version's `+suffix`, or its lack of one, is this build's."""
        local = version.partition("+")[2]
        if self.origin != "listed":
            return _normalized(local) == _normalized(self.local) or (not local and self.on_pypi)
        if self.is_nightly and not re.search(r"\d{8}$", local):
            return False  # a nightly's suffix ends with its date
        return matches_any(local, [self.local]) or (not local and self.on_pypi)


def _is_prerelease(version: str) -> bool:
    """Return whether a version is a nightly's, or that of a build from source, such as `2.4.0a0+gitd990dad`."""
    return re.match(r"[\d.]*\d(a|b|rc|\.dev)\d", version) is not None


def _normalized(local: str) -> list[str]:
    """Return a suffix's parts as PEP 440 compares them: NVIDIA's `nv25.01` is `nv25.1` in the metadata."""
    return [part.lstrip("0") if part.isdigit() else part for part in re.split(r"[._-]", local.lower())]


def platforms_of(system: System) -> set[str]:
    """Return the platforms whose builds a system can install."""
    platforms = {f"{system.os}-{system.cpu}"}
    if system.os == "wsl":
        platforms.add(f"linux-{system.cpu}")
    return platforms


def builds_for(system: System, catalog: Catalog, framework: str = DEFAULT_FRAMEWORK) -> list[Build]:
    """Return every build that exists for a platform, in the database's order of lines."""
    return _builds(frozenset(platforms_of(system)), catalog, framework)


@functools.cache
def _builds(platforms: frozenset[str], catalog: Catalog, framework: str) -> list[Build]:
    info = frameworks_by_name(catalog)[framework]
    companion_names = info.companions
    releases = {}
    for entry in info.series:
        for release in entry.releases:
            releases[Version(release[framework])] = (release, entry)

    builds = []
    for route, line, span in _spans(info, platforms, catalog):
        targets = _expand_targets(span, catalog)
        for version in SpecifierSet(span.release).filter(releases):
            release, entry = releases[version]
            build = Build(
                framework=info.framework,
                release=release[framework],
                companions={name: release[name] for name in companion_names} | span.companions,
                targets=targets,
                on_pypi=_is_on_pypi(release[framework], line, span, platforms),
                route=route,
                line=line,
                span=span,
                series=entry,
            )
            builds.append(build)
    return builds


def _spans(
    info: FrameworkInfo, platforms: frozenset[str], catalog: Catalog
) -> Iterator[tuple[Route, Line, Span]]:
    """Yield a framework's spans for some platforms, each with its route and line."""
    routes = {route.name: route for route in info.routes}
    for line in catalog.db.line:
        if line.route not in routes:
            continue
        for span in line.span:
            if platforms.intersection(span.platforms):
                yield routes[line.route], line, span


def _expand_targets(span: Span, catalog: Catalog) -> tuple[str, ...]:
    targets: list[str] = []
    for name in span.targets:
        if name.startswith("@"):
            targets.extend(catalog.db.target_sets[name[1:]])
        else:
            targets.append(name)
    return tuple(targets)


def _is_on_pypi(release: str, line: Line, span: Span, platforms: frozenset[str]) -> bool:
    if line.from_pypi or line.index == PYPI:
        return True
    return any(platform in platforms and within(release, bound) for platform, bound in span.pypi.items())


def installed_torch_targets(torch: InstalledTorch, system: System, catalog: Catalog) -> BuildTargets:
    """Return what an installed torch can run on: by its own files, and by the database where they are silent."""
    local = torch.version.partition("+")[2]
    from_files = BuildTargets(torch.backend, torch.version, local, torch.runtime, torch.targets)
    build = _listed_build_of(torch, system, catalog)
    if build is None:
        return msgspec.structs.replace(
            from_files, self_built=_is_self_built(torch.version, bool(torch.targets))
        )

    targets = torch.targets
    if targets is None:
        targets = build.kernels.targets
    elif torch.backend == "rocm" and not build.route.per_device:
        # rocBLAS carries data for targets that torch itself was not compiled for.
        targets = tuple(target for target in targets if target in build.targets)
    return msgspec.structs.replace(from_files, line=build.line.name, targets=targets, route=build.route)


def _is_self_built(version: str, targets_are_read: bool) -> bool:
    """A build from source has a version such as 2.9.0a0. With the system's ROCm, its files list no targets."""
    is_from_source = version.partition("+")[0].endswith("a0")
    return is_from_source or (targets_are_read and _is_prerelease(version))


def _listed_build_of(torch: InstalledTorch, system: System, catalog: Catalog) -> Build | None:
    local = torch.version.partition("+")[2]
    for build in builds_for(system, catalog):
        if build.route.backend != torch.backend or series(build.release) != series(torch.version):
            continue
        same_runtime = bool(local) or torch.runtime in (None, build.line.runtime)
        if same_runtime and build.has_suffix_of(torch.version):
            return build
    return None


def installed_targets(framework: str, python: Python, system: System, catalog: Catalog) -> BuildTargets:
    """Return what an installed framework can run on. Of an unlisted build, only the vendor is known."""
    if python.torch and framework == DEFAULT_FRAMEWORK:  # its own files list its targets
        return installed_torch_targets(python.torch, system, catalog)
    installed = python.frameworks[framework]
    for build in builds_for(system, catalog, framework):
        same_series = series(build.release) == series(installed.version)
        if same_series and build.is_kind_of(installed) and not build.route.cmake:
            return build.kernels
    return BuildTargets(installed.backend, installed.version, runtime=installed.runtime, framework=framework)


def every_build(catalog: Catalog) -> list[tuple[str, Build]]:
    """Return each build with each platform that its span names."""
    pairs = []
    for platform, system in PLATFORMS.items():
        for framework in frameworks_by_name(catalog):
            for build in builds_for(system, catalog, framework):
                if platform in build.span.platforms:
                    pairs.append((platform, build))
    return pairs


def pythons_within(bound: str) -> list[str]:
    """Return the series of Python within a bound, oldest first."""
    return list(SpecifierSet(bound).filter(f"3.{minor}" for minor in range(6, 30)))

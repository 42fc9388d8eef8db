"""Builds that the database does not list: newer releases, nightlies, and whatever is installed already.

Each is modelled on the newest listed build of the line that it is closest to, and is a guess until it is proved.
"""

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import Build, builds_for
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, InstalledTorch, Machine
from gpudoctor.model.request import Request, UnlistedRelease
from gpudoctor.model.versions import numbers

_ANY_PYTHON = ">=3"


def newest_by_line(machine: Machine, catalog: Catalog) -> dict[str, Build]:
    """Return torch's newest listed build on each line for this machine's platform."""
    newest: dict[str, Build] = {}
    for build in builds_for(machine.system, catalog):
        known = newest.get(build.line.name)
        if known is None or numbers(build.release) > numbers(known.release):
            newest[build.line.name] = build
    return newest


def installed_releases(machine: Machine, catalog: Catalog, is_rebuilt: bool = False) -> list[UnlistedRelease]:
    """Describe the installed torch for each route that could use it, unless the database lists that build.

    `is_rebuilt` says that someone else compiled it, as conda does, so that only its version is a listed one's.
    """
    torch = machine.python.torch
    if torch is None:
        return []
    listed = builds_for(machine.system, catalog)
    if not is_rebuilt and any(build.is_installed(machine.python) for build in listed):
        return []
    try:
        version = str(Version(torch.version))
    except InvalidVersion:
        return []
    releases = []
    for model in _models_for_installed(torch, machine, catalog):
        companions = {}
        for name in model.companions.keys() & machine.python.packages.keys():
            companions[name] = machine.python.packages[name].partition("+")[0]
        is_own_backend = model.route.backend == torch.backend
        release = UnlistedRelease(
            origin="installed",
            line=model.line.name,
            index=model.line.index,
            version=version,
            runtime=torch.runtime if is_own_backend else None,
            targets=torch.targets if is_own_backend else None,
            companions=companions,
        )
        releases.append(release)
    return releases


def _models_for_installed(torch: InstalledTorch, machine: Machine, catalog: Catalog) -> list[Build]:
    """Return the closest listed build of the torch's own backend, and of each route that any build can serve."""
    builds = builds_for(machine.system, catalog)
    newest = list(newest_by_line(machine, catalog).values())
    models = []
    own_backend = [
        build for build in newest if build.route.backend == torch.backend and not build.route.any_build_runs
    ]
    if own_backend and not own_backend[0].span.requires:
        models.append(min(own_backend, key=lambda build: _distance(build, torch)))
    for model in newest:
        if not model.route.any_build_runs:
            continue
        oldest = min(numbers(build.release) for build in builds if build.line is model.line)
        if model.route.backend == "cpu" or numbers(torch.version) >= oldest:
            models.append(model)
    return models


def _distance(build: Build, torch: InstalledTorch) -> tuple[bool, bool, bool]:
    """Return a sort key that puts the line with the installed torch's runtime first."""
    listed = numbers(build.line.runtime or "")
    installed = numbers(torch.runtime or "")
    return listed[:1] != installed[:1], build.route.per_device, listed[:2] != installed[:2]


def unlisted_builds(machine: Machine, request: Request, catalog: Catalog) -> list[Build]:
    """Return the request's unlisted releases as builds."""
    if not request.unlisted or request.framework != DEFAULT_FRAMEWORK:
        return []
    models = newest_by_line(machine, catalog)
    builds = []
    for release in request.unlisted:
        build = _build_like(models[release.line], release)
        if release.origin == "installed":
            build = _as_installed(build, release, machine)
            if not build.is_installed(machine.python):  # the plan is for another environment by now
                continue
        builds.append(build)
    return builds


def _build_like(model: Build, release: UnlistedRelease) -> Build:
    version = Version(release.version)
    line = replace(
        model.line,
        index=release.index,
        runtime=release.runtime or model.line.runtime,
        vendor_packages=(*model.line.vendor_packages, *release.vendor_packages),
    )
    # A file that was found, or is installed, suits this Python.
    span = replace(model.span, local=version.local or "", python=_ANY_PYTHON)
    return replace(
        model,
        origin=release.origin,
        release=version.public,
        companions=model.companions | release.companions,
        targets=release.targets or model.targets,
        targets_are_read=release.targets is not None,
        on_pypi=version.local is None and model.on_pypi,
        line=line,
        span=span,
    )


def _as_installed(build: Build, release: UnlistedRelease, machine: Machine) -> Build:
    """Strip a build of all that its model would download: what is installed has to work as it is."""
    targets = build.targets
    if targets and release.targets is None:  # its files do not tell, so the proof decides
        targets = (*targets, *filter(None, (gpu.arch for gpu in machine.gpus)))
    suffix = None
    if release.runtime:  # the known problems of the model's line are those of another runtime
        suffix = Version(release.version).local
    title = build.route.title.partition(" (")[0]
    if build.route.any_build_runs:
        title = build.route.title
    return replace(
        build,
        targets=targets,
        route=replace(build.route, per_device=False, title=title),
        line=replace(
            build.line,
            name=suffix or build.line.name,
            vendor_packages=(),
            vendor_requires=(),
            matched_driver=None,
        ),
        span=replace(build.span, vendor_packages=(), glibc=None),
        series=replace(build.series, glibc="2"),
    )


def unlisted_reason(build: Build) -> str:
    """Return what the user has to know about a build that the database does not list."""
    if build.origin == "installed":
        return "The database does not list the installed build. It stays if it passes the proof."
    kind = "this nightly" if build.origin == "nightly" else "this release"
    reason = f"A guess: the database does not list {kind}, so only a test can show if this works."
    if build.targets_are_read:
        return f"{reason} Its architectures were read from the wheel itself."
    if build.targets:
        return f"{reason} The wheel does not list its architectures, so those of the last listed one are assumed."
    return reason

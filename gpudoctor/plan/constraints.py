"""What rules a build out besides the GPU: the platform, the Python, and the request."""

import bisect
import functools
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import Build
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.machine import Machine, System
from gpudoctor.model.request import Constraint, Request
from gpudoctor.model.versions import numbers, satisfies, series, within
from gpudoctor.plan.candidate import releases_of
from gpudoctor.plan.fit import Misfit


def platform_misfit(build: Build, system: System) -> Misfit | None:
    """Return why the system's C library cannot load a build, if it cannot."""
    if system.musl:
        reason = f"{build.framework.name} has no wheels for musl, the C library of Alpine."
        return Misfit("platform-unsupported", reason)
    if system.glibc and numbers(system.glibc) < numbers(build.glibc):
        return Misfit(
            "platform-unsupported", f"It needs glibc {build.glibc}; this system has {system.glibc}."
        )
    return None


def python_misfit(build: Build, machine: Machine) -> Misfit | None:
    """Return why a build has no wheel for the machine's Python, if it has none."""
    python = machine.python
    if python.cpu not in (None, machine.system.cpu):
        reason = f"It is for {machine.system.cpu}, and this Python is built for {python.cpu}."
    elif python.implementation != "cpython":
        reason = f"{build.framework.name} has no wheels for {python.implementation}."
    elif not within(series(python.version), build.python):
        reason = f"It has no wheel for Python {series(python.version)}."
    else:
        return None
    return Misfit("python-unsupported", reason)


def request_misfit(build: Build, request: Request, machine: Machine, catalog: Catalog) -> Misfit | None:
    """Return why the request's versions, front ends or shared runtime exclude a build, if they do."""
    unmet = unmet_constraint(build, request.limits, request, machine, catalog)
    if unmet:
        return _version_misfit(unmet, request.framework, catalog)

    for front_end in catalog.db.front_end:
        if front_end.name in request.front_ends and build.route.name in front_end.unusable_routes:
            reason = f"{front_end.name} does not find its device, and would use the CPU."
            return Misfit("platform-unsupported", reason)

    shared = request.shared_runtimes.get(build.route.backend)
    runtime = build.shared_runtime
    if shared and runtime and runtime != shared.runtime:
        return Misfit("runtime-clash", f"It brings {runtime}, and {shared.owner} needs {shared.runtime}.")
    return None


def unmet_constraint(
    build: Build, constraints: Iterable[Constraint], request: Request, machine: Machine, catalog: Catalog
) -> Constraint | None:
    """Return the first constraint that a build or one of its companions does not meet."""
    versions = releases_of(build, request, machine, catalog)
    for constraint in constraints:
        version = versions.get(constraint.package)
        if not version:
            continue
        if not build.is_nightly:
            version = build.pin(version)
        if not satisfies(version, SpecifierSet(constraint.specifier)):
            return constraint
    return None


def _version_misfit(unmet: Constraint, framework: str, catalog: Catalog) -> Misfit:
    reason = f"It does not meet {unmet.package}{unmet.specifier} ({unmet.origin})."
    if unmet.package == framework:
        nearest = _nearest_releases(framework, unmet.specifier, catalog)
        if nearest:
            reason += f" The database lists no such release; it has {' and '.join(nearest)}."
    return Misfit("version-excluded", reason)


@functools.cache
def _nearest_releases(framework: str, specifier: str, catalog: Catalog) -> tuple[str, ...]:
    """Return the listed releases on either side of a specifier, if none of them meets it."""
    releases = frameworks_by_name(catalog)[framework].releases
    known = sorted((release[framework] for release in releases), key=numbers)
    bounds = SpecifierSet(specifier)
    if "+" in specifier or any(satisfies(version, bounds) for version in known):
        return ()
    lowest_bound = min(numbers(bound.version) for bound in bounds)
    position = bisect.bisect_left(known, lowest_bound, key=numbers)
    return tuple(known[max(position - 1, 0) : position + 1])

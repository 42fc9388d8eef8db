"""What a new build means for the packages that are installed beside it."""

import re
from collections.abc import Collection, Iterable

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, frameworks_by_name
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.distributions import Distribution
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.model.events import AttemptError
from gpudoctor.model.machine import Python
from gpudoctor.model.versions import satisfies
from gpudoctor.resolve.available import AvailableBuild
from gpudoctor.resolve.uv import UvRequest
from gpudoctor.resolve.uv_errors import UvError
from gpudoctor.resolve.vendor_pins import VendorPins
from gpudoctor.system import files

Distributions = dict[str, Distribution]

_NVIDIA_LIBRARY = re.compile(r"(nvidia-.+)-cu\d+")


def displaced_by(available: AvailableBuild) -> list[str]:
    """Return what has another name but the same files: the framework's other distributions, or PyPI's Triton."""
    candidate = available.candidate
    displaced = [name for name in candidate.build.framework.packages if name != candidate.build.package]
    if any("triton" in name and name != "triton" for name in candidate.vendor_packages):
        displaced.append("triton")
    return displaced


def rivals_of_other_frameworks(available: AvailableBuild, python: Python, catalog: Catalog) -> list[str]:
    """Return the distributions that would overwrite another installed framework, should something need them."""
    rivals = []
    for name, installed in python.installed.items():
        if name == available.candidate.framework:
            continue
        for package in frameworks_by_name(catalog)[name].framework.packages:
            if package != installed.package and package not in python.packages:
                rivals.append(package)
    return rivals


def leftovers(
    available: AvailableBuild,
    installed: Distributions,
    catalog: Catalog,
    in_own_receipt: Collection[str],
    in_other_receipts: Collection[str],
) -> frozenset[str]:
    """Return what came with the installed build and that nothing else uses. The new build may want some back."""
    candidate = available.candidate
    framework = frameworks_by_name(catalog)[candidate.framework]
    plugins = {name for name in installed if matches_any(name, framework.framework.plugins)}
    of_the_build = _add_ons(framework, catalog) | set(in_own_receipt)
    of_the_build -= _names(candidate.other_requirements)
    of_the_build |= _with_dependencies(plugins, installed)
    if available.is_installed:
        of_the_build -= {*candidate.vendor_packages, *_core_dependencies(framework.members, installed)}
    else:
        of_the_build |= _with_dependencies(framework.members, installed)
    libraries = {name for name in of_the_build if matches_any(name, catalog.db.stack_packages)}
    libraries = (libraries & installed.keys()) - set(in_other_receipts)

    others = {name: installed[name] for name in installed.keys() - plugins - set(framework.members)}
    unused = libraries - _with_dependencies(others.keys() - libraries, others)
    outgoing = unused | plugins | (installed.keys() & displaced_by(available))
    return frozenset(name for name in outgoing if not installed[name].conda_owned)


def _add_ons(framework: FrameworkInfo, catalog: Catalog) -> set[str]:
    """Return the packages that some build of the framework adds, such as torch-directml."""
    routes = {route.name for route in framework.routes}
    add_ons: set[str] = set()
    for line in catalog.db.line:
        if line.route in routes:
            for span in line.span:
                add_ons |= _names(span.requires)
    return add_ons


def _names(requirements: Iterable[str]) -> set[str]:
    return {Requirement(text).name for text in requirements}


def _core_dependencies(roots: Collection[str], installed: Distributions) -> set[str]:
    """Return what some packages need whatever their extras."""
    direct = []
    for name in installed.keys() & roots:
        for requirement in installed[name].requires("", installed):
            direct.append(canonical_name(requirement.name))
    return _with_dependencies(direct, installed)


def _with_dependencies(roots: Collection[str], installed: Distributions) -> set[str]:
    """Return the installed roots and all that they need. Nothing records which extras were wanted, so all count."""
    pending = []
    for name in installed.keys() & roots:
        for extra in ("", *installed[name].extras):
            pending.append((name, extra))
    seen: set[tuple[str, str]] = set()
    while pending:
        name, extra = pending.pop()
        if name not in installed or (name, extra) in seen:
            continue
        seen.add((name, extra))
        for requirement in installed[name].requires(extra, installed):
            for needed_extra in ("", *requirement.extras):
                pending.append((canonical_name(requirement.name), needed_extra))
    return {name for name, _ in seen}


def overwritten(outgoing: Collection[str], installed: Distributions, catalog: Catalog) -> tuple[str, ...]:
    """Return the GPU libraries that stay, but whose files may be those of one that goes."""
    lost: set[str] = set()
    for name in outgoing:
        lost.update(installed[name].record)
    names = []
    for name, distribution in installed.items():
        is_library = matches_any(name, catalog.db.stack_packages) and distribution.from_index
        if name in outgoing or not is_library:
            continue
        shared_paths = lost.intersection(distribution.record)
        # An empty file, such as `nvidia/__init__.py`, is the same whoever wrote it.
        if any(files.read(distribution.info.parent / path) for path in shared_paths):
            names.append(name)
    return tuple(names)


def protect_dependants(
    pins: VendorPins,
    request: UvRequest,
    added: dict[str, str],
    installed: Distributions,
    leaving: Collection[str],
) -> tuple[UvRequest, dict[str, str], tuple[str, ...]]:
    """Keep installed packages' requirements, which uv breaks without a word, or else upgrade those packages.

    Returns the new request, what it would add, and the packages that it upgrades for this reason.
    """
    upgraded = []
    broken = _broken_requirements(request, added, installed, leaving)
    while broken:
        dependant, requirement = broken[0]
        for alternative in _ways_to_keep(dependant, requirement, request):
            try:
                request, added = pins.pin_vendor_packages(alternative)
            except UvError:
                continue
            broken = _broken_requirements(request, added, installed, leaving)
            if (dependant, requirement) not in broken:
                break
        else:
            needs = _as_constraint(requirement)
            raise AttemptError(
                "conflict", f"{dependant.name} {dependant.version} is installed and requires {needs}"
            )
        if dependant.name in added:
            upgraded.append(dependant.name)
    return request, added, tuple(upgraded)


def _ways_to_keep(dependant: Distribution, requirement: Requirement, request: UvRequest) -> list[UvRequest]:
    ways = [replace(request, constraints=(*request.constraints, _as_constraint(requirement)))]
    if dependant.from_index and not dependant.conda_owned:
        newer = f"{dependant.name}>{dependant.version.partition('+')[0]}"
        ways.append(replace(request, requirements=(*request.requirements, newer)))
    return ways


def _as_constraint(requirement: Requirement) -> str:
    return f"{canonical_name(requirement.name)}{requirement.specifier}"


def _broken_requirements(
    request: UvRequest, added: dict[str, str], installed: Distributions, leaving: Collection[str]
) -> list[tuple[Distribution, Requirement]]:
    """Return the requirements that hold now and would not afterwards, each with the package that has it."""
    changing = added.keys() & installed.keys()
    broken = []
    for name, dependant in installed.items():
        if name in added or name in leaving:
            continue
        for requirement in dependant.requires("", changing):
            needed = canonical_name(requirement.name)
            holds_now = satisfies(installed[needed].version, requirement.specifier)
            if holds_now and not _will_hold(requirement, added[needed], request):
                broken.append((dependant, requirement))
    return broken


def _will_hold(requirement: Requirement, new_version: str, request: UvRequest) -> bool:
    if new_version:
        return satisfies(new_version, requirement.specifier)
    # uv does not show the version of a package from a directory or a URL, but it checks it against a constraint.
    return not requirement.specifier or _as_constraint(requirement) in request.constraints


def refuse_overwriting(added: Collection[str], staying: Collection[str]) -> None:
    """Raise AttemptError if a `-cu12` and a `-cu13` package of one NVIDIA library would write the same files."""
    staying_by_library = {_nvidia_library(name): name for name in staying}
    for name in added:
        library = _nvidia_library(name)
        other = staying_by_library.get(library, name)
        if library and other != name:
            raise AttemptError("conflict", f"its {name} would overwrite {other}, which another package uses")


def _nvidia_library(package: str) -> str | None:
    match = _NVIDIA_LIBRARY.fullmatch(package)
    return match[1] if match else None

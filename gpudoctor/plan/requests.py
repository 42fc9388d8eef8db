"""Turns the packages that the user names into one Request for each framework."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, framework_of_package, frameworks_by_name
from gpudoctor.catalog.schema import FrontEnd
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.model.record import Record
from gpudoctor.model.request import Constraint, Request


class _NamedPackage(Record):
    """One package on the command line: a framework, a companion, a front end or NumPy."""

    name: str
    """For any of a framework's own distributions and aliases, the framework's name."""
    requirement: Requirement
    framework: str | None = None


def parse_requests(
    words: Sequence[str],
    catalog: Catalog,
    backend: Backend | None = None,
    upgrade: bool = False,
    *,
    also: Iterable[str] = (),
    installed: Collection[str] = (),
    variables: Mapping[str, str] = {},
) -> tuple[Request, ...]:
    """Return a Request for each framework that is named, in the order of installing, or else for the default.

    `also` are frameworks that a file names. A front end such as Keras gets the framework that its variable, the
    words, or `installed` suggest.
    """
    packages = [_parse_package(word, catalog) for word in words]
    companions = _companions_by_framework(packages, also, catalog)
    constraints = []
    front_end_extras = {}
    for package in packages:
        if package.requirement.specifier:
            constraints.append(Constraint(package.name, str(package.requirement.specifier)))
        if package.framework is None and package.name in catalog.front_ends:
            front_end_extras[package.name] = package.requirement.extras

    front_ends: dict[str, list[str]] = {}
    for name, extras in front_end_extras.items():
        framework = _framework_for(catalog.front_ends[name], extras, companions, installed, variables)
        front_ends.setdefault(framework, []).append(name)

    chosen = {*companions, *front_ends} or {DEFAULT_FRAMEWORK}
    requests = []
    for framework in frameworks_by_name(catalog):
        if framework in chosen:
            request = Request(
                framework=framework,
                companions=tuple(companions.get(framework, ())),
                front_ends=tuple(front_ends.get(framework, ())),
                limits=tuple(constraints),
                backend=backend,
                upgrade=upgrade,
            )
            requests.append(request)
    return tuple(requests)


def is_managed(package: str, catalog: Catalog) -> bool:
    """Return whether a package is a framework, or one whose version is planned together with a framework's."""
    return _find_framework(package, catalog) is not None or package in (*catalog.front_ends, "numpy")


def _parse_package(word: str, catalog: Catalog) -> _NamedPackage:
    try:
        requirement = Requirement(word)
    except InvalidRequirement:
        raise UsageError(
            f"{word!r} is not a requirement.",
            "Write it as you would for pip, such as torch or 'torch==2.9.1'.",
        ) from None

    name: str = canonicalize_name(requirement.name)
    framework = None
    info = _find_framework(name, catalog)
    if info:
        framework = info.name
        name = info.key_of(name) or info.name
    elif name not in catalog.front_ends and name != "numpy":
        known = ", ".join(installable_names(catalog))
        raise UsageError(f"{requirement.name} is not a framework.", f"Name one of: {known}.")

    has_unexpected_extras = bool(requirement.extras) and name not in catalog.front_ends
    if requirement.url or requirement.marker or has_unexpected_extras:
        raise UsageError(
            f"{word!r} contains more than a name and a version.",
            f"gpudoctor chooses the build itself: write {name}. For local wheels, use --find-links DIR.",
        )
    return _NamedPackage(name, requirement, framework)


def _find_framework(name: str, catalog: Catalog) -> FrameworkInfo | None:
    for info in frameworks_by_name(catalog).values():
        aliases = {canonicalize_name(alias) for alias in info.framework.aliases}
        if name == info.name or name in aliases:
            return info
    return framework_of_package(name, catalog)


def installable_names(catalog: Catalog) -> list[str]:
    """Return the usual names of the packages whose builds gpudoctor chooses."""
    names = []
    for info in frameworks_by_name(catalog).values():
        names += [info.name, *info.companions]
    return [*names, *catalog.front_ends, "numpy"]


def _companions_by_framework(
    packages: Iterable[_NamedPackage], from_files: Iterable[str], catalog: Catalog
) -> dict[str, list[str]]:
    """Return every named framework with its named companions, in the order in which a front end prefers them."""
    # A file's order says nothing about which framework a front end is meant to run on.
    defaults = {front_end.default for front_end in catalog.db.front_end}
    companions: dict[str, list[str]] = {}
    for framework in sorted(from_files, key=lambda name: name not in defaults):
        companions[framework] = []
    for package in packages:
        if package.framework is None:
            continue
        names = companions.setdefault(package.framework, [])
        if package.name != package.framework and package.name not in names:
            names.append(package.name)
    return companions


def _framework_for(
    front_end: FrontEnd,
    extras: Collection[str],
    named: Collection[str],
    installed: Collection[str],
    variables: Mapping[str, str],
) -> str:
    """Return the framework that a front end is to run on."""
    if len(extras) > 1 or not set(extras) <= set(front_end.frameworks):
        raise UsageError(
            f"{front_end.name} runs on one of {', '.join(front_end.frameworks)}.",
            f"For example: gpudoctor install {front_end.name} {front_end.frameworks[-1]}",
        )
    from_variable = variables.get(front_end.variable, "")
    preferences = list(extras)
    if from_variable in named:
        preferences.append(from_variable)
    preferences += [*named, from_variable, *installed]
    for name in preferences:
        if name in front_end.frameworks:
            return name
    return front_end.frameworks[0]

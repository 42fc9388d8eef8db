"""Tells the application's failures from a build's, and names the file, line and package that cause them."""

import difflib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.index.settings import local_path
from gpudoctor.index.sources import Sources
from gpudoctor.install.requirements import PYTHON_SERIES
from gpudoctor.install.requirements_file import split_hashes
from gpudoctor.model.application import ApplicationProblem
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError
from gpudoctor.model.request import COMMAND_LINE, Request
from gpudoctor.model.versions import satisfies
from gpudoctor.resolve.application import NEVER_TO_BUILD_WITH
from gpudoctor.resolve.reasons import Reason, reason_for
from gpudoctor.resolve.source_builds import newest_python_of
from gpudoctor.resolve.uv_errors import (
    NOT_COMPILED,
    NOT_FETCHED,
    UNNAMED_PROJECT,
    UvError,
    failed_package,
    packages_named_in,
)
from gpudoctor.text import hide_secrets

_LEAST_LIKENESS = 0.85
_NO_OTHER_BUILD = "No other build would change that."
_NOT_A_PROJECT = re.compile(r"`([^`]+)` does not appear to be a Python project")
_TORCH_IS_MISSING = re.compile(r"No module named ['\"]torch['\"]")


def named_requirements(request: Request) -> Iterator[tuple[str, Requirement]]:
    """Yield the name and requirement of each of the application's lines that names a package."""
    for line in request.application:
        try:
            requirement = Requirement(split_hashes(line)[0])
        except InvalidRequirement:
            continue  # an option or a path
        yield canonical_name(requirement.name), requirement


def listed_versions(package: str, sources: Sources) -> list[Version]:
    """Return a package's releases for the target Python on all the user's sources, oldest first."""
    versions: set[Version] = set()
    for place in sources.reachable:
        versions.update(file.version for file in sources.files(place, package))
    return sorted(versions)


def needs_a_framework_to_build(error: UvError) -> bool:
    """Tell whether uv stopped because a package's build requirements include a framework."""
    return f"{NEVER_TO_BUILD_WITH}," in error.log or f"{NEVER_TO_BUILD_WITH} " in error.log


def unresolved_problem(
    error: UvError, request: Request, sources: Sources, at_hand: Collection[str], catalog: Catalog
) -> ApplicationProblem | None:
    """Return why an application does not resolve, or None if the cause may be an index that cannot be asked.

    The packages `at_hand` need not be on any index.
    """
    of_a_project = _project_problem(error, request)
    if of_a_project:
        return of_a_project
    unreachable = [source for source in sources.configured if source in sources.client.unreachable]
    is_out_of_reach = bool(unreachable) or sources.settings.offline
    package = failed_package(error.output)
    if package and not is_out_of_reach:
        needs_torch = needs_a_framework_to_build(error) or bool(_TORCH_IS_MISSING.search(error.output))
        return _package_problem(package, reason_for(error).text, needs_torch, error.log, request)

    mentioned = _mentioned(error.log, request)
    for name, requirement in named_requirements(request):
        has_its_own_source = requirement.url or name in request.package_indexes
        if name not in mentioned or name in at_hand or has_its_own_source:
            continue
        versions = listed_versions(name, sources)
        if any(satisfies(str(version), requirement.specifier) for version in versions):
            continue
        if is_out_of_reach:
            return _out_of_reach_problem(name, request, sources)
        if not sources.client.locked:  # or uv may have a login, and know better
            problem = _missing_problem(name, requirement, versions, request, sources, catalog)
            python_hint = _python_hint(reason_for(error), sources)
            if python_hint and versions:  # another release would do as well as another Python
                return replace(problem, hint=f"{python_hint} {problem.hint}")
            return replace(problem, hint=python_hint or problem.hint)
    if is_out_of_reach:
        return None
    reason = reason_for(error, request.origins)
    problem = _conflict_problem(reason, request)
    return replace(problem, hint=_python_hint(reason, sources) or problem.hint)


def application_error(error: AttemptError, request: Request, catalog: Catalog) -> GpuDoctorError | None:
    """Return the error that ends the install, if an attempt failed at one of the application's own packages."""
    package = failed_package(f"{error.detail}\n{error.log}")
    if package is None or not request.application or _is_framework_or_its_library(package, catalog):
        return None
    was_built_from_source = NOT_COMPILED in error.detail  # as the user's own project is
    is_known = package in request.origins or package in request.resolved.versions
    if request.resolved.versions and not (is_known or was_built_from_source):
        return None
    needs_torch = bool(_TORCH_IS_MISSING.search(error.log))
    problem = _package_problem(package, error.detail, needs_torch, error.log, request)
    return GpuDoctorError(f"{problem.message} The environment's packages are unchanged.", problem.hint)


def _project_problem(error: UvError, request: Request) -> ApplicationProblem | None:
    """Return the problem of a directory that has no package in it, or that fails before it tells its name."""
    suspects = [project for project in request.projects if not project.name]
    not_a_project = _NOT_A_PROJECT.search(error.output)
    if not_a_project:
        suspects = [each for each in suspects if local_path(each.url) == Path(not_a_project[1])]
    elif not (error.build_failure or "").startswith(UNNAMED_PROJECT):
        return None
    place = ""
    subject = "A project"
    if len(suspects) == 1:
        place = f"{suspects[0].origin}: " if suspects[0].origin else ""
        subject = str(local_path(suspects[0].url) or hide_secrets(suspects[0].url))
    if not_a_project:
        return ApplicationProblem(
            f"{place}{not_a_project[1]} has no pyproject.toml or setup.py.",
            "If it is a Git submodule, run `git submodule update --init --recursive`.",
        )
    cause = reason_for(error).text.removeprefix(UNNAMED_PROJECT)
    if _TORCH_IS_MISSING.search(error.output):
        return ApplicationProblem(
            f"{place}{subject} can only be built where torch is installed.",
            "Run `gpudoctor install torch`, or install the rest without it. "
            "Then install it with `pip install --no-build-isolation`.",
        )
    return ApplicationProblem(
        f"{place}{subject}{cause}.", f"{_NO_OTHER_BUILD} Fix that cause, or leave it out."
    )


def _is_framework_or_its_library(package: str, catalog: Catalog) -> bool:
    is_library = matches_any(package, (*catalog.db.stack_packages, *catalog.db.vendor_only))
    return is_library or framework_of_package(package, catalog) is not None


def _place(package: str, request: Request) -> str:
    """Return the start of a message about one of the application's lines."""
    origin = request.origins.get(package, "")
    if origin in ("", COMMAND_LINE):
        return ""
    return f"{origin}: "


def _mentioned(log: str, request: Request) -> list[str]:
    """Return the application's own lines' packages that uv's message names."""
    words = packages_named_in(log)
    return [name for name in request.origins if name in words]


def _package_problem(
    package: str, detail: str, needs_torch: bool, log: str, request: Request
) -> ApplicationProblem:
    """Return the problem of a package that could not be fetched or built."""
    line_of = package
    subject = package
    if package not in request.origins:
        parents = _mentioned("".join(re.findall(r"was included because .*", log)), request)
        if parents:
            line_of = parents[0]
            subject = f"{package}, which {line_of} needs,"
    place = _place(line_of, request)
    if needs_torch:
        return ApplicationProblem(
            f"{place}{subject} has no wheel for this machine, and can only be built where torch is installed.",
            f"Install the rest without it. Then run `pip install --no-build-isolation {package}`.",
        )
    cause = re.sub(rf"^{re.escape(package)}(?:==\S+| @ \S+)? ", "it ", detail).rstrip(".")
    advice = f"Fix that cause, choose another version of {line_of}, or leave it out."
    if NOT_FETCHED in cause:
        advice = "Check the network and the package's address, and run this again."
    return ApplicationProblem(
        f"{place}{subject} cannot be installed: {cause}.", f"{_NO_OTHER_BUILD} {advice}"
    )


def _out_of_reach_problem(name: str, request: Request, sources: Sources) -> ApplicationProblem:
    place = _place(name, request)
    if sources.settings.offline:
        return ApplicationProblem(
            f"{place}No local source has a suitable {name}, and --offline rules out the indexes.",
            "Name a folder that has it with --find-links. `gpudoctor download` creates such a folder.",
            out_of_reach=True,
        )
    source = next(source for source in sources.configured if source in sources.client.unreachable)
    return ApplicationProblem(
        f"{place}{name} was not found, because {source} cannot be reached: {sources.client.unreachable[source]}.",
        "Check the network, and run this again.",
        out_of_reach=True,
    )


def _missing_problem(
    name: str,
    requirement: Requirement,
    versions: list[Version],
    request: Request,
    sources: Sources,
    catalog: Catalog,
) -> ApplicationProblem:
    """Return the problem of a line that no listed file satisfies."""
    place = _place(name, request)
    wanted = f"{name}{requirement.specifier}"
    for_any_platform = []
    for source in sources.configured:
        for_any_platform += [str(file.version) for file in sources.client.files(source, name)]
    if not for_any_platform:
        return ApplicationProblem(
            f"{place}No index has a package named {name}.", _spelling_hint(name, catalog)
        )
    hint = "Use another version of Python, or leave the package out."
    if versions:
        hint = f"The newest for this machine and Python is {versions[-1]}."
    if any(satisfies(version, requirement.specifier) for version in for_any_platform):
        return ApplicationProblem(f"{place}{wanted} has no wheel for this machine and Python.", hint)
    return ApplicationProblem(f"{place}No release matches {wanted}.", hint)


def _spelling_hint(name: str, catalog: Catalog) -> str:
    _, providers = catalog.imports.lookup(name.replace("-", "_"))
    if providers and providers[0] != name:
        return f"`import {name}` comes from the package {providers[0]}."
    known = [module.replace("_", "-") for module in catalog.imports.same_name]
    known += [packages[0] for packages in catalog.imports.other_name.values() if packages]
    close = difflib.get_close_matches(name, sorted(known), n=1, cutoff=_LEAST_LIKENESS)
    if close and close[0] != name:
        return f"Did you mean {close[0]}?"
    return "Check its spelling. For a private package, name its index in pip's settings or in the file."


def _conflict_problem(reason: Reason, request: Request) -> ApplicationProblem:
    own_lines = [name for name in reason.packages if name in request.origins]
    place = _place(own_lines[-1], request) if own_lines else ""
    advice = "Allow a wider range of versions, or leave a package out."
    if reason.obstacle and own_lines:
        advice = f"Choose another version of {own_lines[-1]}, or leave it out."
    return ApplicationProblem(f"{place}{reason.text}.", f"{_NO_OTHER_BUILD} {advice}")


def _python_hint(reason: Reason, sources: Sources) -> str | None:
    """Return the advice to use another Python, if one would help."""
    python = _python_that_helps(reason, sources)
    if python not in PYTHON_SERIES:
        return None
    return f"{reason.packages[0]} is available for Python {python}: add --python {python}."


def _python_that_helps(reason: Reason, sources: Sources) -> str | None:
    """Return a series of Python with which a package's obstacle would be gone."""
    if reason.python:
        return next(filter(reason.python.contains, PYTHON_SERIES), None)
    if reason.obstacle != "no-wheel" or reason.releases is None:
        return None
    files = []
    for source in sources.configured:
        listed = sources.client.files(source, reason.releases.name)
        files += [file for file in listed if reason.releases.contains(str(file.version))]
    return newest_python_of(files, sources)

"""Makes the receipt of an install, and tells whether a receipt still describes the environment."""

import datetime
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpudoctor import __version__
from gpudoctor.environment.dependencies import requirement_in
from gpudoctor.environment.distributions import Distribution, installed_in
from gpudoctor.environment.history import fingerprint
from gpudoctor.environment.hook import hook_settings, is_outdated
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.environment.receipt import Receipt, packages_unchanged
from gpudoctor.install.local_projects import is_project_installed, local_projects, source_stamps
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.request import Request
from gpudoctor.model.versions import satisfies
from gpudoctor.plan import BuildPlan
from gpudoctor.plan.addons import name_in
from gpudoctor.plan.candidate import CandidateBuild

if TYPE_CHECKING:
    from gpudoctor.resolve.resolution import Resolution


def make_receipt(
    resolution: "Resolution",
    request: Request,
    installed: dict[str, Distribution],
    machine: Machine,
    proof: str | None,
) -> Receipt:
    """Return the receipt for a build. `installed` is what the environment holds with it."""
    candidate = resolution.candidate
    stored_candidate = resolution.as_json()
    # What the build does not pin, such as NumPy, may change without changing the build.
    unpinned = {Requirement(text).name for text in candidate.other_requirements if "==" not in text} | {
        "numpy"
    }
    packages = {}
    for text in stored_candidate["requirements"]:
        name = Requirement(text).name
        if name not in unpinned:
            packages[name] = installed[name].version
    site_packages = installed[candidate.build.package].info.parent
    unmet = [name_in(line) or "" for line in request.application if not _is_satisfied(line, installed)]
    return Receipt(
        date=datetime.date.today().isoformat(),
        gpudoctor=__version__,
        backend=candidate.backend,
        candidate=stored_candidate,
        packages=packages,
        machine=fingerprint(machine),
        hooked=hook_settings(site_packages, candidate.build.framework.module).exists(),
        proof=proof,
        application=_application_digest(request),
        framework=candidate.framework,
        unmet=tuple(unmet),
    )


def still_holds(receipt: Receipt, machine: Machine, request: Request, plan: BuildPlan) -> bool:
    """Tell whether the proven build is still there, on the same machine, and is all that the user asks for."""
    python = machine.python
    candidate = _installed_candidate(receipt, python, plan)
    if candidate is None or receipt.machine != fingerprint(machine):
        return False
    leaves_a_gpu_unused = receipt.backend == "cpu" and request.backend != "cpu" and machine.gpus
    if leaves_a_gpu_unused:
        return False
    installed = installed_in(python)
    return (
        _hook_is_unchanged(receipt, candidate, python)
        and _build_is_intact(receipt, candidate, installed)
        and _build_meets_request(receipt, candidate, request, python)
        and _application_is_installed(receipt, candidate, request, installed)
    )


def _installed_candidate(receipt: Receipt, python: Python, plan: BuildPlan) -> CandidateBuild | None:
    """Return the plan's candidate for the build that is installed, if the plan still allows it."""
    for route in plan.routes:
        for candidate in route:
            # Where PyPI's build stood in, no candidate has its suffix.
            is_installed = candidate.build.is_installed(python) or candidate.build.route.any_build_runs
            if candidate.backend == receipt.backend and is_installed:
                return candidate
    return None


def _hook_is_unchanged(receipt: Receipt, candidate: CandidateBuild, python: Python) -> bool:
    """Tell whether the start-up hook is as it was left, is up to date, and masks all that has to be masked now."""
    installed = python.installed.get(receipt.framework)
    if installed is None or installed.startup is None:
        return not receipt.hooked and not candidate.startup.masks
    if python.site_packages and is_outdated(Path(python.site_packages), installed.startup):
        return False
    return receipt.hooked and candidate.startup.masks.items() <= installed.startup.masks.items()


def _build_is_intact(receipt: Receipt, candidate: CandidateBuild, installed: dict[str, Distribution]) -> bool:
    has_companions = all(pin.name in receipt.packages for pin in candidate.pins)
    if not (has_companions and packages_unchanged(receipt, installed)):
        return False
    return all(installed[name].intact for name in receipt.packages)


def _build_meets_request(
    receipt: Receipt, candidate: CandidateBuild, request: Request, python: Python
) -> bool:
    if request.from_source and receipt.candidate.get("route") != candidate.build.route.name:
        return False
    if any(python.front_ends.get(name) != receipt.framework for name in request.front_ends):
        return False
    versions = dict(python.packages)
    if receipt.framework in python.installed:
        versions[receipt.framework] = python.installed[receipt.framework].version
    for limit in request.limits:
        version = versions.get(limit.package)
        if version is not None and not satisfies(version, SpecifierSet(limit.specifier)):
            return False
    return True


def _application_is_installed(
    receipt: Receipt, candidate: CandidateBuild, request: Request, installed: dict[str, Distribution]
) -> bool:
    # Earlier releases did not look at a project's files.
    digests = (_application_digest(request), _digest(request.application, request.constraints))
    if request.application and receipt.application not in digests:
        return False
    for project in local_projects(request.application):
        if not is_project_installed(project, installed.values()):
            return False
    if (request.application or request.addons) and not _packages_are_settled(receipt, request):
        return False
    lines = [line for line in request.application if name_in(line) not in receipt.unmet]
    return all(_is_satisfied(line, installed) for line in (*candidate.other_requirements, *lines))


def _packages_are_settled(receipt: Receipt, request: Request) -> bool:
    """Tell whether every add-on has been dealt with, and none might do better at another try."""
    settled = {choice["name"] for choice in receipt.candidate.get("addons", ())}
    if not settled.issuperset(request.addons):
        return False
    verdicts = receipt.package_verdicts.values()
    return not any(verdict.is_faulty or verdict.status == "not-installed" for verdict in verdicts)


def _is_satisfied(line: str, installed: dict[str, Distribution]) -> bool:
    requirement = requirement_in(line)
    if requirement is None:
        return True  # an option or a path, which the digest covers
    present = installed.get(canonical_name(requirement.name))
    if present is None:
        return False
    return not requirement.specifier or satisfies(present.version, requirement.specifier)


def _application_digest(request: Request) -> str:
    if not request.application:
        return ""
    stamps = map(source_stamps, local_projects(request.application))
    return _digest(request.application, request.constraints, *stamps)


def _digest(*contents: object) -> str:
    return hashlib.sha256(ascii(contents).encode()).hexdigest()[:16]

"""Chooses the package of NVIDIA's Linux driver that serves the card, and words the advice."""

from gpudoctor.catalog.driver_packages import DriverPackage
from gpudoctor.diagnose.case import Case
from gpudoctor.model.versions import numbers


def advice(lead: str, case: Case, upgrade: bool = False) -> str:
    """Return `lead` with the command that installs the driver, or else with what the card needs.

    With `upgrade`, only a later branch than the installed one will do.
    """
    oldest = _branch(case.catalog.first_driver(case.card.arch))
    if upgrade:
        nvidia = case.machine.nvidia
        oldest = max(oldest, _branch(nvidia.library or nvidia.driver) + 1)
    package = _choose(case, oldest)
    if package is None:
        return _general_advice(lead, case)

    offered = case.machine.nvidia.offered.get(package.query or "")
    sentences = [f"{lead}: `{package.command}`."]
    if offered:
        sentences.append(f"That installs driver {offered}.")
    elif package.setup:
        sentences.append(f"Before that: {package.setup}.")
    if package.note:
        sentences.append(package.note)
    if case.machine.system.secure_boot and not package.signed:
        sentences.append(f"Secure Boot is on. {secure_boot_advice(case)}")
    return " ".join(sentences)


def secure_boot_advice(case: Case) -> str:
    """Return how to make Secure Boot accept a module that was built on this machine."""
    distribution = case.catalog.driver_packages.distribution_of(case.machine.system)
    if distribution and distribution.secure_boot:
        return f"Enrol the module's key with `{distribution.secure_boot}`, and confirm it at the next boot."
    return "Sign the module and enrol its key with `sudo mokutil --import`, or turn Secure Boot off."


def _branch(version: str | None) -> int:
    """Return the branch of a driver's version, or 0 if there is none."""
    parts = numbers(version or "")
    return parts[0] if parts else 0


def _choose(case: Case, oldest: int) -> DriverPackage | None:
    """Return the first package whose branch is at least `oldest`, and has not dropped the card."""
    arch = case.catalog.arch(case.card.arch)
    last = _branch(arch.last_driver) if arch else 0
    rejected_commands = set()
    for package in case.catalog.driver_packages.candidates(case.machine.system, case.card.arch):
        offered = case.machine.nvidia.offered.get(package.query or "")
        branch = _branch(offered or package.branch)
        too_old = 0 < branch < oldest
        too_new = 0 < last < branch
        if too_old or too_new:
            rejected_commands.add(package.command)
        elif package.command not in rejected_commands:
            return package
    return None


def _general_advice(lead: str, case: Case) -> str:
    arch = case.catalog.arch(case.card.arch)
    first = case.catalog.first_driver(case.card.arch)
    needs = "the current branch"
    if arch and arch.last_driver:
        needs = f"branch {arch.last_driver}, the last that supports this card, with the proprietary modules"
    elif first:
        needs = f"branch {first} or later, with the open modules"
    text = f"{lead}. Install {needs}, from your distribution or from https://www.nvidia.com/drivers."
    for name, version in case.machine.nvidia.offered.items():
        if version:
            text += f" The package {name} would install {version}, which does not help."
    if case.machine.system.secure_boot:
        text += f" Secure Boot is on. {secure_boot_advice(case)}"
    return text

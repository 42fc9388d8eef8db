"""This distribution's way to install a system component, as advice and as an automatic fix."""

import shlex

from gpudoctor.diagnose.case import Case
from gpudoctor.model.finding import Cure

_DRIVER_PAGES = {
    "amd": "AMD Software: Adrenalin Edition from https://www.amd.com/en/support",
    "nvidia": "NVIDIA's driver from https://www.nvidia.com/drivers",
    "intel": "Intel's graphics driver from https://www.intel.com/content/www/us/en/download-center",
}


def _command(component: str, case: Case) -> str | None:
    """Return this distribution's command, or None if there is only general advice."""
    command = case.catalog.remedy(component, case.machine.system.families)
    if command == case.catalog.remedy(component, ()):
        return None
    return command


def advice(lead: str, component: str, case: Case) -> str:
    """Return `lead` followed by the command that installs the component, or else general advice."""
    command = _command(component, case)
    if command:
        return f"{lead}: `{command}`."
    return case.catalog.remedy(component, ())


def nvidia_driver(lead: str, case: Case, upgrade: bool = False) -> str:
    """Return `lead` followed by the way to a Linux driver that serves the card. See `driver_advice`."""
    from gpudoctor.diagnose import driver_advice  # a healthy machine never needs it

    return driver_advice.advice(lead, case, upgrade)


def cure(component: str, case: Case) -> Cure | None:
    """Return the commands that install the component, if `gpudoctor fix` may run them."""
    command = _command(component, case)
    if command is None or not case.catalog.db.remedy[component].runnable:
        return None
    steps = []
    for step in command.split(" && "):
        steps.append(tuple(shlex.split(step.removeprefix("sudo "))))
    return Cure(tuple(steps))


def windows_driver(lead: str, case: Case) -> str:
    """Return advice on the Windows driver, which is WSL's too."""
    driver = _DRIVER_PAGES.get(case.card.vendor, "the graphics driver from the computer's maker")
    if case.machine.system.os == "wsl":
        return f"{lead} {driver} on Windows, then run `wsl --shutdown`. Never install a Linux driver in WSL."
    return f"{lead} {driver}, then reboot."

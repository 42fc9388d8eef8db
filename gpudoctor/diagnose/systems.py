"""Sends a case to the checks of its operating system. Their modules are imported only there."""

from collections.abc import Iterator

from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine


def faults(case: Case) -> Iterator[Finding]:
    """Yield what stands between the card and every wheel, where Linux's own drivers are not in charge."""
    os = case.machine.system.os
    if os == "windows":
        from gpudoctor.diagnose import windows

        yield from windows.faults(case)
    elif os == "wsl":
        from gpudoctor.diagnose import wsl

        yield from wsl.faults(case)


def cautions(case: Case) -> Iterator[Finding]:
    """Yield the system's known trouble, which need not stop training."""
    os = case.machine.system.os
    if os in ("windows", "wsl"):
        from gpudoctor.diagnose import windows, wsl

        yield from windows.cautions(case)
        yield from wsl.cautions(case)
    elif os == "macos":
        from gpudoctor.diagnose import macos

        yield from macos.cautions(case)


def before_the_card(machine: Machine) -> Iterator[Finding]:
    """Yield the faults that hold whether or not a card was found."""
    python = machine.python
    system = machine.system
    if machine.wsl and machine.wsl.version == 1:
        yield Finding(
            "wsl-1",
            "platform-unsupported",
            "error",
            "This is WSL 1, which cannot reach a GPU",
            (f"its kernel version is {system.kernel}",),
            "On Windows, run `wsl --list` for the distribution's name, then `wsl --set-version NAME 2`.",
        )
    if python.cpu and python.cpu != system.cpu and system.cpu in ("x86_64", "aarch64"):
        yield _foreign_python(machine)


def _foreign_python(machine: Machine) -> Finding:
    python = machine.python
    system = machine.system
    name = python.executable or "This Python"
    if system.os == "macos":
        return Finding(
            "python-under-rosetta",
            "python-unsupported",
            "error",
            f"{name} is an Intel Python, which runs under Rosetta",
            ("it takes only x86_64 wheels, so pip quietly stops at the last releases for Intel Macs",),
            f"`{INSTALL}` offers a new environment with an arm64 Python. python.org and /opt/homebrew have one too.",
        )
    return Finding(
        "python-wrong-architecture",
        "python-unsupported",
        "error",
        f"{name} is built for {python.cpu}, and the GPU's wheels for {system.cpu}",
        fix=f"Install a 64-bit Python for {system.cpu}, make an environment with it, and pass that with --python.",
    )

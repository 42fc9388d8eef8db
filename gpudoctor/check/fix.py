"""Offers the fix for each finding in turn, applies those that the user accepts, and checks again."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, Protocol

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose import diagnose
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.finding import USER, Cure, Finding
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record

Commands = tuple[tuple[str, ...], ...]

_ADMINISTRATORS_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
_APPLIED = "Done. Checking again."
_DECLINED = "Nothing was changed."


class FixStep(Record):
    """One fix that was offered."""

    code: str
    commands: Commands
    outcome: Literal["applied", "failed", "declined", "needs-consent"]
    detail: str = ""
    environment: str | None = None
    """Where the installer put the framework: a new environment, if the target was a system Python."""


class FixResult(Record):
    """The fixes that were offered, and the machine and its findings afterwards."""

    steps: list[FixStep]
    machine: Machine
    findings: list[Finding]

    @property
    def succeeded(self) -> bool:
        """Whether no fix failed and no error is left."""
        return not has_error(self.findings) and all(step.outcome != "failed" for step in self.steps)


class FixFrontEnd(Protocol):
    """What fixing needs from the command line."""

    def examine(self, python: str | None) -> Machine:
        """Probe this machine."""

    def install(self, packages: list[str], upgrade: bool) -> str | None:
        """Run the installer, and return the environment that it installed into."""

    def can_ask(self) -> bool:
        """Return whether there is a user to answer questions."""

    def ask(self, question: str, default: bool) -> bool:
        """Ask a question, and return whether the answer is yes."""

    def show_finding(self, finding: Finding) -> None:
        """Show the finding whose fix comes next."""

    def show_commands(self, commands: Commands) -> None:
        """Show system commands before asking about them."""

    def show_step(self, step: FixStep) -> None:
        """Show the outcome of a fix."""


def fix_machine(python: str | None, catalog: Catalog, front_end: FixFrontEnd, yes: bool) -> FixResult:
    """Offer each fix once, and diagnose again after each that ran. `yes` accepts no system command."""
    machine = front_end.examine(python)
    findings = diagnose(machine, catalog)
    steps: dict[Cure, FixStep] = {}
    while True:
        finding = _next_fixable(findings, steps)
        if finding is None or finding.cure is None:
            return FixResult(list(steps.values()), machine, findings)
        cure = finding.cure
        front_end.show_finding(finding)
        if cure.commands:
            step = _change_system(finding.code, cure, front_end)
        elif cure.repairs_guard:
            step = _repair_guard(finding.code, machine, catalog, front_end, yes)
        else:
            step = _reinstall(finding.code, cure, _packages(cure, machine, catalog), front_end, yes)
        steps[cure] = step
        front_end.show_step(step)
        if step.outcome in ("applied", "failed"):
            if step.environment not in (None, machine.python.prefix):
                python = step.environment
            machine = front_end.examine(python)
            findings = diagnose(machine, catalog)


def _next_fixable(findings: Iterable[Finding], offered: Collection[Cure]) -> Finding | None:
    """Return the first finding whose fix has not been offered. No install is offered past a system fault."""
    blocked = False
    for finding in findings:
        cure = finding.cure
        if cure and cure not in offered and not (cure.runs_installer and blocked):
            return finding
        if finding.severity == "error" and finding.blocks:
            blocked = True
    return None


def _packages(cure: Cure, machine: Machine, catalog: Catalog) -> list[str]:
    """Return the fix's framework and those of its companions that are installed."""
    companions = frameworks_by_name(catalog)[cure.framework].companions
    installed = [name for name in companions if name in machine.python.packages]
    return [cure.framework, *installed]


def _reinstall(code: str, cure: Cure, packages: list[str], front_end: FixFrontEnd, yes: bool) -> FixStep:
    command: tuple[str, ...] = ("gpudoctor", "install", *packages)
    if cure.upgrade:
        command += ("--upgrade",)
    shown = shlex.join(command)
    if not (yes or front_end.can_ask()):
        return FixStep(
            code, (command,), "needs-consent", f"There is no terminal to ask. --yes runs `{shown}`."
        )
    if not (yes or front_end.ask(f"Run `{shown}`?", default=True)):
        return FixStep(code, (command,), "declined", _DECLINED)
    try:
        environment = front_end.install(packages, cure.upgrade)
    except UsageError:
        raise
    except GpuDoctorError as error:
        return _failed(code, (command,), error)
    return FixStep(code, (command,), "applied", _APPLIED, environment)


def _repair_guard(
    code: str, machine: Machine, catalog: Catalog, front_end: FixFrontEnd, yes: bool
) -> FixStep:
    from gpudoctor.environment import transaction
    from gpudoctor.install.guard_repair import repair_guard

    if not (yes or front_end.can_ask()):
        return FixStep(code, (), "needs-consent", "There is no terminal to ask. --yes repairs the guard.")
    if not (yes or front_end.ask("Repair the pip guard? No package changes.", default=True)):
        return FixStep(code, (), "declined", _DECLINED)
    try:
        with transaction.exclusive_access(Workspace(Path(machine.python.prefix or ""))):
            repair_guard(machine.python, catalog)
    except GpuDoctorError as error:
        return _failed(code, (), error)
    return FixStep(code, (), "applied", _APPLIED)


def _change_system(code: str, cure: Cure, front_end: FixFrontEnd) -> FixStep:
    commands = _system_commands(cure)
    front_end.show_commands(commands)
    if not front_end.can_ask():
        detail = "This changes the system, so it runs only if you confirm it in a terminal."
        return FixStep(code, commands, "needs-consent", detail)
    if not front_end.ask("This changes the system. Run it?", default=False):
        return FixStep(code, commands, "declined", _DECLINED)
    try:
        for command in commands:
            _run_at_terminal(command)
    except GpuDoctorError as error:
        return _failed(code, commands, error)
    return FixStep(code, commands, "applied", _APPLIED)


def _failed(code: str, commands: Commands, error: GpuDoctorError) -> FixStep:
    return FixStep(code, commands, "failed", f"{error.message} {error.hint}".strip())


def _system_commands(cure: Cure) -> Commands:
    """Return a fix's commands exactly as they would run."""
    if sys.platform == "win32":  # it has no sudo
        return cure.commands
    import pwd

    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    commands = []
    for template in cure.commands:
        words = [word.replace(USER, user) for word in template]
        if os.geteuid() != 0:
            words.insert(0, "sudo")
        commands.append(tuple(words))
    return tuple(commands)


def _run_at_terminal(command: tuple[str, ...]) -> None:
    """Run a command and wait for it.

    It does not use `process.run`: sudo and package managers need the terminal, and must never be killed.
    """
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), _ADMINISTRATORS_PATH])
    program = shutil.which(command[0], path=path)
    if program is None:
        raise GpuDoctorError(f"{command[0]} is not installed.", "Run the command as root.")
    try:
        child = subprocess.Popen([program, *command[1:]], stdout=2)
    except OSError as error:
        raise GpuDoctorError(f"{command[0]} does not start: {error.strerror}.") from None
    try:
        child.wait()
    except KeyboardInterrupt:  # the terminal has interrupted it too, and it must finish cleaning up
        child.wait()
        raise
    if child.returncode:
        raise GpuDoctorError(f"{command[0]} ended with status {child.returncode}.")

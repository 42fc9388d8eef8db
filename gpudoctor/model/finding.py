"""A finding is a value: the command line, JSON and reports all render the same one."""

from typing import Literal

from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.model.record import Record

EVERY_GPU_BACKEND: tuple[Backend, ...] = ("cuda", "rocm", "xpu", "mps", "directml", "vulkan")

USER = "$USER"
"""Stands for the user's name in a fix's command."""

Severity = Literal["error", "warning", "info"]


class Cure(Record):
    """What `gpudoctor fix` can do about a finding: run the installer, or else some system commands."""

    commands: tuple[tuple[str, ...], ...] = ()
    """Argument lists that need root. None of them touches a kernel driver or a file of the user's."""
    upgrade: bool = False
    """The installer must not favour the build that is there."""
    framework: str = DEFAULT_FRAMEWORK
    repairs_guard: bool = False
    """Only the environment's pip guard is repaired, and the installer is not run."""

    @property
    def runs_installer(self) -> bool:
        return not (self.commands or self.repairs_guard)


REINSTALL = Cure()
REPAIR_GUARD = Cure(repairs_guard=True)


class Finding(Record):
    """One problem or observation, with its evidence and its fix."""

    code: str
    cause: str
    severity: Severity
    title: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    blocks: tuple[Backend, ...] = ()
    """The backends that no wheel can make work until this is fixed."""
    consequences: tuple[str, ...] = ()
    """The titles of the findings that follow from this one, or that its fix also resolves."""
    cure: Cure | None = None

"""Why the installed build is not the best one for the machine."""

from gpudoctor.model.record import Record

UNREACHABLE = "unreachable"
SYSTEM_NOT_READY = "system-not-ready"
NOT_REQUESTED = "not-requested"
RULED_OUT = "ruled-out"
NOT_TRIED = "not-tried"


class PassedOver(Record):
    """A better build than the installed one, and why it is not installed."""

    name: str
    backend: str
    route: str
    cause: str
    """One of this module's constants, the outcome of an attempt, or the cause of a rejection."""
    detail: str

    @property
    def may_work_now(self) -> bool:
        """Whether nothing speaks against the build itself, so that the next install tries it again."""
        return self.cause in (UNREACHABLE, SYSTEM_NOT_READY)

    def __str__(self) -> str:
        return f"{self.name}: {self.detail.rstrip('.')}."


def way_back(passed_over: tuple[PassedOver, ...], install_command: str) -> str:
    """Return a sentence that says how to get the better builds."""
    causes = {entry.cause for entry in passed_over}
    if any(entry.may_work_now for entry in passed_over):
        return f"Once that is fixed, `{install_command}` tries again."
    if causes & {"crashed", "hung", "failed-before"}:
        return f"`{install_command} --upgrade --retry` tries again."
    if RULED_OUT in causes:
        return f"Once that is fixed, `{install_command} --upgrade` installs the better build."
    if causes <= {NOT_REQUESTED, NOT_TRIED}:
        return f"`{install_command} --upgrade` installs the better build."
    return f"`{install_command} --upgrade` tries again."

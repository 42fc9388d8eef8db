"""What resolving an application has told about it, before any build is chosen."""

from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record


class Downgrade(Record):
    """A package that is taken in an older release than its newest."""

    package: str
    version: str
    newest: str
    reason: str
    """Why the newest is not taken, as a clause about it: `it needs torch==2.14.0, and ...`."""
    forced: bool = False
    """This machine is the cause, and not a version that the user has asked for."""

    def __str__(self) -> str:
        return f"{self.package} {self.version} is not the newest release, {self.newest}: {self.reason}."


class ApplicationProblem(Record):
    """Why an application cannot be installed with any build."""

    message: str
    hint: str
    out_of_reach: bool = False
    """An index could not be asked, so the application itself may be sound."""

    def as_error(self) -> GpuDoctorError:
        return GpuDoctorError(self.message, self.hint)


class ResolvedApplication(Record):
    """An application's packages. It is empty until the application has been resolved."""

    versions: dict[str, str] = {}
    """Every package that it needs, except those of the builds."""
    pins: dict[str, str] = {}
    """The packages that depend on a framework. No build may change their versions to suit itself."""
    downgrades: tuple[Downgrade, ...] = ()
    problem: ApplicationProblem | None = None

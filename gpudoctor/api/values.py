"""What the library returns and raises. Fields are only ever added."""

from pathlib import Path

from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.application import ApplicationProblem
from gpudoctor.model.capability import Capability
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Attempt, Candidate
from gpudoctor.model.fallback import PassedOver
from gpudoctor.model.finding import Finding
from gpudoctor.model.record import Record
from gpudoctor.plan import Rejection


class Plan(Record):
    """The builds that `install` would try."""

    environment: Path
    frameworks: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    """Framework by framework, best first."""
    rejected: tuple[Rejection, ...]
    findings: tuple[Finding, ...]
    feasible: bool
    """No fault stops the install, and each framework has a build that is available."""
    problem: ApplicationProblem | None = None
    """Why the application cannot be installed with any build. It has a `message` and a `hint`."""


class Installed(Record):
    """One framework's build in the environment."""

    candidate: Candidate
    proof: str | None
    """What the proof found; None if it was skipped."""
    date: str
    changed: bool
    """False if this very build was there already."""
    capabilities: dict[str, Capability] = {}
    """The optional features that the proof tested, by name. Each has a `status` and a `detail`."""
    passed_over: tuple[PassedOver, ...] = ()
    """The better builds that are not installed. Each has a `name`, `backend`, `route`, `cause` and `detail`."""
    fixes: tuple[str, ...] = ()
    """What the start-up hook changes because the build failed its proof without that."""
    packages: dict[str, PackageVerdict] = {}
    """How each add-on, and each package that was named, did in its proof. Each has a `status` and a `detail`."""


class Installation(Record):
    """What `install` did."""

    environment: Path
    python: Path | None
    """The environment's interpreter, once it exists."""
    installed: tuple[Installed, ...]
    attempts: tuple[Attempt, ...]
    rejected: tuple[Rejection, ...]
    findings: tuple[Finding, ...]

    @property
    def failed_packages(self) -> list[str]:
        """The packages that failed their proof, or that were named and could not be installed."""
        names = []
        for installed in self.installed:
            names += [name for name, verdict in installed.packages.items() if verdict.fails_the_install]
        return names


class InstallError(GpuDoctorError):
    """No build of some framework was installed, or a package does not work. `installation` tells what stays."""

    def __init__(self, cause: GpuDoctorError, installation: Installation) -> None:
        super().__init__(cause.message, cause.hint)
        self.installation = installation

    def __reduce__(self) -> tuple[object, ...]:
        """Make the error picklable, so that it can come back from a worker process."""
        return type(self), (GpuDoctorError(self.message, self.hint), self.installation)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `install`, raised once the environment is whole again."""

    def __init__(self, installation: Installation) -> None:
        super().__init__()
        self.installation = installation

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.installation,)

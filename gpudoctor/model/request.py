"""What the user asked to have installed."""

from pathlib import Path
from typing import Literal

from gpudoctor.model.application import ResolvedApplication
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.model.record import Record

COMMAND_LINE = "the command line"
"""The origin of a package that no file asks for."""
WITHOUT_DEPENDENCIES = "--no-deps "


class Options(Record):
    """The flags of `gpudoctor install`. Give them by name."""

    backend: Backend | None = None
    requirements: tuple[str | Path, ...] = ()
    upgrade: bool = False
    from_source: bool = False
    verify: bool = True
    timeout: float = DEFAULT_TIMEOUT_S
    retry: bool = False
    """Try builds again that crashed or hung here before."""
    offline: bool = False
    find_links: tuple[str | Path, ...] = ()
    mirrors: tuple[str, ...] = ()
    """Each as `FROM=TO`."""
    nightly: bool = False
    """Take the vendor's nightly build of torch."""
    editable: tuple[str | Path, ...] = ()
    """Project directories to install so that changes to their files take effect at once."""
    extras: tuple[str, ...] = ()
    """The optional dependencies to take from each project file."""
    groups: tuple[str, ...] = ()
    """The dependency groups to take from each project file."""
    system: bool = False
    """Change the machine's Python even if it is not a virtual environment."""
    allow_compile: bool = False
    """Compile an add-on that has no wheel for the build, without asking."""
    allow_community_wheels: bool = False
    """Take an add-on's wheel from a community member's releases, without asking."""


class Constraint(Record):
    """A bound on one package's version, and who set it."""

    package: str
    """For any of a framework's own distributions, the framework's name."""
    specifier: str
    origin: str = "the request"
    soft: bool = False
    """It comes from a requirements file, and gives way if it does not fit the machine."""


class SharedRuntime(Record):
    """The runtime that another framework in the same environment has settled."""

    runtime: str
    owner: str


BuildOrigin = Literal["listed", "newer", "nightly", "installed"]
"""How a build is known: from the database, from a vendor's stable or nightly index, or by being installed."""


class UnlistedRelease(Record):
    """A build of torch that the database does not list."""

    origin: BuildOrigin
    line: str
    """The listed line that it is most like."""
    index: str
    version: str
    """With its suffix."""
    runtime: str | None = None
    """Its release of CUDA or ROCm, if that may differ from the line's."""
    targets: tuple[str, ...] | None = None
    """The architectures that its own files list."""
    companions: dict[str, str] = {}
    vendor_packages: tuple[str, ...] = ()
    """What must come from its index, besides the line's own packages."""


class Project(Record):
    """A directory or URL that is installed as a package."""

    url: str
    origin: str = ""
    """Where it was asked for, if in a file."""
    name: str = ""
    """Empty if only building it tells its name."""
    version: str = ""


class Request(Record):
    """What is wanted of one framework."""

    companions: tuple[str, ...] = ()
    limits: tuple[Constraint, ...] = ()
    preferences: tuple[Constraint, ...] = ()
    """Installed packages' bounds on the framework: builds within them come first."""
    backend: Backend | None = None
    upgrade: bool = False
    """Do not favour the build that is already installed."""
    application: tuple[str, ...] = ()
    """Other requirements to install with the build, as lines of a requirements file.

    A line that starts with `WITHOUT_DEPENDENCIES` is a project whose dependencies are among the other lines.
    """
    constraints: tuple[str, ...] = ()
    framework: str = DEFAULT_FRAMEWORK
    front_ends: tuple[str, ...] = ()
    from_source: bool = False
    shared_runtimes: dict[Backend, SharedRuntime] = {}
    package_indexes: dict[str, str] = {}
    """The one index that each of these packages of the application must come from."""
    origins: dict[str, str] = {}
    """Where each package of the application was asked for, such as `requirements.txt, line 7`."""
    provided: tuple[str, ...] = ()
    """The packages of frameworks that the same command will have installed by then, although they are not yet."""
    projects: tuple[Project, ...] = ()
    unsupported_pythons: tuple[str, ...] = ()
    """The series of Python that the application rules out, and that are therefore never offered."""
    nightly: bool = False
    unlisted: tuple[UnlistedRelease, ...] = ()
    """Builds to consider besides the database's."""
    addons: tuple[str, ...] = ()
    """The add-ons that the application is known to need. Builds that have them prebuilt come first."""
    assumed: bool = False
    """Nobody has named the framework, so it gives way if the application needs another."""
    resolved: ResolvedApplication = ResolvedApplication()

    def bound_on(self, package: str) -> str:
        """Return all the limits on a package's version as one specifier."""
        return ",".join(limit.specifier for limit in self.limits if limit.package == package)

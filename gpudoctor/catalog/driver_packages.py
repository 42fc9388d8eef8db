"""The packages of NVIDIA's Linux driver: `compat_db/drivers`, read only when a driver is missing or too old."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import read_checked
from gpudoctor.model.machine import System
from gpudoctor.model.versions import numbers, within

PackageManager = Literal["apt", "dnf", "pacman", "zypper"]
PackageName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9.+-]{0,80}\Z")]
Branch = Annotated[str, msgspec.Meta(pattern=r"^\d{3}\Z")]


class DriverPackage(Entry):
    """One way to install the driver. Its command is shown, and never run."""

    command: str
    claim: Claim
    releases: str = ""
    """A bound on the distribution's release. With one, the entry is skipped where the release is unknown."""
    capabilities: str = ""
    """A bound on the compute capability, written as in `sm_61`: `>=50,<75`."""
    branch: Branch | None = None
    """What it installs, unless the package manager says otherwise. None stands for the newest."""
    query: PackageName | None = None
    """The package whose version is the driver's."""
    setup: str = ""
    """How to add its repository. This is left out if the package manager has the package already."""
    note: str = ""
    signed: bool = False
    """Secure Boot accepts its modules as they are."""

    def __post_init__(self) -> None:
        SpecifierSet(self.releases)  # these raise ValueError, which msgspec reports with the entry's place
        SpecifierSet(self.capabilities)


class Distribution(Entry):
    """A distribution and its packages, the preferred one first."""

    ids: tuple[str, ...]
    """Values of ID or ID_LIKE in /etc/os-release."""
    package: tuple[DriverPackage, ...]
    manager: PackageManager | None = None
    editions: tuple[str, ...] = ()
    """If there are any, the system's title must hold one."""
    secure_boot: str = ""
    """How to make Secure Boot accept a module that was built on the machine."""


class DriverPackages(Entry):
    """The tables of `drivers/`."""

    sources: dict[str, str]
    distribution: tuple[Distribution, ...]

    def distribution_of(self, system: System) -> Distribution | None:
        """Return the entry for a system's own distribution, or else for the nearest that it derives from."""
        title = system.title or ""
        for family in system.families:
            for distribution in self.distribution:
                is_edition = not distribution.editions or any(name in title for name in distribution.editions)
                if family in distribution.ids and is_edition:
                    return distribution
        return None

    def candidates(self, system: System, arch: str | None) -> Iterator[DriverPackage]:
        """Yield the packages for a release and a card. A card that is not listed is taken to be a new one."""
        distribution = self.distribution_of(system)
        if distribution is None:
            return
        release = release_of(system, distribution)
        for package in distribution.package:
            fits_release = not package.releases or within(release, package.releases)
            fits_card = not package.capabilities or within(arch or "999", package.capabilities)
            if fits_release and fits_card:
                yield package


def release_of(system: System, distribution: Distribution) -> str:
    """Return the distribution's release. It is empty on a derivative, whose numbers are its own."""
    if system.families[0] not in distribution.ids:
        return ""
    release = numbers(system.release or system.title or "")  # older reports have only the title
    return ".".join(map(str, release[:2]))


def read_driver_packages(directory: Path) -> DriverPackages:
    """Read the driver's packages, and check their shape."""
    return read_checked(directory, DriverPackages)

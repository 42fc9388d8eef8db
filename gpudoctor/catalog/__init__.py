"""All of `compat_db` as one read-only value, and look-ups in it."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpudoctor.catalog.schema import Arch, Claim, Database, Vendor
from gpudoctor.catalog.tables import DataError, Origin, damaged_database, read_edition, read_tables
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Os
from gpudoctor.system import paths

if TYPE_CHECKING:
    from gpudoctor.catalog.addons import Addons
    from gpudoctor.catalog.driver_packages import DriverPackages
    from gpudoctor.catalog.error_signatures import Errors
    from gpudoctor.catalog.fixes import Fixes
    from gpudoctor.catalog.imports import ImportTable
    from gpudoctor.catalog.name_index import NameIndex
    from gpudoctor.catalog.peaks import Peaks
    from gpudoctor.catalog.products import ProductNames
    from gpudoctor.catalog.systems import Systems

_DISPLAY_CLASS = "03"
"""The PCI class of display controllers."""


class Catalog:
    """The compatibility database.

    Few commands need the subdirectories, so each is read, and its module imported, on first use.
    """

    def __init__(self, db: Database, origin: Origin, directory: Path) -> None:
        self.db = db
        self.origin = origin
        self.directory = directory
        self.vendors = {vendor.name: vendor for vendor in db.vendor}
        self.vendors_by_backend = {vendor.backend: vendor for vendor in db.vendor}
        self.front_ends = {front_end.name: front_end for front_end in db.front_end}
        self.archs = {arch.name: arch for arch in db.arch}
        self.routes = {route.name: route for route in db.route}

    @functools.cached_property
    def addons(self) -> "Addons":
        """The packages with GPU code of their own, and where they come from."""
        from gpudoctor.catalog.addons import read_addons

        return read_addons(self.directory / "addons")

    @functools.cached_property
    def errors(self) -> "Errors":
        """The signatures of known error messages."""
        from gpudoctor.catalog.error_signatures import read_errors

        return read_errors(self.directory / "errors")

    @functools.cached_property
    def fixes(self) -> "Fixes":
        """What an install does about a failed proof."""
        from gpudoctor.catalog.fixes import read_fixes

        return read_fixes(self.directory / "fixes")

    @functools.cached_property
    def imports(self) -> "ImportTable":
        """The packages that provide each import name."""
        from gpudoctor.catalog.imports import read_imports

        return read_imports(self.directory / "run/imports.toml")

    @functools.cached_property
    def peaks(self) -> "Peaks":
        """The cards' theoretical peaks."""
        from gpudoctor.catalog.peaks import read_peaks

        try:
            return read_peaks(self.directory / "bench")
        except GpuDoctorError:  # a mistake in an update must not cost a finished benchmark
            return read_peaks(paths.bundled() / "bench")

    @functools.cached_property
    def systems(self) -> "Systems":
        """What Windows, WSL and Arm boards need besides wheels."""
        from gpudoctor.catalog.systems import read_systems

        return read_systems(self.directory / "systems/requirements.toml")

    @functools.cached_property
    def product_names(self) -> "ProductNames":
        """The vendors' names for their cards, chips and processors."""
        from gpudoctor.catalog.products import read_product_names

        return read_product_names(self._own_or_bundled("names"))

    @functools.cached_property
    def name_index(self) -> "NameIndex":
        """Every product, arranged for look-up by a typed name."""
        from gpudoctor.catalog.name_index import NameIndex

        return NameIndex(self)

    @functools.cached_property
    def driver_packages(self) -> "DriverPackages":
        """How each distribution installs NVIDIA's driver."""
        from gpudoctor.catalog.driver_packages import read_driver_packages

        return read_driver_packages(self._own_or_bundled("drivers"))

    def _own_or_bundled(self, subdirectory: str) -> Path:
        """Return a subdirectory that an update may lack, because an earlier release packed it."""
        own = self.directory / subdirectory
        return own if own.is_dir() else paths.bundled() / subdirectory

    def first_driver(self, arch: str | None) -> str | None:
        """Return the first branch of NVIDIA's driver that knows an architecture, if it is listed."""
        for floor in self.db.driver_floor:
            if arch in floor.archs:
                return floor.driver
        return None

    def arch(self, name: str | None) -> Arch | None:
        """Return the architecture of this name, if it is listed."""
        return self.archs.get(name or "")

    def vendor_of(self, pci_id: str) -> Vendor | None:
        """Return the vendor of a PCI device, if it is listed."""
        for vendor in self.db.vendor:
            if pci_id.startswith(f"{vendor.pci}:"):
                return vendor
        return None

    def arch_of(self, pci_id: str) -> Arch | None:
        """Return the architecture of a PCI device, if it is listed."""
        vendor = self.vendor_of(pci_id)
        if vendor is None:
            return None
        device_id = pci_id.partition(":")[2]
        for arch in self.db.arch:
            if arch.vendor != vendor.name:
                continue
            for id_range in arch.pci:  # `73df`, or `73a0-73bf`
                if id_range[:4] <= device_id <= id_range[-4:]:
                    return arch
        return None

    def computes(self, pci_id: str, pci_class: str = _DISPLAY_CLASS) -> bool:
        """Return whether a PCI device is a GPU, as opposed to a BMC's display, an NPU or an audio function."""
        if pci_id.startswith(self.db.display_only):
            return False
        vendor = self.vendor_of(pci_id)
        if vendor is None:
            return pci_class.startswith(_DISPLAY_CLASS)
        return pci_class.startswith(vendor.classes)

    def minimum_driver(self, cuda_major: int, os: Os) -> str | None:
        """Return the oldest NVIDIA driver that runs a major version of CUDA. WSL uses Windows' driver."""
        for floor in self.db.cuda_floor:
            if floor.major == cuda_major:
                return floor.linux if os == "linux" else floor.windows
        return None

    def remedy(self, component: str, families: Iterable[str]) -> str:
        """Return the command that installs a system component on a distribution, or else general advice."""
        commands = self.db.remedy[component].commands
        for family in families:
            if family in commands:
                return commands[family]
        return commands["other"]

    def sources_of(self, claims: Iterable[Claim]) -> tuple[str, ...]:
        """Return the addresses that these claims cite, each once."""
        addresses = []
        for claim in claims:
            for key in claim.sources:
                addresses.append(self.db.sources[key])
        return tuple(dict.fromkeys(addresses))


def read_catalog(directory: Path, origin: Origin | None = None) -> Catalog:
    """Read one directory's data, and check its shape."""
    try:
        db = msgspec.convert(read_tables(directory), Database)
        origin = origin or Origin(read_edition(directory).date)
    except (DataError, msgspec.ValidationError) as error:
        raise damaged_database(directory, error) from error
    return Catalog(db, origin, directory)

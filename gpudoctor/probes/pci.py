"""The GPUs on the PCI bus, with or without a driver."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.names import model_name
from gpudoctor.model.machine import Gpu
from gpudoctor.model.record import Record
from gpudoctor.system import files

INTEL_IGPU_SLOT = "0000:00:02.0"

_CLASSES = ("03", "12")
"""Display controllers and accelerators, whether or not they can compute."""


class PciDevice(Record):
    """A display controller or accelerator on the PCI bus."""

    slot: str
    pci_id: str
    pci_class: str
    driver: str


def sysfs_directory(root: Path, slot: str) -> Path:
    """Return the directory of the device in a slot."""
    return root / f"sys/bus/pci/devices/{slot}"


def identify(pci_id: str, catalog: Catalog) -> Gpu:
    """Return a GPU with all that the database can tell from a PCI ID."""
    gpu = Gpu(model_name(pci_id, catalog), "other", pci_id)
    vendor = catalog.vendor_of(pci_id)
    if vendor:
        gpu = replace(gpu, vendor=vendor.name)
    arch = catalog.arch_of(pci_id)
    if arch:
        gpu = replace(gpu, arch=arch.name, arch_source="pci-table", integrated=arch.integrated)
    return gpu


def probe(root: Path, catalog: Catalog) -> list[PciDevice]:
    """Return the devices that can compute, ordered by slot."""
    devices = sorted(from_sysfs(root), key=lambda device: device.slot)
    return [device for device in devices if catalog.computes(device.pci_id, device.pci_class)]


def udev_models() -> dict[str, str]:
    """Return the name that udev's hardware database has for the device in each slot.

    Slim containers have no libudev, and in some sandboxes it lists nothing.
    """
    models = {}
    try:
        import pyudev

        for device in pyudev.Context().list_devices(subsystem="pci"):
            model = device.properties.get("ID_MODEL_FROM_DATABASE")
            if model:
                models[device.sys_name] = model
    except (ImportError, OSError):
        return {}
    return models


def from_sysfs(root: Path) -> Iterator[PciDevice]:
    """Yield the devices that /sys lists."""
    for directory in files.children(root / "sys/bus/pci/devices"):
        pci_class = read_hex(directory, "class")
        if not pci_class.startswith(_CLASSES):
            continue
        pci_id = read_hex(directory, "vendor") + ":" + read_hex(directory, "device")
        driver = ""
        link = f"{directory}/driver"
        if os.path.islink(link):
            driver = os.path.basename(os.readlink(link))
        yield PciDevice(directory.name, pci_id, pci_class, driver)


def read_hex(directory: Path, attribute: str) -> str:
    """Return the digits of a device's hexadecimal attribute, without `0x`."""
    return files.read(f"{directory}/{attribute}")[2:]


def render_node(root: Path, slot: str) -> str | None:
    """Return the path of a card's render node, if its driver has made one."""
    for entry in files.children(sysfs_directory(root, slot) / "drm"):
        if entry.name.startswith("renderD"):
            return f"/dev/dri/{entry.name}"
    return None

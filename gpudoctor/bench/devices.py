"""The devices that a framework lists, and which of the machine's cards each of them is."""

from collections.abc import Sequence

from gpudoctor.bench.results import DeviceKind
from gpudoctor.catalog.peaks import product
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.payloads.bridge.selection import is_software_device

_VENDOR_BY_BACKEND = {"cuda": "nvidia", "rocm": "amd", "xpu": "intel"}


class ListedDevice(Record):
    """A device as its framework describes it."""

    name: str
    memory_bytes: int | None = None
    slot: str | None = None
    device_id: str | None = None
    integrated: bool = False


class DeviceListing(Record):
    """What a framework says about itself once it is imported."""

    version: str
    backend: str
    devices: tuple[ListedDevice, ...]


def device_kind(device: ListedDevice, backend: str, machine: Machine) -> DeviceKind:
    """Return whether a device is a real GPU, a software driver or the CPU."""
    if backend == "cpu":
        return "cpu"
    for vulkan_device in machine.vulkan.devices:
        if vulkan_device.kind == "cpu" and vulkan_device.name == device.name:
            return "software"
    if is_software_device(device.name):
        return "software"
    return "gpu"


def matching_cards(device: ListedDevice, backend: str, machine: Machine) -> list[Gpu]:
    """Return the cards that a device may be. Identical cards are told apart only by the slot, if it is given."""
    if device_kind(device, backend, machine) != "gpu":
        return []
    cards = list(machine.gpus)
    if backend in _VENDOR_BY_BACKEND:
        cards = [card for card in cards if card.vendor == _VENDOR_BY_BACKEND[backend]]
    for identifier in (device.slot, device.device_id):
        identified = [card for card in cards if identifier in identifiers(card)]
        if identified:
            return identified
    same_name = [card for card in cards if product(card.name) == product(device.name)]
    return same_name or cards


def unlisted_cards(devices: Sequence[ListedDevice], backend: str, machine: Machine) -> list[Gpu]:
    """Return the cards that are certainly none of these devices."""
    listed = []
    for device in devices:
        listed += matching_cards(device, backend, machine)
    return [card for card in machine.gpus if card not in listed]


def identifiers(card: Gpu) -> list[str]:
    """Return a card's PCI slot and device ID, where known, in the form that frameworks give them."""
    slot_without_function = (card.slot or "").rpartition(".")[0]
    device_id = (card.pci_id or "").partition(":")[2]
    return list(filter(None, (slot_without_function, device_id)))


def driver_versions(backend: str, cards: Sequence[Gpu], machine: Machine) -> str:
    """Return the driver's and the kernel's versions, which an update may change between two runs."""
    versions = []
    if backend == "cuda" and machine.nvidia.driver:
        versions.append(f"NVIDIA {machine.nvidia.driver}")
    if backend == "rocm" and machine.amd.module:
        versions.append(f"amdgpu {machine.amd.module}")
    if backend == "vulkan" and cards:
        vulkan_device = machine.vulkan_device(cards[0])
        if vulkan_device and vulkan_device.driver:
            versions.append(f"Vulkan {vulkan_device.driver}")
    if machine.system.kernel:
        versions.append(f"kernel {machine.system.kernel}")
    return ", ".join(versions)

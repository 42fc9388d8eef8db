"""Decides which of the driver's devices a script sees, and in what order."""

from __future__ import annotations

import contextlib
import glob
from typing import Mapping, NamedTuple, Sequence

NAME_VARIABLE = "GPUDOCTOR_VULKAN_DEVICE"
MASK_VARIABLE = "CUDA_VISIBLE_DEVICES"

# torchvulkan does not pass on Vulkan's device type, so software drivers are known by name.
_SOFTWARE_NAMES = ("llvmpipe", "lavapipe", "swiftshader", "microsoft basic render")


def is_software_device(name: str) -> bool:
    """Return whether a device's name is that of a driver that computes on the CPU."""
    return any(part in name.lower() for part in _SOFTWARE_NAMES)


class VulkanAdapter(NamedTuple):
    """One device as torchvulkan lists it."""

    number: int
    name: str
    pci_id: str
    driver_version: int = 0

    @property
    def is_software(self) -> bool:
        return is_software_device(self.name)


class DeviceSelection(NamedTuple):
    """The devices that scripts see, in CUDA's order, and any notice for the user about them."""

    visible: Sequence[VulkanAdapter]
    notice: str | None = None


def select(
    adapters: Sequence[VulkanAdapter],
    card: str | None,
    environ: Mapping[str, str],
    pci_devices: str = "/sys/bus/pci/devices",
) -> DeviceSelection:
    """Choose the visible devices, with the one whose PCI ID is `card` first.

    An empty selection carries a notice, unless the user asked for the CPU.
    """
    mask = environ.get(MASK_VARIABLE)
    if mask is not None and mask.strip() in ("", "-1"):
        return DeviceSelection([])

    requested_name = environ.get(NAME_VARIABLE, "").strip()
    visible = [adapter for adapter in adapters if _is_wanted(adapter, requested_name)]
    if not visible:
        if requested_name:
            return _select_none(f"no Vulkan device matches {NAME_VARIABLE}={requested_name}", adapters)
        return _select_none("no GPU is usable through Vulkan", adapters)

    visible = _list_each_card_once(visible, pci_devices)
    notice = None
    if card:
        pci_id = card.lower()
        visible.sort(key=lambda adapter: adapter.pci_id != pci_id)
        if not requested_name and visible[0].pci_id != pci_id:
            notice = f"Vulkan does not list the GPU {pci_id}; using {visible[0].name}. Run `gpudoctor check`."

    if mask is None:
        return DeviceSelection(visible, notice)
    unmasked = _apply_mask(visible, mask)
    if not unmasked:
        return _select_none(f"{MASK_VARIABLE}={mask} hides every GPU", visible)
    return DeviceSelection(unmasked, notice)


def _is_wanted(adapter: VulkanAdapter, requested_name: str) -> bool:
    """Return whether a device has the requested name. With no name, any hardware device will do."""
    if requested_name:
        return requested_name.lower() in adapter.name.lower()
    return not adapter.is_software


def _list_each_card_once(adapters: Sequence[VulkanAdapter], pci_devices: str) -> list[VulkanAdapter]:
    """Leave out the repeats of a card that has two drivers, such as RADV and AMDVLK, or one driver twice."""
    kept: list[VulkanAdapter] = []
    for pci_id in dict.fromkeys(adapter.pci_id for adapter in adapters):
        same_model = [adapter for adapter in adapters if adapter.pci_id == pci_id]
        if len(same_model) > 1:
            # RADV is the driver that torchvulkan's shaders are known to compile on.
            preferred = max(same_model, key=lambda adapter: "RADV" in adapter.name)
            same_model = [
                adapter for adapter in same_model if adapter.driver_version == preferred.driver_version
            ]
            card_count = _count_cards(pci_id, pci_devices) or len(same_model)
            same_model = same_model[:card_count]
        kept += same_model
    return sorted(kept)


def _count_cards(pci_id: str, pci_devices: str) -> int:
    """Return how many devices with an ID are on the PCI bus, or 0 where that cannot be read."""
    count = 0
    for directory in glob.glob(f"{pci_devices}/*"):
        with contextlib.suppress(OSError, ValueError):
            with open(f"{directory}/vendor", "rb") as vendor, open(f"{directory}/device", "rb") as device:
                found = f"{int(vendor.read(), 16):04x}:{int(device.read(), 16):04x}"
            if found == pci_id:
                count += 1
    return count


def _apply_mask(adapters: Sequence[VulkanAdapter], mask: str) -> list[VulkanAdapter]:
    """Return the devices that the mask lists. As in CUDA, the list ends at its first invalid entry."""
    remaining = {str(position): adapter for position, adapter in enumerate(adapters)}
    kept = []
    for entry in mask.split(","):
        position = entry.strip()
        if position not in remaining:
            break
        kept.append(remaining.pop(position))
    return kept


def _select_none(reason: str, adapters: Sequence[VulkanAdapter]) -> DeviceSelection:
    names = ", ".join(adapter.name for adapter in adapters) or "none"
    notice = f"{reason} (found: {names}), so PyTorch has only the CPU. Run `gpudoctor check`."
    return DeviceSelection([], notice)

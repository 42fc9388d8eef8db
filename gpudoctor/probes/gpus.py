"""Puts the evidence about each card together into one list of GPUs."""

import re
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Gpu, Vulkan, VulkanDevice
from gpudoctor.probes import amd, nvidia, pci


def on_bus(root: Path, catalog: Catalog) -> list[Gpu]:
    """Return the GPUs that the kernel's files show."""
    kfd_nodes = amd.kfd_nodes(root)
    gpus = []
    for device in pci.probe(root, catalog):
        gpu = _from_pci(device, root, catalog)
        if gpu.vendor == "amd":
            gpu = amd.refine(gpu, kfd_nodes, root, catalog)
        gpus.append(gpu)
    pci_archs = {gpu.arch for gpu in gpus}
    for gpu in nvidia.tegra(root, catalog):
        if gpu.arch not in pci_archs:
            gpus.append(gpu)
    return gpus


def _from_pci(device: pci.PciDevice, root: Path, catalog: Catalog) -> Gpu:
    gpu = pci.identify(device.pci_id, catalog)
    if gpu.arch is None:
        gpu = replace(gpu, integrated=device.slot == pci.INTEL_IGPU_SLOT)
    render_node = pci.render_node(root, device.slot)
    return replace(gpu, slot=device.slot, driver=device.driver, render_node=render_node)


def with_vulkan(gpus: list[Gpu], vulkan: Vulkan, catalog: Catalog) -> list[Gpu]:
    """Take names from Vulkan, and add the GPUs that only it sees: Arm boards', and those behind WSL."""
    hardware = {device.pci_id: device for device in vulkan.devices if device.kind != "cpu"}
    merged = list(gpus)
    for pci_id, device in hardware.items():
        candidate = pci.identify(pci_id, catalog)
        is_listed = any(_is_same_card(gpu, candidate) for gpu in gpus)
        if catalog.computes(pci_id) and not is_listed:
            merged.append(replace(candidate, name=device.name, integrated=False))
    return [_refine(gpu, hardware.get(gpu.pci_id or "")) for gpu in merged]


def _is_same_card(gpu: Gpu, candidate: Gpu) -> bool:
    """Return whether a listed GPU is the candidate. One without a PCI ID is taken to be any of its vendor's."""
    if gpu.pci_id:
        return gpu.pci_id == candidate.pci_id
    return gpu.vendor == candidate.vendor


def _refine(gpu: Gpu, device: VulkanDevice | None) -> Gpu:
    """Add what Vulkan knows about a card, unless NVML or Windows has described it."""
    if device is None or gpu.arch_source == "nvml" or gpu.driver_version:
        return gpu
    return replace(
        gpu,
        name=re.sub(r"\s*\(RADV [^)]*\)$", "", device.name) or gpu.name,
        integrated=gpu.integrated or device.kind == "integrated",
        memory_mib=gpu.memory_mib or device.memory_mib,
    )


def with_udev_names(gpus: list[Gpu], catalog: Catalog) -> list[Gpu]:
    """Take names from udev for the cards that no driver has named. It is slow to load, so it is asked last."""
    if not any(_needs_a_name(gpu, catalog) for gpu in gpus):
        return gpus
    models = pci.udev_models()
    named = []
    for gpu in gpus:
        name = gpu.name
        if gpu.slot in models and _needs_a_name(gpu, catalog):
            vendor = catalog.vendor_of(gpu.pci_id or "")
            name = f"{vendor.title} {models[gpu.slot]}" if vendor else models[gpu.slot]
        named.append(replace(gpu, name=name))
    return named


def _needs_a_name(gpu: Gpu, catalog: Catalog) -> bool:
    if gpu.slot is None or gpu.pci_id is None:
        return False
    return gpu.name == pci.identify(gpu.pci_id, catalog).name


def with_wsl_adapter(gpus: list[Gpu], root: Path, has_cuda: bool) -> list[Gpu]:
    """Add a placeholder if /dev/dxg shows a card that nothing has named. The host's libraries may show its vendor."""
    if gpus or not (root / "dev/dxg").exists():
        return gpus
    if has_cuda:
        return [Gpu("NVIDIA GPU of the Windows host", "nvidia")]
    return [Gpu("GPU of the Windows host", "other")]

"""NVIDIA's driver and cards: from NVML where it answers, and from the kernel's files in any case."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.names import model_name
from gpudoctor.model.machine import Gpu, Nvidia, NvidiaState
from gpudoctor.model.record import Record
from gpudoctor.probes.runner import ask_child
from gpudoctor.system import files
from gpudoctor.system.process import CHILD_DEADLINE_S


class NvmlCard(Record):
    """A card as NVIDIA's driver describes it."""

    name: str | None = None
    uuid: str | None = None
    capability: tuple[int, int] | None = None
    slot: str | None = None
    pci_id: str | None = None
    memory_mib: int | None = None


class NvmlAnswer(Record):
    """What `children/ask_nvidia.py` found."""

    state: NvidiaState
    detail: str = ""
    driver: str | None = None
    cuda: int | None = None
    library: str | None = None
    libcuda: bool | None = None
    cards: tuple[NvmlCard, ...] = ()


def ask_driver(deadline_s: float = CHILD_DEADLINE_S) -> NvmlAnswer:
    """Ask NVIDIA's driver about itself and its cards, in a child process."""
    return ask_child("ask_nvidia.py", NvmlAnswer, deadline_s=deadline_s)


def probe(root: Path) -> Nvidia:
    """Return what the files say, which holds even when the driver does not answer."""
    banner = files.read(root / "proc/driver/nvidia/version")
    module = files.read(root / "sys/module/nvidia/version") or None
    version_in_banner = re.search(r"\b\d{3}\.\d+(\.\d+)?\b", banner)
    if module is None and version_in_banner:
        module = version_in_banner[0]
    open_modules = None
    if banner:
        open_modules = "Open Kernel Module" in banner
    return Nvidia(module=module, toolkit=_toolkit_version(root / "usr/local/cuda"), open_modules=open_modules)


def _toolkit_version(toolkit: Path) -> str | None:
    """Return the version in the toolkit's version.json, or else in the name of the directory it links to."""
    match = re.search(
        r'"cuda"\s*:\s*\{[^}]*?"version"\s*:\s*"(\d+\.\d+)', files.read(toolkit / "version.json")
    )
    if match is None:
        match = re.search(r"cuda-(\d+\.\d+)$", str(toolkit.resolve()))
    return match[1] if match else None


def combine(from_files: Nvidia, answer: NvmlAnswer, gpus: Iterable[Gpu]) -> Nvidia:
    """Add the driver's answer to what the files say."""
    cuda = None
    if answer.cuda:  # 12040 is 12.4
        cuda = f"{answer.cuda // 1000}.{answer.cuda % 1000 // 10}"
    return replace(
        from_files,
        state=answer.state,
        detail=answer.detail,
        driver=answer.driver or from_files.module or _windows_driver_version(gpus),
        cuda=cuda,
        library=answer.library,
        libcuda=answer.libcuda,
    )


def _windows_driver_version(gpus: Iterable[Gpu]) -> str | None:
    for gpu in gpus:
        if gpu.vendor == "nvidia" and gpu.driver_version:
            return gpu.driver_version
    return None


def tegra(root: Path, catalog: Catalog) -> list[Gpu]:
    """Return a Jetson's GPU. It is on no PCI bus, but the device tree names its chip."""
    compatible = _device_tree_strings(root, "compatible")
    model = _device_tree_strings(root, "model")[0]
    gpus = []
    for arch in catalog.db.arch:
        if any(f"nvidia,{soc}" in compatible for soc in arch.soc):
            name = model or f"NVIDIA {arch.generation}"
            gpus.append(Gpu(name, "nvidia", arch=arch.name, arch_source="device-tree", integrated=True))
    return gpus


def _device_tree_strings(root: Path, name: str) -> list[str]:
    """Return the strings of a property in the device tree, each of which ends with a NUL."""
    return files.read_bytes(root / "proc/device-tree" / name).decode(errors="replace").strip().split("\0")


def merge(gpus: list[Gpu], answer: NvmlAnswer, catalog: Catalog) -> list[Gpu]:
    """Merge the driver's cards into those already found. Under WSL and in sandboxes it alone knows them."""
    merged = list(gpus)
    for index, card in enumerate(answer.cards):
        position = _position_of(card, merged)
        if position is None:
            position = len(merged)
            merged.append(_new_gpu(card, catalog))
        merged[position] = _refine(merged[position], card, index, catalog)
    return merged


def _arch_of(card: NvmlCard) -> str | None:
    if card.capability is None:
        return None
    major, minor = card.capability
    return f"sm_{major}{minor}"


def _new_gpu(card: NvmlCard, catalog: Catalog) -> Gpu:
    """Start the description of a card that only the driver knows."""
    gpu = Gpu("NVIDIA GPU", "nvidia", arch_source="pci-table")
    if card.pci_id and card.pci_id.startswith("10de:"):
        gpu = replace(gpu, name=model_name(card.pci_id, catalog), pci_id=card.pci_id)
        arch = catalog.arch_of(card.pci_id)
        if arch:
            gpu = replace(gpu, arch=arch.name)
    return gpu


def _refine(gpu: Gpu, card: NvmlCard, index: int, catalog: Catalog) -> Gpu:
    arch = _arch_of(card)
    if arch:
        gpu = replace(gpu, arch=arch, arch_source="nvml")
    known_arch = catalog.arch(arch)
    if known_arch:
        gpu = replace(gpu, integrated=known_arch.integrated)
    if gpu.slot and card.slot:
        gpu = replace(gpu, slot=card.slot)
    return replace(
        gpu,
        name=card.name or gpu.name,
        memory_mib=card.memory_mib or gpu.memory_mib,
        indices=(index,),
        uuid=card.uuid,
    )


def _position_of(card: NvmlCard, gpus: list[Gpu]) -> int | None:
    """Return where a card is in the list, or None."""
    unmatched = {
        position: gpu for position, gpu in enumerate(gpus) if gpu.vendor == "nvidia" and not gpu.indices
    }
    for position, gpu in unmatched.items():
        if gpu.slot and gpu.slot == card.slot:
            return position
    # Only Linux's slots are sure to be NVML's. Cards that were found in another way have no kernel driver.
    not_from_linux = {position: gpu for position, gpu in unmatched.items() if gpu.driver is None}
    return _position_by_model(card, not_from_linux)


def _position_by_model(card: NvmlCard, gpus: dict[int, Gpu]) -> int | None:
    for position, gpu in gpus.items():
        if gpu.pci_id and gpu.pci_id == card.pci_id:
            return position
    for position, gpu in gpus.items():
        if gpu.arch == _arch_of(card) or gpu.name == card.name:
            return position
    return None

"""Windows' view of a card, which WSL borrows: its IDs, and its driver in the vendor's own numbering."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Gpu
from gpudoctor.model.record import Record
from gpudoctor.probes import pci

_CARVED_OUT_MIB = 512
"""An adapter with no more memory of its own than this shares the computer's."""


class DisplayAdapter(Record):
    """A card as DirectX describes it."""

    name: str
    pci_id: str
    memory_mib: int | None = None
    version: str | None = None
    """Of its driver, as Windows numbers it: `32.0.15.6094`."""
    integrated: bool | None = None


class DisplayAdapters(Record):
    adapters: tuple[DisplayAdapter, ...] = ()


def pci_id_in(device_id: str) -> str | None:
    """Return the PCI ID in a Windows device ID. Virtual screens, whose IDs start with SWD or ROOT, have none."""
    found = re.search(r"PCI\\VEN_([0-9a-f]{4})&(?:amp;)?DEV_([0-9a-f]{4})", device_id, re.IGNORECASE)
    if found is None:
        return None
    return f"{found[1]}:{found[2]}".lower()


def as_gpu(adapter: DisplayAdapter, catalog: Catalog, slot: str | None = None) -> Gpu:
    """Combine an adapter with what the database knows about its PCI ID."""
    gpu = pci.identify(adapter.pci_id, catalog)
    if gpu.arch is None:
        gpu = replace(gpu, integrated=_seems_integrated(adapter, slot))
    driver_version = adapter.version
    if gpu.vendor == "nvidia":
        driver_version = nvidia_number(adapter.version or "")
    return replace(
        gpu,
        name=adapter.name.strip() or gpu.name,
        memory_mib=adapter.memory_mib or None,
        slot=slot,
        driver_version=driver_version,
    )


def _seems_integrated(adapter: DisplayAdapter, slot: str | None) -> bool:
    if adapter.integrated is not None:
        return adapter.integrated
    shares_memory = adapter.memory_mib is not None and adapter.memory_mib <= _CARVED_OUT_MIB
    return shares_memory or slot == pci.INTEL_IGPU_SLOT


def nvidia_number(version: str) -> str | None:
    """Return NVIDIA's number for a driver, the last five digits: 32.0.15.6094 is 560.94; 32.0.15.700 is 507.00."""
    found = re.fullmatch(r"\d+\.\d+\.\d*(\d)\.(\d{1,4})", version)
    if found is None:
        return None
    digits = found[1] + found[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}"


def with_amd_release(gpu: Gpu, release: str | None, edition: str = "") -> Gpu:
    """Set a Radeon's driver version to AMD's number for the release, which Windows' number does not reveal.

    The PRO Edition's numbers count quarters: `25.Q3.1`.
    """
    if gpu.vendor != "amd" or not release or not re.fullmatch(r"\d\d\.Q?\d[\w. -]{0,20}", release):
        return gpu
    is_pro = "Q" in release or re.search(r"\bpro\b|enterprise", edition, re.IGNORECASE)
    return replace(gpu, driver_version=release, driver_edition="PRO" if is_pro else "Adrenalin")


def working_radeons(gpus: Iterable[Gpu]) -> list[Gpu]:
    """Return the AMD cards that have a driver."""
    return [gpu for gpu in gpus if gpu.vendor == "amd" and gpu.driver != ""]


def index_only_radeon(gpus: Iterable[Gpu]) -> list[Gpu]:
    """Mark a sole Radeon as HIP's device 0. The order of several is not known without asking HIP."""
    gpus = list(gpus)
    radeons = working_radeons(gpus)
    if len(radeons) == 1:
        gpus[gpus.index(radeons[0])] = replace(radeons[0], indices=(0,))
    return gpus

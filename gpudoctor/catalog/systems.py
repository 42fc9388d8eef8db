"""What Windows, WSL and Arm boards need besides wheels: `compat_db/systems`, read only on such machines."""

from pathlib import Path

from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import read_checked
from gpudoctor.model.machine import Backend, Gpu, Os


class AmdDriver(Entry):
    """The oldest Adrenalin for some releases of ROCm."""

    os: Os
    rocm: str
    adrenalin: str
    claim: Claim


class WindowsFloor(Entry):
    """The oldest Windows that a backend runs on."""

    backend: Backend
    build: int
    title: str
    claim: Claim


class RocmBridge(Entry):
    """The releases of ROCm from which it loads the bridge, does so unasked, and brings it in its wheels."""

    since: str
    automatic: str
    bundled: str
    claim: Claim


class Grace(Entry):
    """GPUs that come only on a board with NVIDIA's Arm processor."""

    products: tuple[str, ...]
    pci: tuple[str, ...]
    claim: Claim

    def has(self, gpu: Gpu) -> bool:
        """Return whether a GPU is one of these."""
        return gpu.pci_id in self.pci or any(product.lower() in gpu.name.lower() for product in self.products)


class JetPack(Entry):
    """Advice for Jetson boards on some releases of Linux for Tegra."""

    l4t: str
    archs: tuple[str, ...]
    advice: str
    claim: Claim


class Systems(Entry):
    """The tables of `systems/requirements.toml`."""

    sources: dict[str, str]
    amd_driver: tuple[AmdDriver, ...]
    windows_floor: tuple[WindowsFloor, ...]
    rocm_bridge: RocmBridge
    grace: Grace
    jetpack: tuple[JetPack, ...]
    device_problems: dict[int, str]


def read_systems(file: Path) -> Systems:
    """Read the systems' requirements, and check their shape."""
    return read_checked(file, Systems, str_keys=True)

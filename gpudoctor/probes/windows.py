"""A Windows machine. Its device list says which cards there are, and DXGI what their drivers call them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Amd, Gpu, Intel, Machine, Nvidia, Python, System, Vulkan
from gpudoctor.model.record import Record
from gpudoctor.probes import adapters, drivers, nvidia
from gpudoctor.probes.adapters import DisplayAdapter, DisplayAdapters
from gpudoctor.probes.runner import BARE_PYTHON, Probe, ask_child

_FIRST_WINDOWS_11_BUILD = 22000
_FALLBACK_DRIVER = "basicdisplay"
_NO_DRIVER = (1, 18, 28)
"""Device Manager's problem codes for a missing driver."""


class Device(Record):
    """A display device in Windows' device list."""

    ids: str
    name: str = ""
    service: str = ""
    problem: int = 0
    slot: str | None = None
    driver: dict[str, str] = {}
    """Values of its driver's registry key."""


class Host(Record):
    """What `children/ask_windows.py` found."""

    product: str = "Windows"
    release: str = ""
    build: int | None = None
    processor: str = ""
    long_paths: bool | None = None
    visual_cpp: bool | None = None
    user_variables: tuple[str, ...] = ()
    system_variables: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()


class HipCard(Record):
    slot: str
    arch: str | None = None


class Hip(Record):
    """What `children/ask_hip.py` found."""

    cards: tuple[HipCard, ...] = ()


def examine(root: Path, python: Python, variables: dict[str, str], catalog: Catalog) -> Machine:
    """Run Windows' probes side by side, and combine their answers."""
    host_probe = Probe("devices", lambda: ask_child("ask_windows.py", Host, BARE_PYTHON))
    dxgi_probe = Probe("dxgi", lambda: ask_child("ask_directx.py", DisplayAdapters, BARE_PYTHON))
    probes: list[Probe[Any]] = [host_probe, dxgi_probe]
    host = host_probe.value_or(Host())
    listed = list(cards(host.devices, (), catalog))

    def may_have(vendor: str) -> bool:
        # A virtual machine's share of a card is listed under Microsoft's ID, so DXGI alone knows whose it is.
        return not listed or any(gpu.vendor == vendor for gpu in listed)

    queries = drivers.DriverQueries(
        nvml=lambda: may_have("nvidia"), level_zero=lambda: may_have("intel"), vulkan=lambda: True
    )
    hip = Hip()
    if _needs_hip(listed):
        hip_probe = Probe("hip", lambda: ask_child("ask_hip.py", Hip, BARE_PYTHON))
        probes.append(hip_probe)
        hip = hip_probe.value_or(hip)

    dxgi = dxgi_probe.value_or(DisplayAdapters())
    nvml = queries.nvidia_answer()
    vulkan = queries.vulkan_devices()
    gpus = adapters.index_only_radeon(cards(host.devices, dxgi.adapters, catalog))
    gpus = [_with_hip(gpu, hip, catalog) for gpu in gpus]
    gpus = nvidia.merge(gpus, nvml, catalog)
    gpus = [_with_vulkan(gpu, vulkan) for gpu in gpus]
    results = [probe.result for probe in probes]
    return Machine(
        system=_system(host),
        python=python,
        gpus=tuple(gpus),
        nvidia=nvidia.combine(Nvidia(toolkit=_release_in(variables.get("CUDA_PATH"))), nvml, gpus),
        amd=Amd(rocm=_release_in(variables.get("HIP_PATH"))),
        intel=queries.level_zero.value_or(Intel()),
        vulkan=vulkan,
        variables=variables,
        probes=(*results, *queries.results()),
        origins=_origins(variables, host),
    )


def _needs_hip(gpus: list[Gpu]) -> bool:
    """Return whether only HIP can tell the Radeons' order, or the target of one."""
    radeons = adapters.working_radeons(gpus)
    return len(radeons) > 1 or any(gpu.arch is None for gpu in radeons)


def cards(
    devices: Sequence[Device], dxgi_adapters: Sequence[DisplayAdapter], catalog: Catalog
) -> Iterator[Gpu]:
    """Yield a GPU for each device that can compute, with what DXGI adds about it.

    The devices are what is counted, because DXGI lists a card once more for each virtual screen that it draws.
    """
    adapter_by_id: dict[str, DisplayAdapter] = {}
    for adapter in dxgi_adapters:
        if catalog.computes(adapter.pci_id):
            adapter_by_id.setdefault(adapter.pci_id, adapter)
    on_the_bus = set()
    for device in sorted(devices, key=lambda device: device.slot or ""):
        pci_id = adapters.pci_id_in(device.ids)
        if pci_id and catalog.computes(pci_id):
            on_the_bus.add(pci_id)
            yield _card(device, adapter_by_id.get(pci_id, DisplayAdapter(device.name, pci_id)), catalog)
    for pci_id in sorted(adapter_by_id.keys() - on_the_bus):  # Arm's GPUs are not on PCI
        yield adapters.as_gpu(adapter_by_id[pci_id], catalog)


def _card(device: Device, adapter: DisplayAdapter, catalog: Catalog) -> Gpu:
    """Combine a device with its adapter. The driver's registry values win over DXGI's."""
    if device.problem in _NO_DRIVER or device.service.lower() == _FALLBACK_DRIVER:
        # It is called "Microsoft Basic Display Adapter" or "3D Video Controller" then.
        unnamed = adapters.as_gpu(DisplayAdapter("", adapter.pci_id), catalog, device.slot)
        return replace(unnamed, driver="")
    memory_mib = _memory_mib(device) or adapter.memory_mib
    version = device.driver.get("DriverVersion") or adapter.version
    gpu = adapters.as_gpu(
        DisplayAdapter(adapter.name, adapter.pci_id, memory_mib, version), catalog, device.slot
    )
    gpu = adapters.with_amd_release(
        gpu, device.driver.get("RadeonSoftwareVersion"), device.driver.get("RadeonSoftwareEdition", "")
    )
    if device.problem:
        return replace(gpu, driver="", problem=device.problem)
    return gpu


def _memory_mib(device: Device) -> int | None:
    # Not HardwareInformation.MemorySize, nor WMI's AdapterRAM: they stop at 4 GB.
    size = device.driver.get("HardwareInformation.qwMemorySize", "")
    if not size.isdecimal():
        return None
    return int(size) >> 20


def _with_hip(gpu: Gpu, hip: Hip, catalog: Catalog) -> Gpu:
    """Add a Radeon's index in HIP, and its target if the database does not know it."""
    slots = [card.slot for card in hip.cards]
    if gpu.vendor != "amd" or gpu.slot not in slots:
        return gpu
    index = slots.index(gpu.slot)
    gpu = replace(gpu, indices=(index,))
    arch = hip.cards[index].arch
    if gpu.arch or not arch:
        return gpu
    known_arch = catalog.arch(arch)
    if known_arch:
        gpu = replace(gpu, integrated=known_arch.integrated)
    return replace(gpu, arch=arch, arch_source="hip")


def _with_vulkan(gpu: Gpu, vulkan: Vulkan) -> Gpu:
    for device in vulkan.devices:
        if device.pci_id == gpu.pci_id and device.kind == "integrated":
            return replace(gpu, integrated=True)
    return gpu


def _system(host: Host) -> System:
    product = host.product
    if (host.build or 0) >= _FIRST_WINDOWS_11_BUILD:  # the registry still says 10
        product = product.replace("Windows 10", "Windows 11")
    title = [product, host.release]
    if host.build:
        title.append(f"(build {host.build})")
    if host.processor.upper() == "ARM64":
        title.append("on Arm")
    return System(
        os="windows",
        cpu="x86_64",  # on Arm too, where the x64 builds run emulated, and no others exist for a GPU
        title=" ".join(filter(None, title)),
        windows=host.build,
        long_paths=host.long_paths,
        visual_cpp=host.visual_cpp,
    )


def _release_in(directory: str | None) -> str | None:
    """Return the release in the name of a toolkit's directory, which its installer calls `v12.4` or `6.2`."""
    match = re.search(r"[\\/]v?(\d{1,2}\.\d{1,2})[\\/]?$", directory or "")
    return match[1] if match else None


def _origins(variables: Mapping[str, str], host: Host) -> dict[str, tuple[str, ...]]:
    """Return the places in Windows' settings that set each variable."""
    origins = {}
    for name in variables:
        places = []
        if name in map(str.upper, host.user_variables):
            places.append("your account's variables")
        if name in map(str.upper, host.system_variables):
            places.append("the system's variables")
        if places:
            origins[name] = tuple(places)
    return origins

"""A Mac. sysctl tells all about Apple silicon; only an Intel Mac needs the slower system_profiler."""

import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Vendor
from gpudoctor.model.machine import Gpu, Machine, Python, System
from gpudoctor.model.record import Record
from gpudoctor.probes import pci
from gpudoctor.probes.runner import Probe, ProbeError
from gpudoctor.system import process
from gpudoctor.system.host import mac_cpu, sysctl
from gpudoctor.system.process import CHILD_DEADLINE_S
from gpudoctor.system.spawn import PROBE_GRACE_S


class _Display(Record):
    sppci_model: str = ""
    sppci_bus: str = ""
    spdisplays_vendor: str = ""
    device: str = msgspec.field(name="spdisplays_device-id", default="")
    spdisplays_vram: str = ""


class _Profile(Record):
    SPDisplaysDataType: tuple[_Display, ...] = ()


def examine(root: Path, python: Python, variables: dict[str, str], catalog: Catalog) -> Machine:
    """Describe a Mac and its GPUs."""
    devices_probe = Probe("devices", lambda: _gpus(root, catalog))
    gpus = tuple(devices_probe.value_or([]))
    facts = sysctl(root)
    version = facts.get("kern.osproductversion")
    title = f"macOS {version or ''}".strip()
    system = System("macos", mac_cpu(root), title, kernel=facts.get("kern.osrelease"), macos=version)
    return Machine(system, python, gpus, variables=variables, probes=(devices_probe.result,))


def _gpus(root: Path, catalog: Catalog) -> list[Gpu]:
    facts = sysctl(root)
    if not facts:
        raise ProbeError("failed", "sysctl gave no answer")
    if mac_cpu(root) != "x86_64":
        return [_apple_silicon(facts)]
    gpus = []
    for display in _displays(root):
        vendor = _vendor_of(display, catalog)
        is_virtual_screen = vendor is not None and vendor.name == "apple"
        if vendor and not is_virtual_screen:
            gpus.append(_as_gpu(display, vendor, catalog))
    return gpus


def _apple_silicon(facts: dict[str, str]) -> Gpu:
    name = facts.get("machdep.cpu.brand_string", "")
    if not name.startswith("Apple"):
        name = "Apple silicon"
    memory_mib = None
    if facts.get("hw.memsize", "").isdecimal():
        memory_mib = int(facts["hw.memsize"]) >> 20
    return Gpu(
        name, "apple", arch="apple-silicon", arch_source="sysctl", integrated=True, memory_mib=memory_mib
    )


def _displays(root: Path) -> tuple[_Display, ...]:
    command = [str(root / "usr/sbin/system_profiler"), "-json", "-detailLevel", "mini", "SPDisplaysDataType"]
    finished = process.run(command, timeout=CHILD_DEADLINE_S, grace=PROBE_GRACE_S)
    # Its warnings share the stream.
    document = re.search(r"^\{.*^\}", finished.output, re.MULTILINE | re.DOTALL)
    if document is None:
        raise ProbeError("timed-out" if finished.timed_out else "failed", finished.last_line or "no answer")
    return msgspec.json.decode(document[0], type=_Profile).SPDisplaysDataType


def _vendor_of(display: _Display, catalog: Catalog) -> Vendor | None:
    description = f"{display.spdisplays_vendor} {display.sppci_model}".lower()
    for vendor in catalog.db.vendor:
        if vendor.name in description or f"0x{vendor.pci}" in description:
            return vendor
    return None


def _as_gpu(display: _Display, vendor: Vendor, catalog: Catalog) -> Gpu:
    gpu = Gpu(vendor.title, vendor.name)
    device = re.fullmatch(r"0x([0-9a-f]{4})", display.device.lower())
    if device:
        gpu = pci.identify(f"{vendor.pci}:{device[1]}", catalog)
    return replace(
        gpu,
        name=display.sppci_model or f"{vendor.title} GPU",
        integrated=display.sppci_bus == "spdisplays_builtin",
        memory_mib=_memory_mib(display.spdisplays_vram),
    )


def _memory_mib(size: str) -> int | None:
    """Parse a size such as `8 GB` or `1536 MB`."""
    match = re.fullmatch(r"(\d+) ([GM])B", size)
    if match is None:
        return None
    if match[2] == "G":
        return int(match[1]) * 1024
    return int(match[1])

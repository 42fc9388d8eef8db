"""AMD cards as the kernel sees them. ROCm is not needed, and its tools would repeat an override."""

import functools
import re
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.model.machine import Amd, Gpu
from gpudoctor.model.record import Record
from gpudoctor.probes import kernel, pci
from gpudoctor.system import files

_TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"
_PRO_FILES = ("opt/amdgpu-pro/*", "etc/ld.so.conf.d/*amdgpu-pro*")


class KfdNode(Record):
    """A GPU, or one partition of it, in the kernel's compute topology."""

    device: str
    """Its PCI slot without the function, which the partitions of one card do not share."""
    arch: str | None
    uuid: str | None
    index: int | None
    number: int


def probe(root: Path) -> Amd:
    """Describe AMD's kernel module and any system-wide ROCm."""
    pro_files = []
    for pattern in _PRO_FILES:
        for file in root.glob(pattern):
            pro_files.append(f"/{file.relative_to(root)}")
    return Amd(
        kfd=(root / _TOPOLOGY).is_dir(),
        rocm=_rocm_version(root),
        module=files.read(root / "sys/module/amdgpu/version") or None,
        pro_files=tuple(pro_files),
        system_memory_mib=_system_memory_mib(root),
    )


def _system_memory_mib(root: Path) -> int | None:
    found = re.search(r"^MemTotal:\s*(\d{1,15}) kB", files.read(root / "proc/meminfo"), re.MULTILINE)
    if found is None:
        return None
    return int(found[1]) >> 10


def _rocm_version(root: Path) -> str | None:
    for install in [root / "opt/rocm", *sorted(root.glob("opt/rocm-*"), reverse=True)]:
        version = files.read(install / ".info/version") or files.read(install / "core/.info/version")
        if version:
            return version.partition("-")[0][:40] or None
    return None


def kfd_nodes(root: Path) -> list[KfdNode]:
    """Return the GPUs in the kernel's compute topology, numbered as HIP numbers them."""
    directories = [entry for entry in files.children(root / _TOPOLOGY) if entry.name.isdecimal()]
    nodes = []
    next_index = 0
    for directory in sorted(directories, key=lambda entry: int(entry.name)):
        pairs = files.read_pairs(directory / "properties", " ")
        properties = {key: int(value) for key, value in pairs.items() if value.isdecimal()}
        if not properties.get("simd_count"):
            continue  # a CPU, or a GPU that this container may not see
        # The runtime skips a GPU whose render node is missing, and numbers the rest without a gap.
        index = None
        if (root / f"dev/dri/renderD{properties.get('drm_render_minor')}").exists():
            index = next_index
            next_index += 1
        nodes.append(_kfd_node(properties, index, int(directory.name)))
    return nodes


def _kfd_node(properties: dict[str, int], index: int | None, number: int) -> KfdNode:
    location = properties.get("location_id", 0)
    device = f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}"
    arch = None
    if properties.get("gfx_target_version"):
        arch = gfx.from_kernel(properties["gfx_target_version"])
    uuid = None
    if properties.get("unique_id"):
        uuid = f"GPU-{properties['unique_id']:016x}"
    return KfdNode(device, arch, uuid, index, number)


def refine(gpu: Gpu, nodes: list[KfdNode], root: Path, catalog: Catalog) -> Gpu:
    """Add what amdgpu knows about a card to what its PCI ID told."""
    directory = pci.sysfs_directory(root, gpu.slot or "")
    device = directory.name.partition(".")[0]
    partitions = [node for node in nodes if node.device == device]
    if partitions:
        indices = tuple(node.index for node in partitions if node.index is not None)
        gpu = replace(gpu, indices=indices, uuid=partitions[0].uuid, kfd_node=partitions[0].number)
    elif gpu.driver == "amdgpu":
        gpu = replace(gpu, atomics_refused=gpu.pci_id in kernel.refused_atomics(root))

    arch, source = _architecture(gpu, partitions, directory, catalog)
    known_arch = catalog.arch(arch)
    integrated = known_arch.integrated if known_arch else _has_northbridge_voltage(directory)
    return replace(
        gpu,
        name=files.read(f"{directory}/product_name") or _marketing_name(root, directory) or gpu.name,
        arch=arch,
        arch_source=source,
        integrated=integrated,
        memory_mib=_memory_mib(directory, "vram"),
        shared_memory_mib=_memory_mib(directory, "gtt") if integrated else None,
        mes_firmware=_mes_firmware(directory),
    )


def _architecture(
    gpu: Gpu, partitions: list[KfdNode], directory: Path, catalog: Catalog
) -> tuple[str | None, str | None]:
    """Return a card's target and where it came from, trying the most reliable source first."""
    if partitions and partitions[0].arch:
        return partitions[0].arch, "kfd"
    graphics_block = f"{directory}/ip_discovery/die/0/GC/0"
    parts = [files.read(f"{graphics_block}/{part}") for part in ("major", "minor", "revision")]
    block_version = ".".join(parts)
    for arch in catalog.db.arch:
        if block_version in arch.gc:
            return arch.name, "ip_discovery"
    if gpu.arch:
        return gpu.arch, gpu.arch_source
    # From RDNA 3.5 on, the block's version and the target have had the same digits.
    if all(map(str.isdecimal, parts)):
        return gfx.from_parts(*map(int, parts)), "guess"
    return None, None


def _memory_mib(directory: Path, kind: str) -> int | None:
    total_bytes = files.read_number(f"{directory}/mem_info_{kind}_total")
    if not total_bytes:
        return None
    return total_bytes >> 20


def _mes_firmware(directory: Path) -> int | None:
    version = files.read(f"{directory}/fw_version/mes_fw_version")
    if not re.fullmatch(r"0x[0-9a-f]{1,8}", version):
        return None
    return int(version, 16)


def _has_northbridge_voltage(directory: Path) -> bool:
    """Return whether the card has the sensor that amdgpu offers on APUs alone."""
    return any(files.read(sensor / "in1_label") == "vddnb" for sensor in files.children(directory / "hwmon"))


def _marketing_name(root: Path, directory: Path) -> str | None:
    """Look a card up in libdrm's table, which tells the products that share a PCI ID apart by revision."""
    return _listed_name(
        root, pci.read_hex(directory, "device").upper(), pci.read_hex(directory, "revision").upper()
    )


@functools.cache
def _listed_name(root: Path, device: str, revision: str) -> str | None:
    row = rf"^{re.escape(device)},\s*{re.escape(revision)},\s*(.+)"
    found = re.search(row, files.read(root / "usr/share/libdrm/amdgpu.ids"), re.MULTILINE)
    if found is None:
        return None
    return found[1].strip()

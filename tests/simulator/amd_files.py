"""The files by which amdgpu, its compute interface (KFD) and ROCm's tools show AMD cards."""

from file_tree import RENDER_GID, Tree, pci_directory

KFD = "sys/devices/virtual/kfd/kfd"
GC_VERSIONS = {
    "gfx1010": "10.1.10", "gfx1012": "10.1.1", "gfx1030": "10.3.0", "gfx1031": "10.3.2",
    "gfx1032": "10.3.4", "gfx1033": "10.3.1", "gfx1034": "10.3.5", "gfx1035": "10.3.3",
    "gfx1036": "10.3.6", "gfx1100": "11.0.0", "gfx1101": "11.0.3", "gfx1102": "11.0.2",
    "gfx1103": "11.0.1", "gfx1150": "11.5.0", "gfx1151": "11.5.1", "gfx1200": "12.0.0",
    "gfx1201": "12.0.1",
}  # fmt: skip
"""The version of each target's graphics block, which is not the target's own number."""


def write(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    """Write ROCm's files, if the machine has it, and the kernel's for the cards that amdgpu drives."""
    if "rocm" in machine:
        tree.text("opt/rocm/.info", version=machine["rocm"])
        for directory in ("opt/rocm/bin", "usr/bin"):
            tree.program(f"{directory}/rocminfo", "rocminfo.py")
            tree.program(f"{directory}/rocm_agent_enumerator", "rocminfo.py")
    if not gpus:
        return
    tree.text(KFD, dev="235:0", uevent="MAJOR=235\nMINOR=0\nDEVNAME=kfd")
    tree.link("sys/class/kfd/kfd", KFD)
    tree.link(f"{KFD}/subsystem", "sys/class/kfd")
    if machine.get("device_nodes", True):
        tree.device("kfd", 0o660, RENDER_GID)

    for gpu in gpus:
        _write_card(tree, gpu)
    _write_node(tree, 0, "", 0, cpu_cores_count=16)
    computing = [gpu for gpu in gpus if gpu.get("kfd", True)]
    for number, gpu in enumerate(computing, 1):
        _write_gpu_node(tree, number, gpu)


def _write_card(tree: Tree, gpu: dict) -> None:
    directory = pci_directory(gpu)
    tree.text(
        directory,
        mem_info_vram_total=gpu["vram_mib"] << 20,
        mem_info_vram_used=1 << 27,
        mem_info_gtt_total=16 << 30,
    )
    if gpu["arch"] in GC_VERSIONS:
        major, minor, revision = GC_VERSIONS[gpu["arch"]].split(".")
        tree.text(f"{directory}/ip_discovery/die/0/GC/0", major=major, minor=minor, revision=revision)


def _write_gpu_node(tree: Tree, number: int, gpu: dict) -> None:
    major = int(gpu["arch"][3:-2])
    minor = int(gpu["arch"][-2], 16)
    step = int(gpu["arch"][-1], 16)
    is_rdna = major >= 10
    _write_node(
        tree,
        number,
        "ip discovery",
        40000 + number,
        simd_count=4 if gpu["integrated"] else 80,
        simd_per_cu=2 if is_rdna else 4,
        wave_front_size=32 if is_rdna else 64,
        gfx_target_version=major * 10000 + minor * 100 + step,
        vendor_id=gpu["vendor"],
        device_id=gpu["device"],
        location_id=gpu["bus"] << 8,
        drm_render_minor=128 + gpu["index"],
    )
    memory = f"heap_type 1\nsize_in_bytes {gpu['vram_mib'] << 20}"
    tree.text(f"{KFD}/topology/nodes/{number}/mem_banks/0", properties=memory)


def _write_node(tree: Tree, number: int, name: str, gpu_id: int, **given: int) -> None:
    zero_by_default = (
        "cpu_cores_count", "simd_count", "wave_front_size", "simd_per_cu", "gfx_target_version", "vendor_id",
        "device_id", "location_id", "domain", "drm_render_minor",
    )  # fmt: skip
    values = {**dict.fromkeys(zero_by_default, 0), "mem_banks_count": 1, **given}
    properties = "\n".join(f"{key} {value}" for key, value in values.items())
    tree.text(f"{KFD}/topology/nodes/{number}", name=name, gpu_id=gpu_id, properties=properties)

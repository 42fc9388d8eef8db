#!/usr/bin/env python3
"""Usage: with_rocm.py COMMAND...

On a simulated machine, completes the compute topology as the kernel writes it, and runs a command with the
stand-in for the kernel's driver. Do not launch a kernel or copy memory: nothing serves the queues.
"""

import os
import sys
from pathlib import Path

RUNTIMES = Path(
    os.environ.get("GPUDOCTOR_TEST_RUNTIMES") or Path(__file__).resolve().parents[3] / ".runtimes"
)
TOPOLOGY = Path("/sys/class/kfd/kfd/topology")
CPU_NODE = TOPOLOGY / "nodes/0"
PCIE_LINK = {"type": 2, "weight": 20, "flags": 1}
GPU_PROPERTIES = {
    "io_links_count": 1,
    "caches_count": 2,
    "max_waves_per_simd": 16,
    "lds_size_in_kb": 64,
    "array_count": 2,
    "simd_arrays_per_engine": 2,
    "cu_per_simd_array": 10,
    "max_slots_scratch_cu": 32,
    "num_sdma_engines": 2,
    "num_cp_queues": 8,
    "num_sdma_queues_per_engine": 8,
    "max_engine_clk_fcompute": 2500,
    "fw_version": 118,
    "sdma_fw_version": 80,
}


def read(path):
    if not path.exists():
        return {}
    return dict(line.split() for line in path.read_text().splitlines())


def update(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    merged = read(path) | values
    path.write_text("".join(f"{key} {value}\n" for key, value in merged.items()))


def doorbell_type(target_version):
    """Return the kind of doorbell that the kernel reports. ROCm 7 knows only Vega's, which is 2."""
    if target_version >= 90000:
        return 2
    return 1 if target_version >= 80003 else 0


def complete_gpu_node(number):
    """Link a GPU to the CPU, and give it caches, queues and a UUID."""
    node = TOPOLOGY / f"nodes/{number}"
    update(CPU_NODE / f"io_links/{number - 1}/properties", node_from=0, node_to=number, **PCIE_LINK)
    update(node / "io_links/0/properties", node_from=number, node_to=0, **PCIE_LINK)
    for index, size_kb in enumerate((16, 4096)):
        cache = node / f"caches/{index}/properties"
        update(cache, level=index + 1, size=size_kb, cache_line_size=128, type=9, sibling_map=1)
    target_version = int(read(node / "properties")["gfx_target_version"])
    update(
        node / "properties",
        simd_id_base=0x80001000 + 64 * number,
        capability=0x8280 | doorbell_type(target_version) << 12,
        unique_id=0x5111D00000000000 + number,
        **GPU_PROPERTIES,
    )


def main():
    if not Path("/etc/gpu-sim.json").exists():
        sys.exit("with_rocm.py: run it inside tests/simulator/on_machine.py")
    (TOPOLOGY / "generation_id").write_text("1\n")
    update(TOPOLOGY / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    gpu_count = len(os.listdir(TOPOLOGY / "nodes")) - 1
    update(CPU_NODE / "properties", cpu_cores_count=os.cpu_count(), io_links_count=gpu_count, caches_count=0)
    update(CPU_NODE / "mem_banks/0/properties", heap_type=0, size_in_bytes=16 << 30, width=64)
    for number in range(1, gpu_count + 1):
        complete_gpu_node(number)
    os.environ["LD_PRELOAD"] = str(RUNTIMES / "fake_kfd.so")
    os.environ["HSA_DISABLE_IMAGE"] = "1"  # the code for textures needs tiling tables
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()

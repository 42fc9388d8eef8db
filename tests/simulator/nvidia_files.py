"""The files and libraries by which NVIDIA's driver shows its cards."""

import json

from file_tree import LIB, Tree

CUDA_OF_BRANCH = {
    470: 11040, 515: 11070, 525: 12000, 535: 12020, 550: 12040, 560: 12060,
    570: 12080, 575: 12090, 580: 13000, 590: 13010, 595: 13020, 610: 13030,
}  # fmt: skip
"""The CUDA version that each branch of the driver reports."""


def write(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    """Write the driver's files, if the machine has it, for the cards that it drives."""
    if "nvidia_driver" not in machine:
        return
    if gpus and not machine.get("wsl"):
        _write_module(tree, machine, gpus)
    if machine.get("device_nodes", True):  # a container started without --gpus has no libraries either
        _write_libraries(tree, machine, gpus)


def _write_module(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    version = machine["nvidia_driver"]
    flavour = "Open Kernel Module for x86_64" if machine.get("nvidia_open") else "x86_64 Kernel Module"
    tree.text("sys/module/nvidia", version=version)
    banner = (
        f"NVRM version: NVIDIA UNIX {flavour}  {version}  Tue Sep 23 10:11:16 UTC 2025\n"
        "GCC version:  gcc version 13.3.0"
    )
    tree.text("proc/driver/nvidia", version=banner)
    nodes = ["nvidiactl", "nvidia-uvm"]
    for minor, gpu in enumerate(gpus):
        information = (
            f"Model: \t\t {gpu['name']}\nIRQ:   \t\t 140\n"
            f"GPU UUID: \t GPU-5111d000-0000-4000-8000-{minor:012}\nBus Type: \t PCIe\n"
            f"Bus Location: \t {gpu['slot']}\nDevice Minor: \t {minor}\nGPU Excluded:\t No"
        )
        tree.text(f"proc/driver/nvidia/gpus/{gpu['slot']}", information=information)
        nodes.append(f"nvidia{minor}")
    if machine.get("device_nodes", True):
        for name in nodes:
            tree.device(name)


def _write_libraries(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    version = machine.get("nvidia_library", machine["nvidia_driver"])
    state = machine.get("nvidia_state", "ok")
    if version != machine["nvidia_driver"]:
        state = "mismatch"
    elif not gpus:
        state = "unloaded"
    libraries = LIB
    programs = "usr/bin"
    if machine.get("wsl"):
        libraries = programs = "usr/lib/wsl/lib"
        tree.text("etc/ld.so.conf.d", **{"ld.wsl.conf": f"/{libraries}"})

    cuda = CUDA_OF_BRANCH[int(version.split(".")[0])]
    cards = ",".join(map(_as_c_struct, gpus)) or "{0}"
    for stem in ("libnvidia-ml.so", "libcuda.so"):
        tree.library(
            f"{libraries}/{stem}.{version}",
            "nvidia.c",
            GPUS=cards,
            COUNT=len(gpus),
            DRIVER=json.dumps(version),
            CUDA=cuda,
            STATE=state.upper(),
        )
        tree.path(f"{libraries}/{stem}.1").symlink_to(f"{stem}.{version}")
    tree.program(f"{programs}/nvidia-smi", "nvidia_smi.py")
    facts = {"state": state, "driver": version, "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}", "gpus": gpus}
    tree.text("etc", **{"gpu-sim-nvidia.json": json.dumps(facts)})


def _as_c_struct(gpu: dict) -> str:
    """Return a card as an initialiser of nvidia.c's `Gpu`."""
    pci_id = gpu["device"] << 16 | gpu["vendor"]
    major = gpu["arch"][3:-1]
    minor = gpu["arch"][-1]
    fields = [
        json.dumps(gpu["name"]),
        json.dumps(gpu["slot"]),
        gpu["bus"],
        f"{pci_id}u",
        major,
        minor,
        gpu["vram_mib"],
    ]
    return "{" + ",".join(map(str, fields)) + "}"

"""Writes the files by which Linux, its drivers and the vendors' tools show a machine's GPUs."""

import json
import os
import stat
import struct
from pathlib import Path

import amd_files
import nvidia_files
from file_tree import LIB, RENDER_GID, VIDEO_GID, Tree, pci_directory

KERNEL_DRIVERS = {0x1002: "amdgpu", 0x10DE: "nvidia", 0x8086: "i915"}
VULKAN_DRIVERS = {
    "amdgpu": (3, "radv"),
    "nvidia": (4, "NVIDIA"),
    "i915": (6, "Intel open-source Mesa driver"),
    "xe": (6, "Intel open-source Mesa driver"),
}
"""By kernel driver, the Vulkan driver's ID and name."""


def kernel_of(machine: dict) -> str:
    default = "6.6.87.2-microsoft-standard-WSL2" if machine.get("wsl") else "6.17.0-8-generic"
    return machine.get("kernel", default)


def environment(machine: dict) -> dict[str, str]:
    """Return the variables that a login on the machine adds."""
    variables = {"USER": "simuser", "LOGNAME": "simuser", "SYSTEMD_DEVICE_VERIFY_SYSFS": "0"}
    if machine.get("wsl"):
        variables["PATH"] = os.environ["PATH"] + ":/usr/lib/wsl/lib"
        variables["WSL_DISTRO_NAME"] = "Debian"
    return variables | machine.get("env", {})


def _with_defaults(given: dict, index: int) -> dict:
    vendor, device = given["pci"].split(":")
    defaults = {
        "driver": KERNEL_DRIVERS.get(int(vendor, 16), ""),
        "revision": 0xC1,
        "vram_mib": 8192,
        "integrated": False,
        "bus": index + 1,
        "slot": f"0000:{index + 1:02x}:00.0",
        "index": index,
        "vendor": int(vendor, 16),
        "device": int(device, 16),
    }
    return defaults | given


def write(machine: dict, root: Path) -> None:
    """Write all of a machine's files under `root`."""
    tree = Tree(root)
    gpus = [_with_defaults(given, index) for index, given in enumerate(machine.get("gpu", []))]
    _write_devices(tree)
    _write_system(tree, machine, gpus)
    _write_options(tree, machine)
    if machine.get("wsl"):  # the host's card appears only as a Microsoft paravirtual device
        _write_pci(
            tree,
            {
                "vendor": 0x1414,
                "device": 0x008E,
                "revision": 0,
                "driver": "dxgkrnl",
                "slot": "5582:00:00.0",
                "class": 0x030200,
            },
        )
        tree.device("dxg")
    else:
        for gpu in gpus:
            _write_pci(tree, gpu)
            if gpu["driver"] not in ("", "vfio-pci"):
                _write_drm(tree, machine, gpu)
        amd_files.write(tree, machine, [gpu for gpu in gpus if gpu["driver"] == "amdgpu"])
    nvidia_files.write(tree, machine, [gpu for gpu in gpus if gpu["driver"] == "nvidia"])
    _write_vulkan(tree, machine, gpus)


def _write_devices(tree: Tree) -> None:
    for name, minor in {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9}.items():
        tree.device(name, minor=minor)
    for name, number in {"tty": (5, 0), "ptmx": (5, 2)}.items():
        os.mknod(tree.path(f"dev/{name}"), stat.S_IFCHR, os.makedev(*number))
        tree.path(f"dev/{name}").chmod(0o666)
    for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        tree.path(f"dev/{name}").symlink_to(f"/proc/self/fd{target}")


def _write_system(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    for directory in ("proc/driver", "sys/bus/pci/devices", "sys/class", "sys/module", "run"):
        (tree.root / directory).mkdir(parents=True, exist_ok=True)
    modules = sorted({gpu["driver"].replace("-", "_") for gpu in gpus} - {""})
    tree.text(
        "proc",
        version=f"Linux version {kernel_of(machine)} (build@host) #1 SMP",
        modules="\n".join(f"{name} 16384 1 - Live 0x0" for name in modules),
    )
    tree.text("proc/sys/kernel", osrelease=kernel_of(machine))
    tree.library(f"{LIB}/libsim-uname.so", "uname.c", RELEASE=json.dumps(kernel_of(machine)))
    member = "simuser" if machine.get("render_group", True) else ""
    tree.text(
        "etc",
        **{
            "ld.so.preload": f"/{LIB}/libsim-uname.so",
            "hostname": "simhost",
            "passwd": f"root:x:0:0::/root:/bin/sh\nsimuser:x:1000:1000::{Path.home()}:/bin/bash",
            "group": f"root:x:0:\nvideo:x:{VIDEO_GID}:{member}\nrender:x:{RENDER_GID}:{member}\nsimuser:x:1000:",
        },
    )
    for pattern in ("cuda*", "bin/nvcc", "bin/docker"):
        for path in Path("/usr/local").glob(pattern):
            tree.hide(str(path).lstrip("/"))
    tree.text("etc", **{"gpu-sim.json": json.dumps({"gpu": gpus})})


def _write_options(tree: Tree, machine: dict) -> None:
    if machine.get("container"):
        tree.path(".dockerenv").touch()
    if machine.get("secure_boot"):
        variable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
        tree.path(variable).write_bytes(b"\x06\x00\x00\x00\x01")
    if machine.get("level_zero"):
        for name in ("libze_loader.so.1", "libze_intel_gpu.so.1"):
            tree.library(f"{LIB}/{name}", "level_zero.c")
    for name, content in machine.get("files", {}).items():
        tree.path(name.lstrip("/")).write_text(content)


def _write_pci(tree: Tree, gpu: dict) -> None:
    directory = pci_directory(gpu)
    kind = gpu.get("class", 0x030000)
    vendor = gpu["vendor"]
    device = gpu["device"]
    revision = gpu["revision"]
    alias = (
        f"pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd00000000bc{kind >> 16:02X}sc{kind >> 8 & 255:02X}i00"
    )
    bound = f"DRIVER={gpu['driver']}\n" if gpu["driver"] else ""
    tree.text(
        directory,
        vendor=f"{vendor:#06x}",
        device=f"{device:#06x}",
        revision=f"{revision:#04x}",
        subsystem_vendor=f"{vendor:#06x}",
        subsystem_device="0x0000",
        irq=0,
        numa_node=-1,
        modalias=alias,
        resource="0x0 0x0 0x0",
        **{"class": f"{kind:#08x}"},
        uevent=f"{bound}PCI_CLASS={kind:X}\nPCI_ID={vendor:04X}:{device:04X}\n"
        f"PCI_SUBSYS_ID={vendor:04X}:0000\nPCI_SLOT_NAME={gpu['slot']}\nMODALIAS={alias}",
    )
    config = struct.pack("<HHII", vendor, device, 7, kind << 8 | revision)
    tree.path(f"{directory}/config").write_bytes(config.ljust(256, b"\0"))
    tree.link(f"{directory}/subsystem", "sys/bus/pci")
    tree.link(f"sys/bus/pci/devices/{gpu['slot']}", directory)
    if gpu["driver"]:
        tree.link(f"{directory}/driver", f"sys/bus/pci/drivers/{gpu['driver']}")
        tree.text(f"sys/module/{gpu['driver'].replace('-', '_')}", initstate="live")


def _write_drm(tree: Tree, machine: dict, gpu: dict) -> None:
    index = gpu["index"]
    for name, minor in {f"card{index}": index, f"renderD{128 + index}": 128 + index}.items():
        directory = f"{pci_directory(gpu)}/drm/{name}"
        tree.text(
            directory,
            dev=f"226:{minor}",
            uevent=f"MAJOR=226\nMINOR={minor}\nDEVNAME=dri/{name}\nDEVTYPE=drm_minor",
        )
        tree.link(f"sys/class/drm/{name}", directory)
        tree.link(f"{directory}/device", pci_directory(gpu))
        tree.link(f"{directory}/subsystem", "sys/class/drm")
        if machine.get("device_nodes", True):
            tree.device(f"dri/{name}", 0o660, RENDER_GID if minor >= 128 else VIDEO_GID)


def _write_vulkan(tree: Tree, machine: dict, gpus: list[dict]) -> None:
    """Give each usable card a Vulkan driver: lavapipe, answering to the card's name."""
    for manifest in Path("/usr/share/vulkan/icd.d").glob("*.json"):
        if "lvp" not in manifest.name or not machine.get("vulkan", True):
            tree.hide(str(manifest).lstrip("/"))
    reachable = machine.get("device_nodes", True) and machine.get("render_group", True)
    if machine.get("wsl") or not reachable or not machine.get("vulkan", True):
        return
    nvidia_broken = "nvidia_library" in machine or "nvidia_state" in machine
    for gpu in gpus:
        if gpu["driver"] not in VULKAN_DRIVERS or (gpu["driver"] == "nvidia" and nvidia_broken):
            continue
        driver_id, driver_name = VULKAN_DRIVERS[gpu["driver"]]
        name = f"{LIB}/libvulkan_sim{gpu['index']}.so"
        tree.library(
            name,
            "vulkan_icd.c",
            VENDOR=gpu["vendor"],
            DEVICE=gpu["device"],
            TYPE=1 if gpu["integrated"] else 2,
            NAME=json.dumps(gpu["name"]),
            DRIVER_ID=driver_id,
            DRIVER_NAME=json.dumps(driver_name),
            FLOAT16=int(not gpu.get("arch", "").startswith("gfx8")),
        )
        icd = {"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.230", "library_path": f"/{name}"}}
        tree.text("usr/share/vulkan/icd.d", **{f"sim{gpu['index']}_icd.json": json.dumps(icd)})

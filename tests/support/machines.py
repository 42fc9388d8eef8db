"""Synthetic machines: the files that Linux shows for a list of cards, and its drivers' answers."""

import os
from pathlib import Path
from unittest import mock

import msgspec

from gpudoctor import probes
from gpudoctor.catalog import gfx
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Intel, Python, Vulkan, VulkanDevice
from gpudoctor.probes import drivers, nvidia
from tests.support import hosts


def _read_fixtures():
    fixtures = {}
    for path in sorted(Path(__file__).parent.parent.glob("machines/*.toml")):
        for name, spec in msgspec.toml.decode(path.read_bytes()).items():
            fixtures[f"{path.stem}/{name}"] = spec
    return fixtures


FIXTURES = _read_fixtures()
FEATURES = ("bufferDeviceAddress", "shaderInt64", "synchronization2")
LLVMPIPE = VulkanDevice("llvmpipe (LLVM 15.0.6, 256 bits)", "10005:0000", "cpu", "1.3.230", features=FEATURES)
DRIVERS = {"1002": "amdgpu", "10de": "nvidia", "8086": "i915"}


def put(root, path, text=""):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{text}\n")


def cards_of(spec):
    """Return a fixture's cards, with defaults for their slots, render nodes and drivers."""
    cards = []
    for number, card in enumerate(spec.get("cards", [])):
        defaults = {
            "slot": f"0000:{number + 3:02x}:00.0",
            "minor": 128 + number,
            "driver": DRIVERS.get(card["pci"][:4], ""),
        }
        cards.append(defaults | card)
    return cards


def write_tree(spec, root):
    """Write the files that Linux would show in /sys, /proc, /dev and /etc for a fixture."""
    put(root, "proc/sys/kernel/osrelease", spec.get("kernel", "6.18.9-arch1-1"))
    put(root, "etc/os-release", 'PRETTY_NAME="Ubuntu 24.04.3 LTS"\nID=ubuntu\nID_LIKE=debian')
    node = 0
    for card in cards_of(spec):
        if card.get("on_bus", True):
            _write_card(card, root, spec.get("nodes", True))
        if card["driver"] == "amdgpu":
            put(root, "sys/class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 16\nsimd_count 0")
        if "mes" in card:
            put(root, f"sys/bus/pci/devices/{card['slot']}/fw_version/mes_fw_version", f"{card['mes']:#010x}")
        if "kfd" in card:
            node += 1
            major, minor, step = gfx.parts(card["kfd"])
            put(
                root,
                f"sys/class/kfd/kfd/topology/nodes/{node}/properties",
                f"simd_count 80\ngfx_target_version {major * 10000 + minor * 100 + step}\n"
                f"location_id {int(card['slot'][5:7], 16) << 8}\ndomain 0\ndrm_render_minor {card['minor']}",
            )
    for path, text in spec.get("files", {}).items():
        put(root, path, text)


def _write_card(card, root, nodes):
    directory = f"sys/bus/pci/devices/{card['slot']}"
    vendor, device = card["pci"].split(":")
    for name, value in {"vendor": vendor, "device": device, "class": card.get("class", "030000")}.items():
        put(root, f"{directory}/{name}", f"0x{value}")
    if card["driver"]:
        (root / directory / "driver").symlink_to(f"../../drivers/{card['driver']}")
    if card["driver"] not in ("", "vfio-pci"):
        put(root, f"{directory}/drm/renderD{card['minor']}/dev", f"226:{card['minor']}")
        if card.get("node", nodes):
            put(root, f"dev/dri/renderD{card['minor']}")
            if control := {"amdgpu": "dev/kfd", "nvidia": "dev/nvidiactl"}.get(card["driver"]):
                put(root, control)
    if "memory_mib" in card:
        put(root, f"{directory}/mem_info_vram_total", card["memory_mib"] << 20)
    for name, value in zip(("major", "minor", "revision"), card.get("gc", "").split("."), strict=False):
        put(root, f"{directory}/ip_discovery/die/0/GC/0/{name}", value)


def _nvml(spec):
    if "nvidia" not in spec:
        return nvidia.NvmlAnswer("no-library", libcuda=False)
    cards = []
    for number, card in enumerate(cards_of(spec)):
        if "capability" in card:
            uuid = f"GPU-0123abcd-0000-4000-8000-{number:012}"
            identity = (card.get("name"), uuid, tuple(card["capability"]), card["slot"], card["pci"])
            cards.append(nvidia.NvmlCard(*identity, card.get("memory_mib")))
    return nvidia.NvmlAnswer(**{"state": "ok", "libcuda": True, "cards": tuple(cards), **spec["nvidia"]})


def _vulkan(spec):
    if spec.get("vulkan") == "absent":
        return Vulkan("absent")
    listed = []
    for card in cards_of(spec):
        api = card.get("vulkan", "1.4.305")
        has_driver = card["driver"] in (*DRIVERS.values(), "xe")
        if api and has_driver and spec.get("nodes", True):
            name = card.get("name", "GPU")
            features = tuple(card.get("features", FEATURES))
            listed.append(
                VulkanDevice(name, card["pci"], card.get("kind", "discrete"), api, features=features)
            )
    return Vulkan("ok", "1.4.309", (*listed, LLVMPIPE))


def detect(spec, root):
    """Run the real probes over a synthetic tree; only the drivers' answers are given."""
    platform = spec.get("platform", "linux")
    if platform == "linux":
        write_tree(spec, root)
    answers = {Vulkan: _vulkan(spec), Intel: Intel(spec.get("level_zero", "no-loader"))}
    denied = {str(root / path.lstrip("/")) for path in spec.get("denied", ())}
    with (
        hosts.answering(spec, cards_of(spec), root),
        mock.patch.object(drivers, "ask_child", lambda script, shape, *_, **__: answers[shape]),
        mock.patch.object(nvidia, "ask_driver", lambda deadline_s: _nvml(spec)),
        mock.patch.object(os, "access", lambda path, mode: str(path) not in denied),
        mock.patch.dict(os.environ, {"HOME": "/home/ada", **spec.get("env", {})}, clear=True),
    ):
        machine = probes.detect(None, load_catalog(), root, platform)
    system = machine.system
    if platform == "linux":
        system = msgspec.structs.replace(
            system, cpu=spec.get("cpu", "x86_64"), glibc=spec.get("glibc", "2.39")
        )
    python = msgspec.convert({"version": "3.12.3", **spec.get("python", {})}, Python)
    return msgspec.structs.replace(machine, system=system, python=python, disks=())

"""Asks Windows about itself and its display devices, with or without a driver: SetupAPI and the registry."""

from __future__ import annotations

import ctypes
import os
import sys

assert sys.platform == "win32"

import winreg

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

CONTROL = r"SYSTEM\CurrentControlSet\Control"
DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
PRESENT_IN_ANY_CLASS = 0x2 | 0x4

# SPDRP_* device properties
DESCRIPTION = 0
HARDWARE_IDS = 1
COMPATIBLE_IDS = 2
SERVICE = 4
CLASS = 8
DRIVER = 9
BUS = 21
ADDRESS = 28

HAS_PROBLEM = 0x400
DRIVER_VALUES = (
    "DriverVersion", "HardwareInformation.qwMemorySize", "RadeonSoftwareVersion", "RadeonSoftwareEdition",
)  # fmt: skip

setup = ctypes.WinDLL("setupapi")
setup.SetupDiGetClassDevsW.restype = ctypes.c_void_p


class DeviceInfo(ctypes.Structure):
    """SP_DEVINFO_DATA."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("kind", ctypes.c_uint32 * 4),
        ("node", ctypes.c_uint32),
        ("reserved", ctypes.c_void_p),
    )


def registry_values(path: str, root: int = winreg.HKEY_LOCAL_MACHINE) -> dict[str, Any]:
    """Return the values of a registry key, or {} if it cannot be read."""
    try:
        with winreg.OpenKey(root, path, access=winreg.KEY_READ | winreg.KEY_WOW64_64KEY) as key:
            return dict(winreg.EnumValue(key, index)[:2] for index in range(winreg.QueryInfoKey(key)[1]))
    except OSError:
        return {}


def as_text(value: object) -> str:
    """Return a registry value as text. Drivers write a size as a number or as its bytes."""
    if isinstance(value, bytes):
        return str(int.from_bytes(value[:8], "little"))
    return str(value).strip("\0 ")


def raw_property(listing: ctypes.c_void_p, device: DeviceInfo, number: int) -> bytes:
    """Return one of a device's properties, or b"" if it has none."""
    value = ctypes.create_string_buffer(8192)
    size = ctypes.c_uint32()
    succeeded = setup.SetupDiGetDeviceRegistryPropertyW(
        listing, ctypes.byref(device), number, None, value, len(value), ctypes.byref(size)
    )
    if not succeeded:
        return b""
    return value.raw[: size.value]


def text_property(listing: ctypes.c_void_p, device: DeviceInfo, number: int) -> str:
    """Return a property that is a string, or a list of strings joined by spaces."""
    return raw_property(listing, device, number).decode("utf-16-le", "replace").replace("\0", " ").strip()


def problem_code(device: DeviceInfo) -> int:
    """Return the code that Device Manager shows for a device, or 0 if it works."""
    status = ctypes.c_uint32()
    problem = ctypes.c_uint32()
    ctypes.WinDLL("cfgmgr32").CM_Get_DevNode_Status(
        ctypes.byref(status), ctypes.byref(problem), device.node, 0
    )
    if status.value & HAS_PROBLEM:
        return problem.value
    return 0


def pci_slot(listing: ctypes.c_void_p, device: DeviceInfo) -> str | None:
    """Return a device's PCI slot as Linux writes it, or None if it is unknown."""
    bus = raw_property(listing, device, BUS)
    address = raw_property(listing, device, ADDRESS)
    if not bus or len(address) != 4:
        return None
    return f"0000:{bus[0]:02x}:{address[2]:02x}.{address[0]:x}"


def driver_values(key: str) -> dict[str, str]:
    """Return the DRIVER_VALUES that a driver's registry key has."""
    if not key:
        return {}
    values = registry_values(rf"{CONTROL}\Class\{key}")
    return {name: as_text(values[name]) for name in DRIVER_VALUES if name in values}


def displays() -> Iterator[dict[str, Any]]:
    """Yield the display devices that are plugged in now. The registry also keeps every card that ever was."""
    listing = ctypes.c_void_p(setup.SetupDiGetClassDevsW(None, "PCI", None, PRESENT_IN_ANY_CLASS))
    device = DeviceInfo(ctypes.sizeof(DeviceInfo))
    index = 0
    while setup.SetupDiEnumDeviceInfo(listing, index, ctypes.byref(device)):
        index += 1
        ids = (
            text_property(listing, device, HARDWARE_IDS)
            + " "
            + text_property(listing, device, COMPATIBLE_IDS)
        )
        # A laptop's second GPU has no class until it has a driver.
        if "CC_03" not in ids.upper() and text_property(listing, device, CLASS).lower() != DISPLAY_CLASS:
            continue
        yield {
            "ids": ids,
            "name": text_property(listing, device, DESCRIPTION),
            "service": text_property(listing, device, SERVICE),
            "problem": problem_code(device),
            "slot": pci_slot(listing, device),
            "driver": driver_values(text_property(listing, device, DRIVER)),
        }


def can_load(library: str) -> bool:
    """Return whether Windows finds and loads a DLL."""
    try:
        ctypes.WinDLL(library)
    except OSError:
        return False
    return True


def ask() -> dict[str, Any]:
    """Return what Windows says about itself, its variables and its display devices."""
    release = registry_values(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion")
    system_variables = registry_values(rf"{CONTROL}\Session Manager\Environment")
    return {
        "product": str(release.get("ProductName", "Windows")),
        "release": str(release.get("DisplayVersion") or release.get("ReleaseId") or ""),
        "build": sys.getwindowsversion().build,
        # An emulated process has its own value of this variable.
        "processor": str(system_variables.get("PROCESSOR_ARCHITECTURE", "")),
        "long_paths": registry_values(rf"{CONTROL}\FileSystem").get("LongPathsEnabled") == 1,
        "visual_cpp": can_load("msvcp140.dll"),
        "user_variables": list(registry_values("Environment", winreg.HKEY_CURRENT_USER)),
        "system_variables": list(system_variables),
        "devices": list(displays()),
    }


if __name__ == "__main__":
    os.write(1, f"\n@gpudoctor {ask()!a}\n".encode())
    os._exit(0)

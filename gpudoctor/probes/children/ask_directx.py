"""Asks DirectX for its adapters: DXGI on Windows, and under WSL DXCore, which speaks for the Windows host."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

DXGI_FACTORY_1 = "770aae78-f26f-4dba-a829-253c83d1b387"
DXGI_DEVICE = "54ec77fa-1377-44e6-8c32-88fd5f44c84c"
DXGI_CHECK_INTERFACE_SUPPORT = 9
DXGI_GET_DESC_1 = 10
DXGI_ENUM_ADAPTERS_1 = 12
DXGI_REMOTE_OR_SOFTWARE = 3

DXCORE_FACTORY = "78ee5945-c36e-4b13-a669-005dd11c0f06"
DXCORE_LIST = "526c7776-40e9-459b-b711-f32ad76dfc28"
DXCORE_ADAPTER = "f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e"
DXCORE_D3D12_GRAPHICS = "0c9ece4d-2f6e-4f01-8c96-e89e331b47b1"
DXCORE_CREATE_LIST = 3
DXCORE_GET_ADAPTER = 3
DXCORE_COUNT = 4
DXCORE_PROPERTY = 6
DXCORE_PROPERTY_SIZE = 7

# DXCoreAdapterProperty
VERSION = 1
DESCRIPTION = 2
HARDWARE_ID = 3
MEMORY = 7
IS_HARDWARE = 11
IS_INTEGRATED = 12

INTEGER_TYPES: dict[type, type] = {int: ctypes.c_uint32, ctypes.c_size_t: ctypes.c_size_t}
"""Every other argument is a pointer."""


class AdapterDescription(ctypes.Structure):
    """DXGI_ADAPTER_DESC1."""

    _fields_ = (
        ("name", ctypes.c_wchar * 128),
        ("ids", ctypes.c_uint32 * 4),
        ("memory", ctypes.c_size_t * 3),
        ("luid", ctypes.c_uint32 * 2),
        ("flags", ctypes.c_uint32),
    )


def guid(text: str) -> bytes:
    """Return a GUID's bytes as COM lays them out, with the first three fields little-endian."""
    raw = bytes.fromhex(text.replace("-", ""))
    return raw[3::-1] + raw[5:3:-1] + raw[7:5:-1] + raw[8:]


def call(interface: ctypes.c_void_p, slot: int, *arguments: object) -> int:
    """Call a COM method by its place in the interface's table. A negative result is a failure."""
    table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    function_type = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)
    argument_types = [INTEGER_TYPES.get(type(argument), ctypes.c_void_p) for argument in arguments]
    method = function_type(ctypes.c_int32, ctypes.c_void_p, *argument_types)(table[slot])
    return int(method(interface, *arguments))


def exit_on_failure(result: int, name: str) -> None:
    """End the process if an HRESULT is a failure."""
    if result < 0:
        sys.exit(f"{name} failed with {result & 0xFFFFFFFF:#010x}")


def format_version(version: bytes) -> str | None:
    """Return a driver's 64-bit version as `32.0.15.6094`, or None if it is zero."""
    if not any(version):
        return None
    parts = struct.unpack("<4H", version)
    return ".".join(map(str, reversed(parts)))


def from_dxgi(library: Any) -> Iterator[dict[str, Any]]:
    """Yield the hardware adapters that DXGI lists."""
    factory = ctypes.c_void_p()
    result = library.CreateDXGIFactory1(guid(DXGI_FACTORY_1), ctypes.byref(factory))
    exit_on_failure(result, "CreateDXGIFactory1")
    adapter = ctypes.c_void_p()
    index = 0
    while call(factory, DXGI_ENUM_ADAPTERS_1, index, ctypes.byref(adapter)) == 0:
        index += 1
        description = AdapterDescription()
        failed = call(adapter, DXGI_GET_DESC_1, ctypes.byref(description))
        if failed or description.flags & DXGI_REMOTE_OR_SOFTWARE:
            continue
        version = ctypes.create_string_buffer(8)
        call(adapter, DXGI_CHECK_INTERFACE_SUPPORT, guid(DXGI_DEVICE), version)
        yield {
            "name": description.name,
            "pci_id": f"{description.ids[0]:04x}:{description.ids[1]:04x}",
            "memory_mib": description.memory[0] >> 20,
            "version": format_version(version.raw),
        }


def dxcore_property(adapter: ctypes.c_void_p, number: int) -> bytes:
    """Return the bytes of one of an adapter's properties, or b"" if it has none."""
    size = ctypes.c_size_t()
    if call(adapter, DXCORE_PROPERTY_SIZE, number, ctypes.byref(size)) < 0:
        return b""
    value = ctypes.create_string_buffer(size.value)
    if call(adapter, DXCORE_PROPERTY, number, size, value) < 0:
        return b""
    return value.raw


def from_dxcore(library: Any) -> Iterator[dict[str, Any]]:
    """Yield the hardware adapters that DXCore lists."""
    factory = ctypes.c_void_p()
    listing = ctypes.c_void_p()
    adapter = ctypes.c_void_p()
    result = library.DXCoreCreateAdapterFactory(guid(DXCORE_FACTORY), ctypes.byref(factory))
    exit_on_failure(result, "DXCoreCreateAdapterFactory")
    wanted = (1, guid(DXCORE_D3D12_GRAPHICS), guid(DXCORE_LIST))
    exit_on_failure(call(factory, DXCORE_CREATE_LIST, *wanted, ctypes.byref(listing)), "CreateAdapterList")
    for index in range(call(listing, DXCORE_COUNT)):
        if call(listing, DXCORE_GET_ADAPTER, index, guid(DXCORE_ADAPTER), ctypes.byref(adapter)) < 0:
            continue
        ids = dxcore_property(adapter, HARDWARE_ID)
        if ids and any(dxcore_property(adapter, IS_HARDWARE)):
            yield {
                "name": dxcore_property(adapter, DESCRIPTION).partition(b"\0")[0].decode(errors="replace"),
                "pci_id": "{:04x}:{:04x}".format(*struct.unpack_from("<2I", ids)),
                "memory_mib": int.from_bytes(dxcore_property(adapter, MEMORY), "little") >> 20,
                "version": format_version(dxcore_property(adapter, VERSION)),
                "integrated": any(dxcore_property(adapter, IS_INTEGRATED)),
            }


if __name__ == "__main__":
    if sys.platform == "win32":
        found = list(from_dxgi(ctypes.WinDLL("dxgi.dll")))
    else:
        found = list(from_dxcore(ctypes.CDLL(sys.argv[1])))
    os.write(1, f"\n@gpudoctor {{'adapters': {found!a}}}\n".encode())
    os._exit(0)

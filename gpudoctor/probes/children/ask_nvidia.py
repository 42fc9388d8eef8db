"""Asks NVML about the driver and its cards, and the CUDA driver library where there is no NVML."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re

import pynvml

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STATES = {4: "denied", 9: "not-loaded", 12: "no-library", 17: "denied", 18: "mismatch"}
CAPABILITY_ATTRIBUTES = (75, 76)


def attempt(call: str, *arguments: object) -> Any:
    """Return the result of an NVML call, or None if it fails.

    Old drivers lack calls, and a card that has fallen off the bus fails them all.
    """
    try:
        value = getattr(pynvml, call)(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):  # under WSL, driver 555 gives garbage for a card's name
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def nvml_card(handle: object) -> dict[str, Any]:
    """Describe one card, leaving out what the driver does not tell."""
    card = {
        "name": attempt("nvmlDeviceGetName", handle),
        "uuid": attempt("nvmlDeviceGetUUID", handle),
        "capability": attempt("nvmlDeviceGetCudaComputeCapability", handle),
    }
    pci = attempt("nvmlDeviceGetPciInfo", handle)
    if pci:
        card["slot"] = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        card["pci_id"] = f"{pci.pciDeviceId & 0xFFFF:04x}:{pci.pciDeviceId >> 16:04x}"
    memory = attempt("nvmlDeviceGetMemoryInfo", handle)
    if memory:
        card["memory_mib"] = memory.total >> 20
    return card


def from_nvml() -> dict[str, Any]:
    """Return the driver's state, its versions and its cards, according to NVML."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return {"state": STATES.get(error.value, "unresponsive"), "detail": str(error)}
    count = attempt("nvmlDeviceGetCount") or 0
    cards = []
    for index in range(count):
        handle = attempt("nvmlDeviceGetHandleByIndex", index)
        if handle:
            cards.append(nvml_card(handle))
    if count and not cards:
        return {"state": "unresponsive", "detail": "the driver lists GPUs but can open none"}
    return {
        "state": "ok",
        "driver": attempt("nvmlSystemGetDriverVersion"),
        "cuda": attempt("nvmlSystemGetCudaDriverVersion_v2") or attempt("nvmlSystemGetCudaDriverVersion"),
        "cards": cards,
    }


def libcuda_card(cuda: ctypes.CDLL, index: int) -> dict[str, Any]:
    """Describe one card through the CUDA driver library."""
    device = ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(device), index)
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), device)
    slot = ctypes.create_string_buffer(32)
    cuda.cuDeviceGetPCIBusId(slot, len(slot), device)
    capability = []
    for attribute in CAPABILITY_ATTRIBUTES:
        value = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
        capability.append(value.value)
    return {"name": name.value.decode(), "slot": slot.value.decode().lower(), "capability": capability}


def from_libcuda(cuda: ctypes.CDLL) -> dict[str, Any]:
    """Return the CUDA version and the cards, or {} if the driver library does not start."""
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return {}
    cards = [libcuda_card(cuda, index) for index in range(count.value)]
    version = ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {"state": "ok", "detail": "", "cuda": version.value, "cards": cards}


def library_version() -> str | None:
    """Return the version in the name of the loaded NVML library, which shows even if it will not start."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        found = re.search(r"libnvidia-ml\.so\.(\d{3}\.[\d.]+)", maps.read())
        if found:
            return found[1]
    return None


def main() -> None:
    """Print what NVML, or else the CUDA driver library, knows."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    answer = from_nvml()
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        answer["libcuda"] = False
    else:
        answer["libcuda"] = True
        if answer["state"] == "no-library":
            answer.update(from_libcuda(cuda))
    answer["library"] = library_version()
    os.write(1, f"\n@gpudoctor {json.dumps(answer)}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    main()

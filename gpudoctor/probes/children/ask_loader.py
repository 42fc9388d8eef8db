"""Makes the first calls that a framework would make of the system and the GPU's driver.

Each argument is `cuda`, `level-zero`, a device file to open, or a library to load. It runs in the user's Python,
because a conda environment brings system libraries of its own.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import sys
import time
from typing import Any

_OPEN_ATTEMPTS = 5
_OPEN_PAUSE_S = 0.4
_ZE_GPU_ONLY = 1
_ZE_DEVICE_PROPERTIES = 3


def can_load(library: str) -> bool:
    """Return whether the loader finds a library."""
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def start_cuda() -> int:
    """Return the error of cuInit. It is 0 if that succeeds, or if there is no library to ask."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    library = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    if not can_load(library):
        return 0
    return int(ctypes.CDLL(library).cuInit(0))


def open_device(path: str) -> str:
    """Open a device file as the vendors' runtimes do, and return the name of the error, or nothing.

    amdgpu refuses new processes while it resets a card, so those errors are given time to pass.
    """
    number = 0
    for _ in range(_OPEN_ATTEMPTS):
        try:
            os.close(os.open(path, os.O_RDWR))
        except OSError as error:
            number = error.errno or 0
        else:
            return ""
        if number not in (errno.EINVAL, errno.EAGAIN):
            break
        time.sleep(_OPEN_PAUSE_S)
    return errno.errorcode.get(number, "")


def list_level_zero_cards() -> list[str]:
    """Return the PCI IDs of Level Zero's cards, or none unless every call succeeds."""
    os.environ.pop("ZE_AFFINITY_MASK", None)
    cards = []
    try:
        loader = ctypes.CDLL("libze_loader.so.1")
        _require_success(loader.zeInit(_ZE_GPU_ONLY))
        for driver in _handles(loader.zeDriverGet):
            for device in _handles(loader.zeDeviceGet, driver):
                cards.append(_pci_id(loader, device))
    except (OSError, AttributeError):
        return []
    return cards


def _require_success(status: int) -> None:
    if status:
        raise OSError(f"Level Zero's error {status:#x}")


def _handles(function: Any, *owner: Any) -> list[Any]:
    """Call one of Level Zero's listing functions: once for the count, and once for the handles."""
    count = ctypes.c_uint32()
    _require_success(function(*owner, ctypes.byref(count), None))
    handles = (ctypes.c_void_p * count.value)()
    _require_success(function(*owner, ctypes.byref(count), handles))
    return [ctypes.c_void_p(handle) for handle in handles]


def _pci_id(loader: Any, device: Any) -> str:
    class Properties(ctypes.Structure):
        """The start of ze_device_properties_t, and room for the rest."""

        _fields_ = (
            ("structure_type", ctypes.c_uint32),
            ("next", ctypes.c_void_p),
            ("device_type", ctypes.c_uint32),
            ("vendor_id", ctypes.c_uint32),
            ("device_id", ctypes.c_uint32),
            ("rest", ctypes.c_char * 1024),
        )

    properties = Properties(_ZE_DEVICE_PROPERTIES)
    _require_success(loader.zeDeviceGetProperties(device, ctypes.byref(properties)))
    return f"{properties.vendor_id:04x}:{properties.device_id:04x}"


def main() -> None:
    """Print the answers to the tests that the arguments name."""
    tests = sys.argv[1:]
    libraries = [name for name in tests if name.startswith("lib")]
    device_files = [name for name in tests if name.startswith("/dev/")]
    answer = {
        "missing": [name for name in libraries if not can_load(name)],
        "cuda_error": start_cuda() if "cuda" in tests else 0,
        "device_errors": {path: open_device(path) for path in device_files},
        "level_zero_cards": list_level_zero_cards() if "level-zero" in tests else [],
    }
    os.write(1, f"\n@gpudoctor {json.dumps(answer)}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    main()

"""Asks the HIP runtime in AMD's Windows driver for its cards, in the order that it numbers them."""

import contextlib
import ctypes
import os
import re
from typing import Any

LIBRARIES = ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll")


def cards(hip: Any) -> list[dict[str, Any]]:
    """Return the PCI slot and the target of each card that a HIP library lists."""
    count = ctypes.c_int()
    if hip.hipGetDeviceCount(ctypes.byref(count)):
        return []
    describe = getattr(hip, "hipGetDevicePropertiesR0600", None) or hip.hipGetDeviceProperties
    found = []
    for index in range(count.value):
        slot = ctypes.create_string_buffer(64)
        properties = ctypes.create_string_buffer(8192)
        hip.hipDeviceGetPCIBusId(slot, len(slot), index)
        describe(properties, index)
        # Each release lays the structure out differently, but only gcnArchName looks like this.
        arch = re.search(rb"(gfx[0-9a-f]{3,4})[:\0]", properties.raw)
        found.append({"slot": slot.value.decode("latin-1").lower(), "arch": arch and arch[1].decode()})
    return found


def ask() -> list[dict[str, Any]]:
    """Return all cards, whatever the variables hide, from the newest HIP library that finds any."""
    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        os.environ.pop(name, None)
    for library in LIBRARIES:
        with contextlib.suppress(OSError):
            found = cards(ctypes.CDLL(library))
            if found:
                return found
    return []


if __name__ == "__main__":
    os.write(1, f"\n@gpudoctor {{'cards': {ask()!a}}}\n".encode())
    os._exit(0)

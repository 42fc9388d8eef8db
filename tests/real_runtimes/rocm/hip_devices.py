"""Usage: hip_devices.py [NAME=VALUE...]

Prints the devices that the real HIP lists, each as BUS:TARGET. The variables are set as a script would set them,
after the library has been loaded.
"""

import ctypes
import os
import re
import sys


def describe(hip, index):
    slot = ctypes.create_string_buffer(64)
    properties = ctypes.create_string_buffer(8192)
    hip.hipDeviceGetPCIBusId(slot, len(slot), index)
    hip.hipGetDevicePropertiesR0600(properties, index)
    bus = slot.value.decode().split(":")[1]
    target = re.search(rb"gfx[0-9a-f]+", properties.raw)[0].decode()
    return f"{bus}:{target}"


def main():
    hip = ctypes.CDLL(os.environ["HIP_LIBRARY"])
    for setting in sys.argv[1:]:
        name, _, value = setting.partition("=")
        os.environ[name] = value
    count = ctypes.c_int()
    hip.hipGetDeviceCount(ctypes.byref(count))
    print(*(describe(hip, index) for index in range(count.value)))


if __name__ == "__main__":
    main()

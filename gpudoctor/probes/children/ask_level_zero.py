"""Asks Intel's Level Zero loader whether it has a GPU driver."""

import ctypes
import os

GPU_ONLY = 1


def ask() -> str:
    """Return "ok", "no-driver" or "no-loader"."""
    try:
        loader = ctypes.CDLL("ze_loader.dll" if os.name == "nt" else "libze_loader.so.1")
    except OSError:
        return "no-loader"
    count = ctypes.c_uint32()
    failed = loader.zeInit(GPU_ONLY) or loader.zeDriverGet(ctypes.byref(count), None)
    if failed or count.value == 0:
        return "no-driver"
    return "ok"


if __name__ == "__main__":
    os.write(1, f'\n@gpudoctor {{"level_zero": "{ask()}"}}\n'.encode())
    os._exit(0)

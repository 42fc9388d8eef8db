"""When Windows started, which is used in place of Linux's boot ID."""

import ctypes
import sys

assert sys.platform == "win32"

from gpudoctor.system.win32 import ntdll

_TIME_OF_DAY = 3


def boot_time() -> str:
    """Return when Windows started, or "" if it does not say.

    Setting the clock moves both the boot time and its bias, so their difference stays the same.
    """
    times = (ctypes.c_int64 * 6)()  # boot, now, time zone (two), the boot's bias, sleep
    failed = ntdll.NtQuerySystemInformation(_TIME_OF_DAY, times, ctypes.sizeof(times), None)
    if failed:
        return ""
    return str(times[0] - times[4])

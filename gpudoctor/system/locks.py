"""Shared and exclusive locks on an open file, which end with its descriptor or its process.

filelock, which guards an environment, has no shared lock on a plain file.
"""

import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import time

    from gpudoctor.system.win32 import Handle, kernel32

    _FAIL_IMMEDIATELY = 1
    _EXCLUSIVE = 2
    _ERROR_LOCK_VIOLATION = 33

    def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
        """Lock a file. Return False if another process holds it and `wait` is off.

        Raises OSError where files cannot be locked.
        """
        file = Handle(msvcrt.get_osfhandle(descriptor))
        overlapped = (ctypes.c_uint64 * 4)()
        # It polls, because Ctrl-C cannot interrupt a wait inside LockFileEx.
        flags = _FAIL_IMMEDIATELY
        if not shared:
            flags |= _EXCLUSIVE
        while not kernel32.LockFileEx(file, flags, 0, 1, 0, overlapped):
            error = ctypes.get_last_error()
            if error != _ERROR_LOCK_VIOLATION:
                raise ctypes.WinError(error)
            if not wait:
                return False
            time.sleep(0.1)
        return True

else:
    import fcntl

    def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
        """Lock a file. Return False if another process holds it and `wait` is off.

        Raises OSError where files cannot be locked.
        """
        flags = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not wait:
            flags |= fcntl.LOCK_NB
        try:
            fcntl.flock(descriptor, flags)
        except BlockingIOError:
            return False
        return True

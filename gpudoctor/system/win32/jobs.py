"""Job Objects, which end a process and all that it started, even when gpudoctor itself is killed."""

import ctypes
import subprocess
import sys
import time
from typing import Any

assert sys.platform == "win32"

from gpudoctor.system.win32 import Handle, kernel32, ntdll

_CREATE_SUSPENDED = 0x4
_ACCOUNTING = 1
_EXTENDED_LIMITS = 9
_DIE_ON_UNHANDLED_EXCEPTION = 0x400
_KILL_ON_JOB_CLOSE = 0x2000
_SEM_FAILCRITICALERRORS = 0x1


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("priorities", ctypes.c_uint32 * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", ctypes.c_uint32),
        ("total", ctypes.c_uint32),
        ("active", ctypes.c_uint32),
        ("terminated", ctypes.c_uint32),
    )


class JobObject:
    """A child process and all that it starts."""

    def __init__(self, command: Any, *, unattended: bool, **options: Any) -> None:
        """Start the child. `options` are Popen's. An `unattended` child gets no Ctrl-C and no crash dialogue."""
        # It starts suspended: a venv's python.exe starts the real one at once, which must be in the job too.
        flags = _CREATE_SUSPENDED
        limits = _ExtendedLimits()
        limits.basic.flags = _KILL_ON_JOB_CLOSE
        if unattended:
            flags |= subprocess.CREATE_NEW_PROCESS_GROUP
            limits.basic.flags |= _DIE_ON_UNHANDLED_EXCEPTION
            kernel32.SetErrorMode(kernel32.GetErrorMode() | _SEM_FAILCRITICALERRORS)  # children inherit it
        self.child: subprocess.Popen[bytes] = subprocess.Popen(command, creationflags=flags, **options)
        process = Handle(int(self.child._handle))  # type: ignore[attr-defined]
        self._handle = kernel32.CreateJobObjectW(None, None)
        try:
            # If a sandbox refuses these, `end` still ends the child itself.
            size = ctypes.sizeof(limits)
            kernel32.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size)
            kernel32.AssignProcessToJobObject(self._handle, process)
        finally:
            ntdll.NtResumeProcess(process)

    def end(self, grace: float) -> None:
        """Kill them all, and wait up to `grace` seconds: a process holds its files until it is gone."""
        kernel32.TerminateJobObject(self._handle, 1)
        if self.child.poll() is None:
            kernel32.TerminateProcess(Handle(int(self.child._handle)), 1)  # type: ignore[attr-defined]
        deadline = time.monotonic() + grace
        while (self.child.poll() is None or self._active_processes()) and time.monotonic() < deadline:
            time.sleep(0.005)
        kernel32.CloseHandle(self._handle)

    def _active_processes(self) -> int:
        counts = _Accounting()
        size = ctypes.sizeof(counts)
        kernel32.QueryInformationJobObject(self._handle, _ACCOUNTING, ctypes.byref(counts), size, None)
        return int(counts.active)

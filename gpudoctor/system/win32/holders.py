"""Finds the programs that keep an environment's files from being moved."""

import ctypes
import os
import sys
from pathlib import Path

assert sys.platform == "win32"

from gpudoctor.system.win32 import kernel32

_QUERY_LIMITED_INFORMATION = 0x1000
_MAX_PROCESSES = 8192
_MAX_PATH = 32768


def running_from(directory: Path) -> dict[int, str]:
    """Return the names of other running programs whose executable is in a directory, by process ID.

    A venv's python.exe runs for as long as the Python that it started.
    """
    real_directory = directory.resolve()
    found = {}
    for process_id in _process_ids() - {os.getpid(), os.getppid()}:
        executable = _executable_of(process_id)
        if executable and executable.is_relative_to(real_directory):
            found[process_id] = executable.name
    return found


def _process_ids() -> set[int]:
    process_ids = (ctypes.c_uint32 * _MAX_PROCESSES)()
    used_bytes = ctypes.c_uint32()
    kernel32.K32EnumProcesses(process_ids, ctypes.sizeof(process_ids), ctypes.byref(used_bytes))
    return set(process_ids[: used_bytes.value // ctypes.sizeof(ctypes.c_uint32)])


def _executable_of(process_id: int) -> Path | None:
    process = kernel32.OpenProcess(_QUERY_LIMITED_INFORMATION, False, process_id)
    if not process:
        return None
    name = ctypes.create_unicode_buffer(_MAX_PATH)
    length = ctypes.c_uint32(len(name))
    succeeded = kernel32.QueryFullProcessImageNameW(process, 0, name, ctypes.byref(length))
    kernel32.CloseHandle(process)
    return Path(name.value) if succeeded else None

"""A pipe that a child takes for a terminal, so that it reports its progress."""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
import uuid

_BUFFER_BYTES = 1 << 16


def open_terminal_pipe() -> tuple[int, int]:
    """Return the reading and writing ends of a pipe that is named like a terminal of Git Bash.

    Rust programs, uv among them, know those terminals by that name alone.
    """
    name = rf"\\.\pipe\msys-{uuid.uuid4().hex[:16]}-pty0-to-master"
    mode = _winapi.PIPE_ACCESS_INBOUND | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    handle = _winapi.CreateNamedPipe(
        name, mode, _winapi.PIPE_WAIT, 1, _BUFFER_BYTES, _BUFFER_BYTES, 0, _winapi.NULL
    )
    reader = msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    try:
        return reader, os.open(name, os.O_WRONLY | os.O_BINARY)
    except OSError:
        os.close(reader)
        raise

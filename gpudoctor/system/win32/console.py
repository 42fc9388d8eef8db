"""Reads back what a program has written to the console, which can then stay that program's own."""

import ctypes
import sys

assert sys.platform == "win32"

from gpudoctor.system.win32 import kernel32

_STANDARD_ERROR = -12
_MAX_ROWS = 400


class _ScreenBufferInfo(ctypes.Structure):
    _fields_ = (
        ("columns", ctypes.c_short),
        ("rows", ctypes.c_short),
        ("column", ctypes.c_short),
        ("row", ctypes.c_short),
        ("rest", ctypes.c_short * 7),
    )


def rows() -> list[str] | None:
    """Return the last rows up to the cursor, at their full width, or None if standard error is no console."""
    console = kernel32.GetStdHandle(_STANDARD_ERROR)
    screen = _ScreenBufferInfo()
    if not kernel32.GetConsoleScreenBufferInfo(console, ctypes.byref(screen)):
        return None
    first_row = max(0, screen.row - _MAX_ROWS)
    end_row = screen.row
    if screen.column > 0:  # the cursor's own row has text
        end_row += 1
    text = ctypes.create_unicode_buffer(screen.columns + 1)
    count = ctypes.c_uint32()
    found = []
    for row in range(first_row, end_row):
        # A COORD is passed as one number, with the row in its upper half.
        kernel32.ReadConsoleOutputCharacterW(console, text, screen.columns, row << 16, ctypes.byref(count))
        found.append(text.value[: count.value])
    return found

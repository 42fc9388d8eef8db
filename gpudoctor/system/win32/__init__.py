"""Calls into Windows itself, through ctypes. Nothing here reaches a GPU driver, and it imports on Windows alone."""

import ctypes
import sys

assert sys.platform == "win32"

# Private copies, since ctypes keeps a function's types on the library object.
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
ntdll = ctypes.WinDLL("ntdll")


class Handle(ctypes.c_void_p):
    """As a subclass it stays a pointer when it is returned, where an int would be cut to 32 bits next time."""


for _name in ("CreateJobObjectW", "OpenProcess", "GetStdHandle"):
    getattr(kernel32, _name).restype = Handle

"""What a child's exit status means: a signal's number, negated, on POSIX, and an NTSTATUS on Windows."""

import signal

_EXCEPTIONS = {
    0x40000015: "STATUS_FATAL_APP_EXIT",
    0x80000003: "STATUS_BREAKPOINT",
    0xC0000005: "STATUS_ACCESS_VIOLATION",
    0xC0000006: "STATUS_IN_PAGE_ERROR",
    0xC000001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC0000094: "STATUS_INTEGER_DIVIDE_BY_ZERO",
    0xC00000FD: "STATUS_STACK_OVERFLOW",
    0xC0000374: "STATUS_HEAP_CORRUPTION",
    0xC0000409: "STATUS_STACK_BUFFER_OVERRUN",  # also what abort() gives
    0xC06D007E: "a missing delay-loaded DLL",
    0xC06D007F: "a missing function of a delay-loaded DLL",
    0xE06D7363: "an uncaught C++ exception",
}
_NO_CRASH = {
    0xC000007B: "STATUS_INVALID_IMAGE_FORMAT",
    0xC0000135: "STATUS_DLL_NOT_FOUND",
    0xC0000139: "STATUS_ENTRYPOINT_NOT_FOUND",
    0xC000013A: "STATUS_CONTROL_C_EXIT",
    0xC0000142: "STATUS_DLL_INIT_FAILED",
}
"""The program could not be loaded, or was interrupted."""
_FAULTS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")


def name_of(code: int) -> str | None:
    """Return `SIGSEGV` or `STATUS_ACCESS_VIOLATION (0xC0000005)`; None for a status that the program chose."""
    if code < 0:
        try:
            return signal.Signals(-code).name
        except ValueError:
            return None
    name = _EXCEPTIONS.get(code) or _NO_CRASH.get(code)
    if name:
        return f"{name} (0x{code:08X})"
    is_ntstatus_error = code >> 28 == 0xC
    if is_ntstatus_error:
        return f"NTSTATUS 0x{code:08X}"
    return None


def is_fault(code: int) -> bool:
    """Return whether the program's own code crashed it, as opposed to a signal that was sent to it."""
    if code < 0:
        return name_of(code) in _FAULTS
    return name_of(code) is not None and code not in _NO_CRASH

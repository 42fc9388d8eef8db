"""Prints messages for the person who runs the script."""

from __future__ import annotations

import contextlib
import sys

_printed: set[str] = set()


def print_once(message: str) -> None:
    """Write a new message to standard error. This avoids `warnings`, which many training scripts silence."""
    if message in _printed or sys.stderr is None:
        return
    _printed.add(message)
    with contextlib.suppress(OSError, ValueError):  # The stream may be closed by the time of exit.
        sys.stderr.write(f"gpudoctor: {message}\n")

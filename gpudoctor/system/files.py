"""Forgiving reads of /sys, /proc and /etc, where a missing or forbidden file is ordinary."""

import contextlib
import os
from pathlib import Path

from gpudoctor.text import decode

_MAX_BYTES = 1 << 20
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def open_nonblocking(path: str, flags: int) -> int:
    """Open a file so that a named pipe in its place reads as empty instead of hanging. An `opener` for `open`."""
    return os.open(path, flags | _OPEN_FLAGS)


def read_bytes(path: str | Path) -> bytes:
    """Return a small file's content, or b"" if it cannot be read.

    It avoids Python's buffered files, which cost more than the read on a machine with many GPUs.
    """
    content = b""
    with contextlib.suppress(OSError, ValueError):
        descriptor = open_nonblocking(os.fspath(path), os.O_RDONLY)
        try:
            while len(content) < _MAX_BYTES and (chunk := os.read(descriptor, 1 << 16)):
                content += chunk
        finally:
            os.close(descriptor)
    return content


def _read_text(path: str | Path) -> str:
    return decode(read_bytes(path)).replace("\r\n", "\n")


def read(path: str | Path) -> str:
    """Return a small text file's content, stripped, or "" if it cannot be read."""
    return _read_text(path).strip()


def read_number(path: str | Path) -> int | None:
    """Return the non-negative integer that a file holds, or None."""
    text = read(path)
    if text.isascii() and text.isdigit():
        return int(text)
    return None


def read_pairs(path: Path, separator: str) -> dict[str, str]:
    """Return the keys and values of a file that has one pair on each line."""
    pairs = {}
    for line in read(path).splitlines():
        if separator in line:
            key, value = line.split(separator, 1)
            pairs[key.strip()] = value.strip()
    return pairs


def children(directory: Path) -> list[Path]:
    """Return a directory's entries, sorted, or [] if it cannot be listed."""
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Return a configuration file's lines, as an editor numbers them, without blank lines and comments."""
    lines = enumerate(map(str.strip, _read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def under(root: Path, path: str | Path) -> Path:
    """Return where a path of the machine is, when the machine's files lie under `root`."""
    return root / os.path.abspath(path).lstrip("/")


def replace_surrogates(text: str) -> str:
    """Replace the surrogates that stand for bytes that are not UTF-8, since JSON cannot hold them."""
    return os.fsencode(text).decode(errors="replace")

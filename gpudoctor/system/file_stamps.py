"""Remembers which files a decision depended on, so that a later run can tell whether it is still valid."""

import os
import stat
from pathlib import Path


def file_stamp(path: str | Path) -> str:
    """Return a string that changes when a file is written or replaced, or a directory's entries change."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class FileStamps:
    """The stamps of the files that have been consulted, by absolute path."""

    def __init__(self) -> None:
        self.signatures: dict[str, str] = {}

    def add(self, path: Path) -> None:
        """Record a file's stamp. Call it before reading, so that a change in between is noticed."""
        self.signatures.setdefault(os.path.abspath(path), file_stamp(path))

    def is_file(self, path: Path) -> bool:
        """Return whether a path is a file, and record it even if not: its arrival may change the decision."""
        self.add(path)
        try:
            return stat.S_ISREG(os.stat(path).st_mode)
        except (OSError, ValueError):
            return False

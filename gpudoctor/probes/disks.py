"""The free space where wheels are unpacked and kernels are compiled."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from gpudoctor.model.machine import Disk
from gpudoctor.system import files


def probe(root: Path, environment: Mapping[str, str], prefix: str | None) -> tuple[Disk, ...]:
    """Return the free space in the temporary directory and in the environment, where it is known."""
    directories: dict[Literal["temporary", "environment"], str | None] = {
        "temporary": _temporary_directory(root, environment),
        "environment": prefix or ".",
    }
    disks = []
    for role, directory in directories.items():
        if directory is None:
            continue
        try:
            usage = shutil.disk_usage(files.under(root, directory))
        except OSError:
            continue
        # Some network and virtual file systems claim to have no size at all.
        if usage.total:
            disks.append(Disk(role, files.replace_surrogates(directory), usage.free >> 20))
    return tuple(disks)


def _temporary_directory(root: Path, environment: Mapping[str, str]) -> str | None:
    """Return the directory that Python would choose. `tempfile` is not asked: it finds out by writing a file."""
    candidates = [
        environment.get("TMPDIR"),
        environment.get("TEMP"),
        environment.get("TMP"),
        "/tmp",
        "/var/tmp",
    ]
    for directory in candidates:
        if directory and os.access(files.under(root, directory), os.W_OK | os.X_OK):
            return directory
    return None

"""What Linux's table of mounts says about a path. Other systems have no such table, and the answers are no."""

import os
import re
from pathlib import Path

from gpudoctor.system import files

_MOUNT_TABLE = "/proc/self/mounts"
_OVERLAY_TYPES = ("overlay", "fuse.fuse-overlayfs", "fuse-overlayfs")


def is_on_overlay(path: Path) -> bool:
    """Return whether a path is on overlayfs, as the files of a container are."""
    real_path = Path(os.path.realpath(path))
    types: dict[Path, str] = {}
    for line in files.read(_MOUNT_TABLE).splitlines():
        fields = line.split(" ")
        if len(fields) > 2:
            types[Path(_unescape(fields[1]))] = fields[2]
    for directory in (real_path, *real_path.parents):
        if directory in types:
            return types[directory] in _OVERLAY_TYPES
    return False


def _unescape(field: str) -> str:
    r"""The table writes a space as `\040`."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)

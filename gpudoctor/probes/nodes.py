"""Whether this user may open the device files that the GPUs need."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from gpudoctor.model.machine import DeviceNode, Gpu

KFD = "/dev/kfd"
NVIDIA_CONTROL = "/dev/nvidiactl"
TEGRA_MEMORY = "/dev/nvmap"


def probe(root: Path, gpus: Iterable[Gpu]) -> tuple[DeviceNode, ...]:
    """Describe each device file that these GPUs need."""
    paths = []
    for gpu in gpus:
        if gpu.driver == "amdgpu":
            paths.append(KFD)
        elif gpu.driver == "nvidia":
            paths.append(NVIDIA_CONTROL)
        if gpu.render_node:
            paths.append(gpu.render_node)
        if gpu.vendor == "nvidia" and gpu.integrated and os.path.lexists(root / TEGRA_MEMORY.lstrip("/")):
            paths.append(TEGRA_MEMORY)
    return tuple(_node(root, path) for path in dict.fromkeys(paths))


def _node(root: Path, path: str) -> DeviceNode:
    if sys.platform == "win32":  # it has no device files, nor these modules
        return DeviceNode(path, "missing")
    import grp
    import pwd

    file = root / path.lstrip("/")
    try:
        gid = file.stat().st_gid
    except PermissionError:
        return DeviceNode(path, "denied")
    except OSError:
        return DeviceNode(path, "missing")
    group = None
    joined = False
    with contextlib.suppress(KeyError):  # in a container, the host's groups and users have no names
        entry = grp.getgrgid(gid)
        group = entry.gr_name
        joined = pwd.getpwuid(os.getuid()).pw_name in entry.gr_mem and gid not in os.getgroups()
    if os.access(file, os.R_OK | os.W_OK):
        return DeviceNode(path, "ok", group, gid, joined)
    return DeviceNode(path, "denied", group, gid, joined)

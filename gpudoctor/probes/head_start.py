"""Starts the slowest probes' processes before the rest of gpudoctor is imported.

The probes take the processes over later, and judge their answers as usual. This module must stay quick to import.
"""

import os
import sys

from gpudoctor.probes import children
from gpudoctor.system import spawn

SIGNS_OUTSIDE_PCI = {
    "nvidia": ("dev/dxg", "dev/nvidiactl", "dev/nvgpu", "dev/nvhost-ctrl", "proc/driver/nvidia/version"),
    "intel": ("dev/dxg",),
    "any": ("dev/dxg", "dev/dri", "dev/nvidiactl", "dev/nvgpu", "dev/mali0", "dev/kgsl-3d0"),
}
"""Signs of a GPU that the PCI bus may not show: under WSL, in sandboxes and on Arm boards."""

_SCRIPTS = {"nvidia": "ask_nvidia.py", "any": "ask_vulkan.py"}


def has_sign_of(vendor: str, root: str | os.PathLike[str]) -> bool:
    """Return whether a file shows a GPU of a vendor, or of "any" vendor."""
    return any(os.path.exists(os.path.join(root, sign)) for sign in SIGNS_OUTSIDE_PCI[vendor])


def start_drivers(root: str | os.PathLike[str] = "/") -> None:
    """On Linux, start the queries to NVML and Vulkan that are certain to be needed."""
    if sys.platform != "linux":
        return
    for vendor, script in _SCRIPTS.items():
        if has_sign_of(vendor, root):
            spawn.start_ahead([sys.executable, os.path.join(os.path.dirname(children.__file__), script)])

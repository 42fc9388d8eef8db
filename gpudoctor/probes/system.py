"""The operating system, whether it is a container or WSL, and the variables that bear on GPUs."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from gpudoctor.model.machine import System
from gpudoctor.probes import kernel
from gpudoctor.system import files

VARIABLES = (
    "*_VISIBLE_DEVICES", "AMDGCN_USE_BUFFER_OPS", "AMD_VULKAN_ICD", "CUDA_DEVICE_ORDER", "CUDA_HOME",
    "CUDA_LAUNCH_BLOCKING", "CUDA_PATH", "DRI_PRIME", "GPUDOCTOR_BRIDGE", "GPUDOCTOR_HOOK",
    "GPUDOCTOR_VULKAN_DEVICE", "GPU_DEVICE_ORDINAL", "HIP_PATH", "HSA_ENABLE_*", "HSA_OVERRIDE_GFX_VERSION*",
    "HSA_XNACK", "LD_LIBRARY_PATH", "LD_PRELOAD", "MESA_VK_DEVICE_SELECT", "MIOPEN_FIND_MODE",
    "NVIDIA_DRIVER_CAPABILITIES", "ONEAPI_DEVICE_SELECTOR", "PYTORCH_*_ALLOC_CONF", "PYTORCH_ALLOC_CONF",
    "PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MPS_*",
    "PYTORCH_ROCM_ARCH", "ROCM_HOME", "ROCM_PATH", "TORCHVULKAN_STRICT", "TORCH_BLAS_PREFER_HIPBLASLT",
    "TORCH_CUDA_ARCH_LIST", "TORCH_ROCM_AOTRITON_*", "VK_DRIVER_FILES", "VK_ICD_FILENAMES", "ZE_AFFINITY_MASK",
)  # fmt: skip
"""An allow-list: nothing else of the environment enters a Machine, and so a report."""

_ALLOWED = re.compile(f"(?:{'|'.join(VARIABLES).replace('*', '.*')})$")
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_WSL_INTEROP = "proc/sys/fs/binfmt_misc/WSLInterop"
"""It shows WSL under a kernel of the user's own, whose name may be anything."""
_CONTAINER_MARKERS = {
    "run/.containerenv": "podman",
    ".dockerenv": "docker",
    ".singularity.d": "apptainer",
    "var/run/secrets/kubernetes.io": "kubernetes",
}


def relevant(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are on the allow-list, sorted by name."""
    return {
        name: files.replace_surrogates(environment[name])
        for name in sorted(environment)
        if _ALLOWED.match(name)
    }


def probe(root: Path) -> System:
    """Describe a Linux system."""
    os_release = files.read_pairs(root / "etc/os-release", "=")
    os_release = {key: value.strip("\"'") for key, value in os_release.items()}
    kernel_release = files.read(root / "proc/sys/kernel/osrelease") or platform.release()
    is_wsl = "microsoft" in kernel_release.lower() or os.path.exists(root / _WSL_INTEROP)
    glibc = _glibc_version()
    return System(
        os="wsl" if is_wsl else "linux",
        cpu=platform.machine(),
        title=os_release.get("PRETTY_NAME"),
        families=(*os_release.get("ID", "").split(), *os_release.get("ID_LIKE", "").split()),
        kernel=kernel_release,
        glibc=glibc,
        musl=glibc is None and any(root.glob("lib/ld-musl-*")),
        l4t=_tegra_release(root),
        container=container(root),
        secure_boot=_secure_boot(root),
        blacklisted=kernel.blacklisted(root),
        release=os_release.get("VERSION_ID"),
    )


def _glibc_version() -> str | None:
    if sys.platform == "linux":
        with contextlib.suppress(ValueError, OSError):
            name_and_version = os.confstr("CS_GNU_LIBC_VERSION") or ""
            return name_and_version.partition(" ")[2] or None
    return None


def _tegra_release(root: Path) -> str | None:
    match = re.search(r"R(\d+).*?REVISION: ([\d.]+)", files.read(root / "etc/nv_tegra_release"))
    if match is None:
        return None
    return f"{match[1]}.{match[2]}"


def _secure_boot(root: Path) -> bool | None:
    """Read the EFI variable, which has four bytes of attributes and then one for its value."""
    content = files.read_bytes(root / _SECURE_BOOT)
    if len(content) < 5:
        return None
    return content[4] == 1


def container(root: Path) -> str | None:
    """Return the kind of container that this is, or None."""
    for marker, kind in _CONTAINER_MARKERS.items():
        if os.path.exists(root / marker):
            return kind
    # `docker build` makes no .dockerenv, but mounts /etc/resolv.conf from BuildKit's own directory.
    if re.search(r"buildkit\S*/resolv\.conf /etc/resolv\.conf ", files.read(root / "proc/self/mountinfo")):
        return "docker"
    declared = files.read(root / "run/systemd/container")
    if declared in ("", "wsl"):
        return None
    return declared

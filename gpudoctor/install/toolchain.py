"""Finds out whether this machine can compile an extension of torch, and with which variables."""

import os
import re
import shutil
import sys
from pathlib import Path

from gpudoctor.model.machine import Python
from gpudoctor.model.versions import numbers
from gpudoctor.plan.addons import AddonHost
from gpudoctor.system import process

_TIMEOUT_S = 30
_FIND_HEADER = "import os, sysconfig; os.stat(os.path.join(sysconfig.get_path('include'), 'Python.h'))"
_BYTES_PER_JOB = 8 << 30
"""What one of flash-attn's compiler processes can take. With a job for each core, the machine runs out of memory."""


def missing_tool(host: AddonHost, python: Python) -> str | None:
    """Return what this machine lacks to compile against a build of torch, or None."""
    compiler = "cl" if sys.platform == "win32" else os.environ.get("CXX", "").partition(" ")[0] or "c++"
    if not shutil.which(compiler):
        return f"a C++ compiler ({compiler})"
    if python.executable and process.run([python.executable, "-Ic", _FIND_HEADER], timeout=_TIMEOUT_S).code:
        return "Python.h, from the development package of this Python"
    if host.backend == "cuda":
        return _missing_cuda(host)
    if host.backend == "rocm" and not _find_tool("hipcc", ("ROCM_HOME", "ROCM_PATH"), "/opt/rocm"):
        return f"hipcc, from ROCm {host.runtime}"
    return None


def _missing_cuda(host: AddonHost) -> str | None:
    """torch refuses to build an extension with a toolkit of another major version."""
    major = numbers(host.runtime or "")[:1]
    wanted = f"nvcc, from NVIDIA's CUDA Toolkit {host.runtime}"
    nvcc = _find_tool("nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda")
    if nvcc is None:
        return wanted
    release = re.search(r"release (\d+\.\d+)", process.run([nvcc, "--version"], timeout=_TIMEOUT_S).output)
    if release is None:
        return f"{wanted} ({nvcc} does not run)"
    if numbers(release[1])[:1] != major:
        return f"{wanted} ({nvcc} is from {release[1]})"
    return None


def _find_tool(name: str, variables: tuple[str, ...], default_home: str) -> str | None:
    """Look where torch.utils.cpp_extension does: in the variables' directory, on the PATH, then in the default."""
    for variable in variables:
        if os.environ.get(variable):
            return shutil.which(name, path=Path(os.environ[variable]) / "bin")
    return shutil.which(name) or shutil.which(name, path=Path(default_home) / "bin")


def compile_variables(host: AddonHost, scripts: Path) -> dict[str, str]:
    """Return the variables that limit a compile to this machine's cards and memory. The user's own values win."""
    defaults = {"MAX_JOBS": str(_parallel_jobs())}
    if host.backend == "cuda":
        capabilities = [arch.removeprefix("sm_") for arch in host.archs]
        defaults["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{each[:-1]}.{each[-1]}" for each in capabilities)
        defaults["FORCE_CUDA"] = "1"  # or PyG's extensions would silently be built for the CPU alone
    if host.backend == "rocm":
        defaults["PYTORCH_ROCM_ARCH"] = ";".join(host.archs)
        defaults["GPU_ARCHS"] = ";".join(host.archs)
    variables = {name: value for name, value in defaults.items() if value and name not in os.environ}
    variables["PATH"] = f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}"  # for ninja
    return variables


def _parallel_jobs() -> int:
    if sys.platform == "win32":
        return 2
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(os.cpu_count() or 1, memory // _BYTES_PER_JOB))

"""Reads what is installed in an environment, torch's build included, without importing any of it."""

import mmap
import re
from collections.abc import Iterable
from pathlib import Path

from gpudoctor.environment import metadata, torch_targets
from gpudoctor.model.machine import Backend, InstalledTorch
from gpudoctor.model.versions import series
from gpudoctor.system import files

_BUILT_FOR_TORCH = ("torchvision", "torchaudio", "xformers", "torch-directml")


def versions(found: dict[str, Path]) -> dict[str, str]:
    """Return each distribution's version. Those of torch and its companions include the build's suffix."""
    by_name = {}
    for name, info in sorted(found.items()):
        if name.startswith("torch"):
            by_name[name] = metadata.build_version(name, info)
        else:
            by_name[name] = metadata.version_of(info)
    return by_name


def torch_pins(found: dict[str, Path]) -> dict[str, str]:
    """Return the version of torch that each installed companion requires."""
    pins = {}
    for name in _BUILT_FOR_TORCH:
        if name not in found:
            continue
        for required, specifier, marker in metadata.pins(found[name]):
            if required == "torch" and specifier and not marker:
                pins[name] = specifier
    return pins


def torch(found: dict[str, Path], bridged: bool = False) -> InstalledTorch | None:
    """Describe the installed torch build, or return None if there is none."""
    if "torch" not in found:
        return None
    package = found["torch"].parent / "torch"
    facts = metadata.read_version_file(package)
    version = metadata.build_version("torch", found["torch"])
    suffix = version.partition("+")[2]
    if bridged and "torchvulkan" in found:
        return InstalledTorch(version, "vulkan")
    if suffix.startswith("rocm"):
        return InstalledTorch(version, "rocm", series(suffix), _rocm_targets(package, found))
    if "hip" in facts:
        # `hip` stopped being the ROCm version with ROCm 10.
        runtime = facts.get("rocm", facts["hip"])
        return InstalledTorch(version, "rocm", series(runtime), _rocm_targets(package, found))
    if "cuda" in facts or re.fullmatch(r"cu\d+", suffix):
        runtime = facts.get("cuda") or f"{suffix[2:-1]}.{suffix[-1]}"
        return InstalledTorch(version, "cuda", runtime, _cuda_targets(package.parent))
    if "xpu" in facts or suffix == "xpu":
        return InstalledTorch(version, "xpu")
    return InstalledTorch(version, _backend_of_plain_build(package, found))


def _backend_of_plain_build(package: Path, found: dict[str, Path]) -> Backend:
    if "torch-directml" in found:
        return "directml"
    if "torchvulkan" in found:
        return "vulkan"
    if (package / "lib/libtorch_cpu.dylib").exists():
        return "mps"
    return "cpu"


def _cuda_targets(site_packages: Path) -> tuple[str, ...] | None:
    for library in torch_targets.TORCH_LIBRARIES:
        try:
            with (
                open(site_packages / library, "rb", opener=files.open_nonblocking) as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return torch_targets.find_targets(content)
        except (OSError, ValueError):
            continue
    return None


def _rocm_targets(package: Path, found: dict[str, Path]) -> tuple[str, ...] | None:
    rocblas_files = files.children(package / "lib/rocblas/library")
    bundled = torch_targets.rocblas_targets(path.name for path in rocblas_files)
    if bundled:
        return bundled
    libraries = _device_packages(found, "rocm-sdk-device-")
    kernels = _device_packages(found, "amd-torch-device-")
    # AMD's wheels need both packages of a target; pytorch.org's hold torch's own kernels.
    requires_kernels = any(
        name.startswith("amd-torch-device-") for name, _, _ in metadata.pins(found["torch"])
    )
    if requires_kernels or kernels:
        return tuple(sorted(libraries & kernels))
    return tuple(sorted(libraries)) or None


def _device_packages(names: Iterable[str], prefix: str) -> set[str]:
    """Return the targets of the packages that are named `prefix` plus a target."""
    return {name.removeprefix(prefix) for name in names if name.startswith(f"{prefix}gfx")}

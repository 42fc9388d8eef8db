"""What a wheel says about itself: its build, its architectures, and what it requires."""

import re
import zipfile

from packaging.requirements import Requirement

from gpudoctor.environment.metadata import parse_requirements, parse_version_file
from gpudoctor.environment.torch_targets import TORCH_LIBRARIES, read_targets, rocblas_targets
from gpudoctor.model.record import Record
from gpudoctor.text import decode

_TENSORFLOW_INFO = "tensorflow/python/platform/build_info.py"
_ONNXRUNTIME_INFO = "onnxruntime/capi/build_and_package_info.py"
_MAX_TEXT_BYTES = 1 << 20
_MAX_LIBRARY_BYTES = 1 << 29


class Contents(Record):
    """The build that a wheel holds."""

    suffix: str | None = None
    """The `+suffix` in torch's version.py, which PyPI's file names drop."""
    backend: str | None = None
    """None if the wheel does not tell."""
    runtime: str | None = None
    targets: tuple[str, ...] | None = None

    @property
    def plain_targets(self) -> list[str]:
        """The targets without feature suffixes, each once."""
        return list(dict.fromkeys(map(plain_target, self.targets or ())))


def read_contents(wheel: zipfile.ZipFile) -> Contents:
    """Read the build from a wheel of torch, TensorFlow or ONNX Runtime. Any other gives an empty result."""
    names = set(wheel.namelist())
    if "torch/version.py" in names:
        return _torch_contents(wheel, names)
    if _TENSORFLOW_INFO in names:
        return _tensorflow_contents(_read_text(wheel, _TENSORFLOW_INFO))
    if _ONNXRUNTIME_INFO in names:
        match = re.search(r"cuda_version = '([\d.]+)", _read_text(wheel, _ONNXRUNTIME_INFO))
        if match:
            return Contents(backend="cuda", runtime=match[1])
    return Contents()


def plain_target(target: str) -> str:
    """Return a target without its feature suffix: `sm_90a` is for the same cards as `sm_90`."""
    return re.sub(r"^(sm_\d+)[af]$", r"\1", target)


def read_requirements(wheel: zipfile.ZipFile) -> list[Requirement]:
    """Return the requirements in a wheel's metadata."""
    return parse_requirements(read_metadata(wheel))


def read_device_extras(wheel: zipfile.ZipFile) -> tuple[str, ...]:
    """Return the architectures for which one of AMD's wheels has a `device-ARCH` extra."""
    return tuple(re.findall(r"^Provides-Extra: device-(gfx\w+)\s*$", read_metadata(wheel), re.MULTILINE))


def read_metadata(wheel: zipfile.ZipFile, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """Return the text of a wheel's METADATA file, or "" if it has none."""
    for name in wheel.namelist():
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
            return _read_text(wheel, name, max_bytes)
    return ""


def _read_text(wheel: zipfile.ZipFile, name: str, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    with wheel.open(name) as file:
        return decode(file.read(max_bytes))


def _torch_contents(wheel: zipfile.ZipFile, names: set[str]) -> Contents:
    facts = parse_version_file(_read_text(wheel, "torch/version.py"))
    suffix = facts.get("__version__", "").partition("+")[2]
    if "cuda" in facts:
        return Contents(suffix, "cuda", facts["cuda"], _compiled_targets(wheel, names))
    if "hip" in facts:
        return Contents(suffix, "rocm", None, _rocm_targets(wheel, names))
    if "xpu" in facts or suffix == "xpu":
        return Contents(suffix, "xpu")
    return Contents(suffix, "cpu")


def _rocm_targets(wheel: zipfile.ZipFile, names: set[str]) -> tuple[str, ...] | None:
    """Return the targets that work. Where rocBLAS is bundled, it must have data for a target too."""
    compiled = _compiled_targets(wheel, names)
    with_data = rocblas_targets(name for name in names if name.startswith("torch/lib/rocblas/library/"))
    if compiled and with_data:
        return tuple(target for target in compiled if target in with_data)
    return compiled


def _tensorflow_contents(info: str) -> Contents:
    if "'is_cuda_build', True" in info:
        match = re.search(r"'cuda_version', '(\d+\.[\d.]+)'", info)
        runtime = match[1] if match else None
        targets = tuple(re.findall(r"(?:sm|compute)_\d+", info))
        return Contents(None, "cuda", runtime, targets or None)
    if "'is_rocm_build', True" in info:
        return Contents(backend="rocm")
    return Contents(backend="cpu")


def _compiled_targets(wheel: zipfile.ZipFile, names: set[str]) -> tuple[str, ...] | None:
    """Return the targets that torch's library lists, or None."""
    library = next((name for name in TORCH_LIBRARIES if name in names), None)
    if library is None or wheel.getinfo(library).file_size > _MAX_LIBRARY_BYTES:
        return None
    with wheel.open(library) as file:
        return read_targets(file)

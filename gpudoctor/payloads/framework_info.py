"""Asks a framework about its build and its devices, for a report.

Each fact is sent as soon as it is known, so that a crash loses only the later ones.
"""

from __future__ import annotations

import faulthandler
import importlib
import os
import platform
import re
import sys
import time
import traceback
from typing import Any, Callable

from .channel import describe_error, report_errors, send

_NOT_APPLICABLE = "N/A"
_TORCH_CONFIG_PATTERNS = {
    "HIP runtime version": r"HIP Runtime (\S+)",
    "MIOpen runtime version": r"MIOpen (\S+)",
    "CPU capability": r"CPU capability usage: (.+)",
}


class _ImportHeartbeat:
    """An import finder that finds nothing, but tells gpudoctor that a slow import is still making progress."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last_sent = float("-inf")

    def find_spec(self, *_: object, **__: object) -> None:
        if time.monotonic() - self._last_sent > self._timeout / 20:
            self.send()

    def send(self, **message: object) -> None:
        """Send a message. If no other follows, Python prints where it is stuck just before the timeout."""
        self._last_sent = time.monotonic()
        faulthandler.dump_traceback_later(self._timeout * 0.8)
        send(**message)


def main(job: dict[str, Any]) -> None:
    """Send the facts about the job's `module`, or about Python itself if that is None."""
    with report_errors():
        if job["module"] is None:
            _send_python_facts()
        else:
            _send_framework_facts(job["module"], job["timeout"])
        send(outcome="passed", stage="leaving Python")


def _send_fact(label: str, read: Callable[..., object], *arguments: object) -> None:
    """Send the result of `read(*arguments)`, or the error that it raises.

    Send nothing if the result is None, or if this release of the framework lacks what `read` uses.
    For that reason, every attribute of the framework must be looked up inside `read`.
    """
    try:
        value = read(*arguments)
    except (AttributeError, ImportError):
        return
    except Exception as error:
        traceback.print_exc()
        value = describe_error(error)
    if value is not None:
        send(label=label, value=str(value))


def _send_python_facts() -> None:
    version = " ".join(sys.version.split())
    bits = sys.maxsize.bit_length() + 1
    send(label="Python version", value=f"{version} ({bits}-bit runtime)")
    _send_fact("Python platform", platform.platform)


def _send_framework_facts(name: str, timeout: float) -> None:
    """Import a framework, and send the facts about its build and then those about its devices."""
    heartbeat = _ImportHeartbeat(timeout)
    sys.meta_path.insert(0, heartbeat)
    heartbeat.send(stage=f"import {name}")
    module = importlib.import_module(name)
    if name == "torch":
        _send_torch_build(module)
    else:
        _send_fact("Version", lambda: module.__version__)

    heartbeat.send(stage="listing its devices")
    if name in _DEVICE_REPORTERS:
        _DEVICE_REPORTERS[name](module)


def _send_torch_build(torch: Any) -> None:
    """Send the facts that torch knows without opening a device."""
    _send_fact("PyTorch version", lambda: torch.__version__)
    _send_fact("Git revision", lambda: torch.version.git_version)
    _send_fact("Is debug build", lambda: torch.version.debug)
    for toolkit, attribute in (("CUDA", "cuda"), ("ROCM", "hip"), ("XPU", "xpu")):
        version = getattr(torch.version, attribute, None) or _NOT_APPLICABLE
        send(label=f"{toolkit} used to build PyTorch", value=str(version))
    _send_fact("Is XNNPACK available", lambda: importlib.import_module("torch.backends.xnnpack").enabled)
    _send_fact("Is MKL available", _is_torch_backend_available, torch, "mkl")


def _send_torch_devices(torch: Any) -> None:
    """Send torch's devices, and the versions of the libraries that drive them."""
    for name, attribute in (("CUDA", "cuda"), ("XPU", "xpu")):
        device_module = getattr(torch, attribute, None)
        _send_fact(f"Is {name} available", lambda module: module.is_available(), device_module)
        _send_fact(f"{name} devices", _list_torch_devices, device_module)
    _send_fact("Is MPS available", _is_torch_backend_available, torch, "mps")
    _send_fact("Architectures in the build", lambda: " ".join(torch.cuda.get_arch_list()) or None)
    _send_fact("cuDNN version in torch", _read_cudnn_version, torch)
    _send_fact("NCCL version", _read_nccl_version, torch)
    for label, pattern in _TORCH_CONFIG_PATTERNS.items():
        _send_fact(label, _search_torch_config, torch, pattern)


def _is_torch_backend_available(torch: Any, name: str) -> Any:
    return getattr(torch.backends, name).is_available()


def _is_rocm_build(torch: Any) -> bool:
    return bool(getattr(torch.version, "hip", None))


def _read_cudnn_version(torch: Any) -> Any:
    if _is_rocm_build(torch):
        return None
    return torch.backends.cudnn.version()


def _read_nccl_version(torch: Any) -> Any:
    if _is_rocm_build(torch) or torch.version.cuda:
        return torch.cuda.nccl.version()
    return None


def _search_torch_config(torch: Any, pattern: str) -> str:
    match = re.search(pattern, torch.__config__.show())
    if match is None:
        return _NOT_APPLICABLE
    return match[1]


def _list_torch_devices(device_module: Any) -> str | None:
    """Return a line for each device of `torch.cuda` or `torch.xpu`, or None if there is no device."""
    if not device_module.is_available():
        return None
    lines = []
    for index in range(device_module.device_count()):
        lines.append(_describe_torch_device(device_module.get_device_properties(index)))
    return "\n".join(lines) or None


def _describe_torch_device(properties: Any) -> str:
    """Describe a device by a few chosen properties. The full set includes a UUID, which must stay private."""
    details = []
    amd_target = getattr(properties, "gcnArchName", "")
    if amd_target.startswith("gfx"):
        details.append(amd_target)
    elif hasattr(properties, "major"):
        details.append(f"sm_{properties.major}{properties.minor}")
    if getattr(properties, "driver_version", ""):
        details.append(str(properties.driver_version))
    if getattr(properties, "total_memory", 0):
        details.append(f"{properties.total_memory / 2**30:.0f} GiB")
    return f"{properties.name} ({', '.join(details)})"


def _send_tensorflow_devices(tf: Any) -> None:
    for key in ("cuda_version", "cudnn_version", "is_rocm_build"):
        _send_fact(key, _read_tensorflow_build_info, tf, key)
    _send_fact("GPUs", lambda: len(tf.config.list_physical_devices("GPU")))


def _read_tensorflow_build_info(tf: Any, key: str) -> Any:
    return tf.sysconfig.get_build_info().get(key)


def _send_jax_devices(jax: Any) -> None:
    # By default JAX takes most of the card's memory, and another program may be using the card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _send_fact("Devices", _list_jax_devices, jax)


def _list_jax_devices(jax: Any) -> str:
    return "\n".join(f"{device.device_kind} ({device.platform})" for device in jax.devices())


def _send_onnxruntime_devices(ort: Any) -> None:
    _send_fact("Providers", lambda: " ".join(ort.get_available_providers()))


def _send_llama_cpp_devices(llama: Any) -> None:
    _send_fact("GPU offload", lambda module: module.llama_supports_gpu_offload(), llama)


_DEVICE_REPORTERS = {
    "torch": _send_torch_devices,
    "tensorflow": _send_tensorflow_devices,
    "jax": _send_jax_devices,
    "onnxruntime": _send_onnxruntime_devices,
    "llama_cpp": _send_llama_cpp_devices,
}

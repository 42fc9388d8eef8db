"""Makes `torch.save` write checkpoints that load both with and without the bridge.

A checkpoint labels each storage with its device. "vulkan:0" would not open without torchvulkan, "cuda:0"
would not open without a GPU, and "cpu" would not come back to the card. torch also accepts labels as
bytes, a legacy of Python 2, so the bridge writes b"cpu": any torch reads that as the CPU, while the
bridge can tell it from the text "cpu" and reads it as the GPU.
"""

from __future__ import annotations

from typing import Any

import torch

from . import devices
from .patching import Function, wrap

_GPU_LABEL = b"cpu"
# Lower goes first; torch's own handlers start at 10, and no two may be equal.
_PRIORITY = 7


def _label_storage(storage: Any) -> bytes | None:
    if storage.device.type == devices.BACKEND:
        return _GPU_LABEL
    return None


def _read_label(original: Function, label: Any) -> Any:
    was_on_gpu = isinstance(label, bytes) and label == _GPU_LABEL
    if was_on_gpu and devices.count():
        return f"cuda:{devices.current()}"
    return original(label)


def _restore_storage(storage: Any, location: str) -> Any:
    if location.startswith("cuda") and devices.count():
        return storage.to(device=torch.device(location))
    return None


def _load_script(original: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    return original(f, devices.to_vulkan(map_location), *args, **kwargs)


def install() -> None:
    """Patch how checkpoints and TorchScript files record and restore a device."""
    torch.serialization.register_package(_PRIORITY, _label_storage, _restore_storage)
    wrap(torch.serialization, "_maybe_decode_ascii", _read_label)
    wrap(torch.jit, "load", _load_script)

"""Makes `torch.accelerator` agree with `torch.cuda`. memory.py and streams.py patch the rest of it."""

from __future__ import annotations

from typing import Any

import torch

from . import devices, runtime
from .patching import Function, alias, replace, wrap


def current_accelerator(check_available: bool = False) -> Any:
    if check_available and not runtime.is_available():
        return None
    return torch.device("cuda")


def _get_device_module(original: Function, device: Any = None) -> Any:
    if device is None:
        device = "cuda" if runtime.is_available() else "cpu"
    return original(device)


def install() -> None:
    """Patch the functions of `torch.accelerator` that select a device or wait for it."""
    replace(
        [torch.accelerator],
        {
            "current_accelerator": current_accelerator,
            "current_device_index": alias(runtime.current_device),
            "current_device_idx": alias(runtime.current_device),
            "set_device_index": alias(devices.set_current),
            "set_device_idx": alias(devices.set_current),
            "device_index": torch.cuda.device,
            "synchronize": alias(runtime.synchronize),
        },
    )
    wrap(torch, "get_device_module", _get_device_module)

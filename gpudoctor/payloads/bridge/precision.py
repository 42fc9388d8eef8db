"""Redirects autocast from CUDA to Vulkan. torch keeps a separate autocast state for each device type."""

from __future__ import annotations

from typing import Any

import torch
import torchvulkan

from . import devices, half_precision
from .patching import Function, wrap, wrap_builtin


def _list_autocast_dtypes() -> list[Any]:
    return list(half_precision.DTYPES)


def _init_autocast(original: Function, context: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
    # Without a device, torch's own handling of "cuda" applies: a warning, and no autocast.
    if device_type == "cuda" and devices.count():
        device_type = devices.BACKEND
    # `install` cannot do this, because torchvulkan may be half-imported then.
    torchvulkan.get_amp_supported_dtype = _list_autocast_dtypes
    original(context, device_type, *args, **kwargs)


def _translate_device_type(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Call a function that takes a device type first. Its older form omits the type, and means CUDA."""
    if args and isinstance(args[0], str):
        device_type = args[0]
        args = args[1:]
    else:
        device_type = kwargs.pop("device_type", "cuda")
    if device_type == "cuda":
        device_type = devices.BACKEND
    return original(device_type, *args, **kwargs)


def _get_gpu_dtype(original: Function) -> Any:
    return torch.get_autocast_dtype("cuda")


def _set_gpu_dtype(original: Function, dtype: Any) -> None:
    torch.set_autocast_dtype("cuda", dtype)


def install() -> None:
    """Patch `torch.autocast`, and the functions that read and set its state."""
    wrap(torch.autocast, "__init__", _init_autocast)
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        wrap_builtin(torch, name, _translate_device_type)
    wrap_builtin(torch, "get_autocast_gpu_dtype", _get_gpu_dtype)
    wrap_builtin(torch, "set_autocast_gpu_dtype", _set_gpu_dtype)

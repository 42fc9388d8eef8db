"""Translates the `device=` argument of the functions that create tensors."""

from __future__ import annotations

from types import BuiltinFunctionType
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from . import devices, formats
from .patching import Function, wrap, wrap_builtin

# These functions take `device=` but ignore the default device, and so are absent from torch's own list.
_OTHER_FUNCTIONS = (
    "empty_like",
    "from_file",
    "full_like",
    "normal",
    "ones_like",
    "rand_like",
    "randint_like",
    "randn_like",
    "zeros_like",
)
_METHODS = ("new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")


def _translate_device(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = devices.to_vulkan(kwargs["device"])
    formats.expect_result(args, kwargs)
    return original(*args, **kwargs)


def _translate_default_device(
    original: Function, mode: Any, func: Function, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Translate the default device, which torch fills in after `_translate_device` has run."""
    kwargs = kwargs or {}
    if func in _device_constructors() and kwargs.get("device") is None:
        kwargs = {**kwargs, "device": devices.to_vulkan(mode.device)}
        formats.expect_result(args, kwargs)
    return original(mode, func, types, args, kwargs)


def install() -> None:
    """Wrap every function, method and operator that takes `device=`."""
    constructors = _device_constructors()
    for module in (torch, torch.fft):
        for name, value in list(vars(module).items()):
            if not isinstance(value, BuiltinFunctionType):
                continue
            if value in constructors or name in _OTHER_FUNCTIONS:
                wrap_builtin(module, name, _translate_device)
    for name in _METHODS:
        wrap(torch.Tensor, name, _translate_device)
    wrap(torch._ops.OpOverload, "__call__", _translate_device)
    wrap(torch._ops.OpOverloadPacket, "__call__", _translate_device)
    wrap(DeviceContext, "__torch_function__", _translate_default_device)

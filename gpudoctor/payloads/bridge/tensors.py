"""Moves tensors and storages to the GPU, and makes them report a CUDA device."""

from __future__ import annotations

from typing import Any

import torch

from . import devices
from .patching import Function, patch_on_import, wrap, wrap_builtin


def _device(tensor: Any) -> Any:
    return devices.to_cuda(devices.real_device(tensor))


def _is_cuda(tensor: Any) -> bool:
    return bool(tensor.device.type == "cuda")


def _get_device(original: Function, tensor: Any) -> Any:
    if tensor.is_cuda:
        return tensor.device.index
    return original(tensor)


def _to(original: Function, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (devices.to_vulkan(args[0]), *args[1:])
    if "device" in kwargs:
        kwargs["device"] = devices.to_vulkan(kwargs["device"])
    return original(tensor, *args, **kwargs)


def _cuda(
    tensor: Any, device: Any = None, non_blocking: bool = False, memory_format: Any = torch.preserve_format
) -> Any:
    target = torch.device(devices.BACKEND, devices.vulkan_index(device))
    return tensor.to(target, non_blocking=non_blocking, memory_format=memory_format)


def _storage_cuda(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    target = torch.device("cuda", devices.cuda_index(device))
    return storage.to(device=target, non_blocking=non_blocking)


def _storage_to(original: Function, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    """Implement `UntypedStorage.to`, with a copy of our own for a Vulkan target."""
    target = torch.device(devices.to_vulkan(device))
    if target.type != devices.BACKEND:
        return original(storage, device=target, non_blocking=non_blocking)
    if storage.device == target:
        return storage
    return torch.UntypedStorage(storage.nbytes(), device=target).copy_(storage)


def _new_fake_tensor(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Create a FakeTensor on the Vulkan device.

    torch.export copies `Tensor.device` to fake tensors, and autograd aborts on one that claims to be on CUDA.
    """
    arguments = list(args)
    for position, value in enumerate(args):
        if isinstance(value, torch.device):
            arguments[position] = devices.to_vulkan(value)
    for name, value in kwargs.items():
        if name.endswith("device"):
            kwargs[name] = devices.to_vulkan(value)
    return original(*arguments, **kwargs)


def _patch_fake_tensor(module: Any) -> None:
    wrap(module.FakeTensor, "__new__", _new_fake_tensor)


def install() -> None:
    """Patch the methods and properties of tensors and storages that involve a device."""
    torch.Tensor.device = property(_device)
    torch.Tensor.is_cuda = property(_is_cuda)
    torch.Tensor.cuda = _cuda
    wrap(torch.Tensor, "to", _to)
    # Lazy modules' parameters allow only the methods on this list, which holds the originals.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods += [torch.Tensor.to, torch.Tensor.cuda]
    wrap(torch.Tensor, "get_device", _get_device)
    wrap_builtin(torch, "get_device", _get_device)
    torch.UntypedStorage.cuda = _storage_cuda
    wrap(torch.UntypedStorage, "to", _storage_to)
    patch_on_import("torch._subclasses.fake_tensor", _patch_fake_tensor)

"""Provides `torch.cuda.FloatTensor` and the like, which older training code uses to place tensors."""

from __future__ import annotations

from typing import Any

import torch

from .patching import Function, wrap

_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _CudaTensorType(type):
    """The metaclass of those types. Calling a type creates a tensor on the GPU."""

    dtype: Any
    cpu_type: Any
    is_cuda = True
    is_sparse = False
    layout = torch.strided

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        if len(args) == 1 and isinstance(args[0], torch.Tensor):
            return args[0].to(cls.dtype).cuda(device)
        return cls.cpu_type(*args).cuda(device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Tensor) and instance.is_cuda and instance.dtype == cls.dtype


_types: dict[str, _CudaTensorType] = {}


def _find_cuda_type(value: Any) -> _CudaTensorType | None:
    """Return the CUDA tensor type that a value is or names, or None."""
    if isinstance(value, str):
        return _types.get(value)
    if isinstance(value, _CudaTensorType):
        return value
    return None


def _tensor_type(
    original: Function, tensor: Any, dtype: Any = None, non_blocking: bool = False, **kwargs: Any
) -> Any:
    """Implement `Tensor.type`: return the name of the tensor's type, or convert the tensor to `dtype`."""
    if dtype is None:
        name = original(tensor)
        if tensor.is_cuda:
            return name.replace(".vulkan.", ".cuda.")
        return name
    cuda_type = _find_cuda_type(dtype)
    if cuda_type is None:
        return original(tensor, dtype, non_blocking, **kwargs)
    device = tensor.device if tensor.is_cuda else "cuda"
    return tensor.to(device, cuda_type.dtype, non_blocking, **kwargs)


class _DefaultTypeSetter:
    """Implements `torch.set_default_tensor_type`. A CUDA type becomes a default dtype and a default device."""

    def __init__(self) -> None:
        self._default_is_cuda = False

    def __call__(self, original: Function, tensor_type: Any) -> None:
        cuda_type = _find_cuda_type(tensor_type)
        if cuda_type is not None:
            original(cuda_type.cpu_type)
            torch.set_default_device("cuda")
        else:
            original(tensor_type)
            if self._default_is_cuda:
                torch.set_default_device(None)
        self._default_is_cuda = cuda_type is not None


def install() -> None:
    """Create the types, and patch the functions that accept them."""
    for prefix in _NAMES:
        name = f"{prefix}Tensor"
        cpu_type = getattr(torch, name)
        attributes = {"dtype": cpu_type.dtype, "cpu_type": cpu_type, "__module__": "torch.cuda"}
        cuda_type = _CudaTensorType(name, (), attributes)
        _types[f"torch.cuda.{name}"] = cuda_type
        setattr(torch.cuda, name, cuda_type)
    wrap(torch.Tensor, "type", _tensor_type)
    wrap(torch, "set_default_tensor_type", _DefaultTypeSetter())

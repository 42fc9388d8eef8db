"""Corrects the torchvulkan kernels that give a wrong result for some arguments, or crash on them.

tests/bridge/operator_sweep.py finds such kernels. validation.py has those that accept invalid arguments.
"""

from __future__ import annotations

from typing import Any

import torch

from .kernels import find_kernels
from .patching import Function
from .substitutes import copy_result

# torchvulkan's shaders handle no more dimensions than this.
_MAX_DIMENSIONS = 64


def _add(run: Function, first: Any, second: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Promote a mask before adding to it. The kernel takes `mask + 1` for a logical or."""
    if isinstance(first, torch.Tensor):
        if first.dtype == torch.bool:
            first = first.to(torch.result_type(first, second))
    elif isinstance(first, bool):
        first = torch.tensor(first, dtype=torch.result_type(first, second), device="cpu")
    return run(first, second, *args, **kwargs)


def _clamp(run: Function, tensor: Any, /, *bounds: Any, **kwargs: Any) -> Any:
    """Promote integers that are clamped by a fraction. The kernel rounds the result back."""
    for bound in bounds:
        if isinstance(bound, (int, float)) and not tensor.is_floating_point():
            tensor = tensor.to(torch.result_type(tensor, bound))
    return run(tensor, *bounds, **kwargs)


def _hardtanh(run: Function, tensor: Any, /, *bounds: Any, **kwargs: Any) -> Any:
    """Drop the fraction of an integer tensor's bounds. The kernel calls `clamp`, which would promote the tensor."""
    if not tensor.is_floating_point():
        bounds = tuple(map(int, bounds))
    return run(tensor, *bounds, **kwargs)


def _fill_randomly(run: Function, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Fill a tensor of many dimensions through a flat one. The kernel would recurse until it crashes."""
    has_tensor_parameter = any(isinstance(arg, torch.Tensor) for arg in args)
    if tensor.dim() <= _MAX_DIMENSIONS or has_tensor_parameter:
        return run(tensor, *args, **kwargs)
    flat = run(tensor.new_empty(tensor.numel()), *args, **kwargs)
    return tensor.copy_(flat.view(tensor.shape))


def _write_mask(run: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Convert a mask for an output of another type, as in `x.lt_(2)`. The kernel writes one byte for each element."""
    out = kwargs.get("out")
    if out is None or out.dtype == torch.bool:
        return run(*args, **kwargs)
    copy_result(out, run(*args, out=out.new_empty(0, dtype=torch.bool)))
    return out


_HANDLERS: dict[str, Function] = {
    "add": _add,
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _write_mask),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), _write_mask),
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min"), _clamp),
    **dict.fromkeys(("hardtanh", "hardtanh_"), _hardtanh),
    **dict.fromkeys(
        (
            "bernoulli_",
            "cauchy_",
            "exponential_",
            "geometric_",
            "log_normal_",
            "normal_",
            "random_",
            "uniform_",
        ),
        _fill_randomly,
    ),
}


def install() -> None:
    for kernel in find_kernels(_HANDLERS):
        kernel.add_handler(_HANDLERS[kernel.operator.packet])

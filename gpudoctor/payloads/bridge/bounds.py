"""Adds range checks to the lookups that torchvulkan runs unchecked.

Given a token or a label out of range, its kernels read whatever lies there or skip the sample, and training
goes on with wrong numbers. The CPU and CUDA both stop with an error, and so does the bridge.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .kernels import get_kernel, has_kernel
from .patching import Function

_INDEX_DTYPES = (torch.uint8, torch.int32, torch.int64)
_MASK_DTYPES = (torch.bool, torch.uint8)


def _require_in_range(indices: Any, low: int, size: int, label: str, ignored: int | None = None) -> None:
    """Raise IndexError unless every index, apart from `ignored`, is at least `low` and below `size`."""
    if indices.numel() == 0 or indices.dtype not in _INDEX_DTYPES:
        return  # The kernel rejects other types itself.
    # One small copy costs less than a reduction on the device and the copy of its result.
    values = indices.cpu()
    smallest, largest = map(int, values.aminmax())
    if ignored in (smallest, largest):
        _require_in_range(values[values != ignored], low, size, label)
        return
    if not low <= smallest < size:
        raise IndexError(f"{label} {smallest} is out of bounds for size {size}")
    if largest >= size:
        raise IndexError(f"{label} {largest} is out of bounds for size {size}")


def _check_rows(weight: Any, indices: Any, *rest: Any) -> None:
    if weight.dim() > 0:
        _require_in_range(indices, 0, weight.size(0), "embedding index")


def _check_along_dim(source: Any, dim: int, indices: Any, *rest: Any) -> None:
    size = source.size(dim) if source.dim() > 0 else 1
    _require_in_range(indices, 0, size, "index")


def _check_subscripts(source: Any, subscripts: list[Any]) -> None:
    """Check `source[subscripts]`. A mask covers as many dimensions as it has, and None skips one."""
    dim = 0
    for indices in subscripts:
        if indices is None:
            dim += 1
        elif indices.dtype in _MASK_DTYPES:
            dim += indices.dim()
        else:
            if dim < source.dim():
                size = source.size(dim)
                _require_in_range(indices, -size, size, "index")
            dim += 1


def _check_targets(scores: Any, targets: Any, weight: Any, reduction: int, ignore_index: int) -> None:
    """Check the labels of a loss against the number of classes."""
    if scores.dim() == 0:
        return
    class_dim = 1 if scores.dim() > 1 else 0
    _require_in_range(targets, 0, scores.size(class_dim), "Target", ignore_index)


_CHECKS: dict[str, Function] = {
    "embedding": _check_rows,
    "_embedding_bag": _check_rows,
    "_embedding_bag_forward_only": _check_rows,
    "gather": _check_along_dim,
    "gather.out": _check_along_dim,
    "index_select": _check_along_dim,
    "index_select.out": _check_along_dim,
    "index.Tensor": _check_subscripts,
    "index.Tensor_out": _check_subscripts,
    "nll_loss_forward": _check_targets,
    "nll_loss_forward.output": _check_targets,
    "nll_loss2d_forward": _check_targets,
    "nll_loss2d_forward.output": _check_targets,
}


def _check_and_run(check: Function, run: Function, /, *args: Any, **outputs: Any) -> Any:
    check(*args)
    return run(*args, **outputs)


def install() -> None:
    """Add a check to each lookup that torchvulkan has a kernel for."""
    for name, check in _CHECKS.items():
        if has_kernel(name):
            get_kernel(name).add_handler(functools.partial(_check_and_run, check))

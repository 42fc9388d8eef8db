"""Copies many small tensors into one flat tensor and back, so that one kernel launch serves them all."""

from __future__ import annotations

from typing import Any, Sequence

from .kernels import get_kernel

# Above this size, copying a tensor costs more than launching its own kernels.
_MAX_TENSOR_ELEMENTS = 2**16


def can_join(tensor: Any) -> bool:
    return bool(0 < tensor.numel() <= _MAX_TENSOR_ELEMENTS and tensor.is_contiguous())


def in_memory_order(tensor: Any) -> Any:
    """Return a contiguous view of a tensor without gaps, such as a transposed matrix."""
    if tensor.is_contiguous():
        return tensor
    return tensor.as_strided((tensor.numel(),), (1,))


def join(tensors: Sequence[Any]) -> Any:
    """Return a flat copy of some contiguous tensors. A single tensor is returned as it is."""
    if len(tensors) == 1:
        return tensors[0]
    joined = tensors[0].new_empty(sum(tensor.numel() for tensor in tensors))
    copy = get_kernel("copy_").run_unchanged
    for part, tensor in zip(split_like(joined, tensors), tensors):
        copy(part, tensor)
    return joined


def copy_back(joined: Any, tensors: Sequence[Any]) -> None:
    """Write the result of `join`, which has since been changed, into the tensors that it came from."""
    if len(tensors) == 1:
        return
    copy = get_kernel("copy_").run_unchanged
    for tensor, part in zip(tensors, split_like(joined, tensors)):
        copy(tensor, part)


def split_like(joined: Any, tensors: Sequence[Any]) -> list[Any]:
    """Return views of a flat tensor's consecutive parts, laid out like some tensors without gaps."""
    parts = []
    offset = joined.storage_offset()
    for tensor in tensors:
        parts.append(joined.as_strided(tensor.shape, tensor.stride(), offset))
        offset += tensor.numel()
    return parts

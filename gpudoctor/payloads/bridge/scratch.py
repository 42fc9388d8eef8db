"""Widens bfloat16 tensors with one kernel launch each, where writing into a new tensor takes two.

A bfloat16 value is the high half of a float32 whose low half is zero. Each thread keeps a buffer whose low halves
stay zero, so only the high halves need to be written. Several small tensors can share that launch.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, Sequence

import torch

from . import devices, joining, timing
from .kernels import get_kernel

_BUFFER_ELEMENTS = 2**20
# Each copy starts on a 256-byte boundary, as a new tensor does.
_ALIGNMENT = 64
# Above this size, copying a tensor costs more than the launch that it saves.
_MAX_JOINED_ELEMENTS = 2**12


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[Any, tuple[Any, Any]] = {}
        self.used = 0


_scratch = _Scratch()


class Scope:
    """A `with` block for calls of `widen`. Their results are overwritten after it."""

    def __enter__(self) -> None:
        self._used_before = _scratch.used

    def __exit__(self, *exception: object) -> None:
        _scratch.used = self._used_before


def can_widen(tensor: Any) -> bool:
    """Return whether a tensor is bfloat16 and fits in what is left of the buffer."""
    return bool(tensor.dtype == torch.bfloat16 and 0 < tensor.numel() <= _BUFFER_ELEMENTS - _scratch.used)


def widen(tensor: Any) -> Any:
    """Return a bfloat16 tensor's values in float32. The result must not be changed."""
    words, halves = _get_buffer(devices.real_device(tensor))
    shape = tensor.shape
    word_strides, half_strides = _choose_strides(shape, tensor.stride())
    start = _scratch.used
    elements = shape.numel()
    padding = -elements % _ALIGNMENT
    _scratch.used = start + elements + padding
    high_halves = halves.as_strided(shape, half_strides, 2 * start + 1)
    get_kernel("copy_").run_unchanged(high_halves, tensor)
    return words.as_strided(shape, word_strides, start)


def widen_small_ones(values: Sequence[Any]) -> dict[int, Any]:
    """Widen the small bfloat16 tensors among some arguments with one launch, and return the results by `id`.

    The result is empty if that would be no faster than widening each.
    """
    tensors = list(filter(_can_join, values))
    if len(tensors) < 2:
        return {}
    device, *other_devices = set(map(devices.real_device, tensors))
    has_room = len(tensors) * _MAX_JOINED_ELEMENTS <= _BUFFER_ELEMENTS - _scratch.used
    if other_devices or not has_room or not _is_joining_faster_on(device):
        return {}
    return dict(zip(map(id, tensors), _widen_joined(tensors)))


def _can_join(value: Any) -> bool:
    """Return whether an argument is a small bfloat16 tensor on the GPU, with no gaps and no pending negation."""
    if not isinstance(value, torch.Tensor) or value.dtype != torch.bfloat16 or value.is_cpu:
        return False
    if not 0 < value.numel() <= _MAX_JOINED_ELEMENTS or value.is_neg():
        return False
    dense_strides, _ = _choose_strides(value.shape, value.stride())
    return bool(value.stride() == dense_strides)


def _widen_joined(tensors: Sequence[Any]) -> list[Any]:
    joined = joining.join(list(map(joining.in_memory_order, tensors)))
    return joining.split_like(widen(joined), tensors)


@functools.lru_cache(maxsize=None)
def _is_joining_faster_on(device: Any) -> bool:
    """Return whether two copies and one launch take less time than two launches."""
    tensors = torch.zeros(2, 512, dtype=torch.float32, device=device).view(torch.bfloat16).unbind()

    def widen_joined() -> None:
        with Scope():
            _widen_joined(tensors)

    def widen_each() -> None:
        with Scope():
            for tensor in tensors:
                widen(tensor)

    return timing.is_faster(device, widen_joined, widen_each)


def _get_buffer(device: Any) -> tuple[Any, Any]:
    """Return this thread's buffer, viewed as float32 and as bfloat16."""
    if device not in _scratch.buffers:
        words = torch.zeros(_BUFFER_ELEMENTS, dtype=torch.float32, device=device)
        _scratch.buffers[device] = (words, words.view(torch.bfloat16))
    return _scratch.buffers[device]


@functools.lru_cache(maxsize=1024)
def _choose_strides(shape: Any, strides: Any) -> tuple[Any, Any]:
    """Return the strides that a new tensor like this one would have, in words and in half words."""
    like = torch.empty_strided(shape, strides, device="meta")
    word_strides = torch.empty_like(like).stride()
    return word_strides, tuple(2 * stride for stride in word_strides)

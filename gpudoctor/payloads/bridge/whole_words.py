"""Converts large bfloat16 tensors with kernels that move whole 32-bit words, on devices where that is faster.

Writing or reading only the high halves of float32 words takes one kernel launch, but that kernel handles one
element at a time. A cast and a shift take two launches, which handle several. Both give the same bits. Which is
faster depends on the driver, so it is timed once for each device.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import devices, timing
from .kernels import run_kernel, view_as_dtype

# Below this size the second launch costs more than it can save.
_MIN_ELEMENTS = 2**14
_TIMED_ELEMENTS = 2**16
# These are tensors because torchvulkan's kernels for plain numbers fail under a dispatch mode, such as a FLOP counter.
_HALF_WORD_BITS = torch.tensor(16, dtype=torch.int32, device="cpu")
_HALF_WORD_FACTOR = torch.tensor(2**16, dtype=torch.int32, device="cpu")


def is_faster_for(tensor: Any) -> bool:
    """Return whether a bfloat16 tensor on the GPU should be converted by the functions here."""
    is_large = tensor.dtype == torch.bfloat16 and tensor.numel() >= _MIN_ELEMENTS
    return is_large and _is_faster_on(devices.real_device(tensor))


def widen(source: Any) -> Any:
    """Return a bfloat16 tensor's values in a new float32 tensor."""
    words = torch.empty_like(source, dtype=torch.int32)
    run_kernel("copy_", words, view_as_dtype(source, torch.int16))
    shifted = run_kernel("mul.Tensor", words, _HALF_WORD_FACTOR)
    return view_as_dtype(shifted, torch.float32)


def truncate_into(target: Any, source: Any) -> None:
    """Write the high halves of a float32 tensor into a bfloat16 tensor."""
    shifted = run_kernel("__rshift__.Tensor", view_as_dtype(source, torch.int32), _HALF_WORD_BITS)
    run_kernel("copy_", view_as_dtype(target, torch.int16), shifted)


@functools.lru_cache(maxsize=None)
def _is_faster_on(device: Any) -> bool:
    wide = torch.zeros(_TIMED_ELEMENTS, dtype=torch.float32, device=device)
    narrow = torch.empty_like(wide, dtype=torch.bfloat16)
    high_halves = view_as_dtype(wide, torch.bfloat16)[1::2]
    by_words = functools.partial(truncate_into, narrow, wide)
    by_halves = functools.partial(run_kernel, "copy_", narrow, high_halves)
    return timing.is_faster(device, by_words, by_halves)

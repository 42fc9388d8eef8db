"""Converts between float32 and the 16-bit formats on a GPU whose driver cannot.

Such a driver still copies 16-bit integers and computes in 32 bits, so the conversions work on bit patterns.
They give the same bits as the CPU: rounding is to the nearest value, and ties go to the even one.
Only `narrow_quickly_into` and `narrow_ties_away_into` give up a little of that for speed.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Iterator

import torch

from . import devices, joining, scratch, whole_words
from .kernels import get_kernel, run_kernel, view_as_dtype
from .patching import Function

# A table lookup needs 12 bytes of temporary memory for each element, so large tensors go in blocks.
_MAX_BLOCK_ELEMENTS = 2**24
# The smallest power of two that is too large for float16. It converts to infinity.
_FLOAT16_OVERFLOW = 65536.0
# The bits of a float32's sign and exponent, and the last bit that bfloat16 keeps.
_SIGN_EXPONENT_AND_LAST_BIT = torch.tensor(0xFF810000 - 2**32, dtype=torch.int32, device="cpu")
# Times those bits, this is 0.498 of bfloat16's spacing if the last bit is 0, and 0.502 if it is 1.
_NEARLY_HALF_A_STEP = 2**-8 * (1 - 2**-8)
# Half of bfloat16's spacing, in the bits of a float32.
_HALF_A_STEP = torch.tensor(0x8000, dtype=torch.int32, device="cpu")


def widen_into(target: Any, source: Any) -> None:
    """Write a float16 or bfloat16 tensor into a float32 tensor of the same shape."""
    if whole_words.is_faster_for(source):
        _copy_dense(target, whole_words.widen(source))
        return
    if scratch.can_widen(source):
        with scratch.Scope():
            _copy_dense(target, scratch.widen(source))
        return
    bits = view_as_dtype(source, torch.uint16)
    if source.dtype == torch.bfloat16:  # It is the high half of a float32.
        run_kernel("zero_", target)
        run_kernel("copy_", _high_half(target), bits)
        return
    for target_block, bits_block in _split(target, bits):
        run_kernel("copy_", target_block, _look_up(_make_float16_values, bits_block))


def _copy_dense(target: Any, source: Any) -> None:
    """Copy a tensor without gaps. torchvulkan launches a kernel for that unless both tensors are contiguous."""
    if target.stride() == source.stride():
        target = joining.in_memory_order(target)
        source = joining.in_memory_order(source)
    run_kernel("copy_", target, source)


def narrow_into(target: Any, source: Any) -> None:
    """Write a float32 tensor into a float16 or bfloat16 tensor of the same shape."""
    round_block = _round_to_bfloat16 if target.dtype == torch.bfloat16 else _round_to_float16
    for target_block, source_block in _split(view_as_dtype(target, torch.uint16), source):
        run_kernel("copy_", target_block, round_block(source_block))


def narrow_quickly_into(target: Any, source: Any) -> None:
    """Do what `narrow_into` does, with three kernel launches for bfloat16, not four.

    Ties still go to the even value, but so does anything within 0.002 of a step from a tie. That is about the
    error of the float32 arithmetic before it. Results below 2**-117, which GPUs may flush, can be rounded down.
    """
    if target.dtype != torch.bfloat16:
        narrow_into(target, source)
        return
    bits = view_as_dtype(source, torch.int32)
    scale = run_kernel(
        "bitwise_and.Tensor_out", bits, _SIGN_EXPONENT_AND_LAST_BIT, out=torch.empty_like(bits)
    )
    # Adding floats, and not bit patterns, keeps every NaN a NaN.
    nudged = run_kernel("add.Tensor", source, view_as_dtype(scale, torch.float32), alpha=_NEARLY_HALF_A_STEP)
    narrow_unrounded_into(target, nudged)


def narrow_ties_away_into(target: Any, source: Any) -> None:
    """Do what `narrow_into` does, with two kernel launches for bfloat16, but round a tie away from zero.

    `source` must have been computed on the GPU from bfloat16 values, so that any NaN in it is the GPU's own.
    """
    if target.dtype != torch.bfloat16 or not _nans_survive_a_carry(devices.real_device(target)):
        narrow_quickly_into(target, source)
        return
    nudged = run_kernel("add.Tensor", view_as_dtype(source, torch.int32), _HALF_A_STEP)
    narrow_unrounded_into(target, view_as_dtype(nudged, torch.float32))


@functools.lru_cache(maxsize=None)
def _nans_survive_a_carry(device: Any) -> bool:
    """Return whether a device's NaNs have a low half of zero. A NaN of all ones, as NVIDIA's is, would round to 0."""
    first = torch.tensor([math.inf, math.inf, 0, math.nan], dtype=torch.float32, device=device)
    second = torch.tensor([-math.inf, 0, 0, 1], dtype=torch.float32, device=device)
    results = torch.cat([first + second, first * second, first / second, second.sqrt(), first.exp()]).cpu()
    bits = results[results.isnan()].view(torch.int32)
    return len(bits) > 0 and not (bits & 0xFFFF).any()


def narrow_unrounded_into(target: Any, source: Any) -> None:
    """Do what `narrow_into` does for values that need no rounding. For bfloat16 that takes one kernel launch."""
    if whole_words.is_faster_for(target):
        whole_words.truncate_into(target, source)
    elif target.dtype == torch.bfloat16:
        run_kernel("copy_", target, _high_half(source, torch.bfloat16))
    else:
        narrow_into(target, source)


def _round_to_bfloat16(values: Any) -> Any:
    """Return the bits of the nearest bfloat16 values."""
    increments = _look_up(_make_bfloat16_increments, _high_half(values))
    return _high_half(run_kernel("add.Tensor", view_as_dtype(values, torch.int32), increments))


def _round_to_float16(values: Any) -> Any:
    """Return the bits of the nearest float16 values."""
    addends = _look_up(_make_float16_addends, _high_half(values))
    # fmin also turns NaN into the limit, and NaN's entries in the table expect that.
    limited = get_kernel("fmin").run(values, _FLOAT16_OVERFLOW)
    limited = get_kernel("fmax").run(limited, -_FLOAT16_OVERFLOW)
    return _low_half(run_kernel("add.Tensor", limited, addends))


def _list_bit_patterns() -> Any:
    return torch.arange(2**16, dtype=torch.int32, device="cpu")


def _make_float16_values() -> Any:
    """Return the float32 value of each float16 bit pattern."""
    return _list_bit_patterns().to(torch.int16).view(torch.float16).float()


def _make_bfloat16_increments() -> Any:
    """For each high half of a float32, return the integer to add so that dropping the low half rounds."""
    high = _list_bit_patterns()
    increments = 0x7FFF + (high & 1)  # A tie carries only into an odd high half.
    is_infinite_or_nan = (high & 0x7F80) == 0x7F80
    return increments.masked_fill(is_infinite_or_nan, 0)


def _make_float16_addends() -> Any:
    """For each high half of a float32, return the number to add so that the sum's low half is the float16.

    The addend is 2**13 times larger than the value, so the addition rounds away the 13 bits that float16
    lacks, and leaves the others at the low end. The addend's own low half supplies the sign and the exponent.
    """
    high = _list_bit_patterns()
    is_nan = (high & 0x7FFF) > 0x7F80
    sign = (high >> 15).masked_fill(is_nan, 0)
    # Below 2**-14, float16's spacing stays the same.
    exponent = (((high >> 7) & 0xFF) - 127).clamp(-14, 16)
    # float16's bias is 15. The value's leading 1 arrives in the exponent's lowest bit, and adds the rest.
    low_half = (sign << 15) | ((exponent + 14) << 10) | (is_nan.int() << 9)
    bits = (sign << 31) | ((exponent + 13 + 127) << 23) | low_half
    return bits.view(torch.float32)


@functools.lru_cache(maxsize=None)
def _get_table(make_table: Function, device: Any) -> Any:
    return make_table().to(device)


def _look_up(make_table: Function, keys: Any) -> Any:
    """Return a table's entry for each 16-bit key, laid out in memory as the keys are."""
    table = _get_table(make_table, devices.real_device(keys))
    indices = run_kernel("copy_", torch.empty_like(keys, dtype=torch.int64), keys)
    entries = run_kernel("index_select", table, 0, indices.as_strided((indices.numel(),), (1,)))
    return entries.as_strided(indices.shape, indices.stride())


def _split(target: Any, source: Any) -> Iterator[tuple[Any, Any]]:
    """Yield matching blocks of two tensors."""
    if target.numel() <= _MAX_BLOCK_ELEMENTS:
        yield target, source
        return
    longest = target.shape.index(max(target.shape))
    for target_half, source_half in zip(target.chunk(2, longest), source.chunk(2, longest)):
        yield from _split(target_half, source_half)


def _low_half(words: Any) -> Any:
    return view_as_dtype(words.unsqueeze(-1), torch.uint16).select(-1, 0)


def _high_half(words: Any, dtype: Any = torch.uint16) -> Any:
    return view_as_dtype(words.unsqueeze(-1), dtype).select(-1, 1)

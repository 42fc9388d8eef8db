"""Computes with float16 and bfloat16 tensors in float32, on the GPU.

The tensors stay 16-bit in memory. Each operator widens its inputs and rounds its results once, as the CPU's
and CUDA's kernels do. torchvulkan's own 16-bit kernels, where the driver has them, round after every step
and also round the numbers in an expression, so only matrix products and plain arithmetic use them.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import torch
import torchvulkan

from . import conversions, devices, scratch, whole_words
from .kernels import Operator, find_tensors, get_kernel
from .on_cpu import run_on_cpu
from .patching import Function
from .substitutes import Substitution

DTYPES = frozenset({torch.float16, torch.bfloat16})

_NATIVE_PRODUCTS = frozenset(
    {"mm", "bmm", "addmm", "baddbmm", "convolution_overrideable", "convolution_backward_overrideable"}
)
_NATIVE_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg", "relu"})
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
# Models spend their time in these, and their results are computed, so nearly exact rounding is enough. Others,
# such as `clamp`, can return a number that they were given, which must then equal that number's own conversion.
_ROUNDED_QUICKLY = frozenset({*_NATIVE_ARITHMETIC, "gelu", "gelu_backward", "silu", "silu_backward"})
# The same holds for these. They also add many terms, and another order of those could break a tie either way.
_ROUNDED_TIES_AWAY = frozenset({
    *_NATIVE_PRODUCTS, "_log_softmax", "_log_softmax_backward_data", "_softmax", "_softmax_backward_data",
    "embedding_dense_backward", "mean", "native_layer_norm", "native_layer_norm_backward", "nll_loss_backward",
    "nll_loss_forward", "sum",
})  # fmt: skip
# Each element of their result is zero, or the first input's with either sign. So it needs no rounding.
_KEEP_PRECISION = frozenset({"abs", "neg", "relu", "threshold_backward"})
# The results of these depend on the format's own bits or limits.
_NEED_THE_CPU = frozenset({"nextafter", "hash_tensor", "bincount"})


@functools.lru_cache(maxsize=None)
def list_native_dtypes(number: int) -> frozenset[Any]:
    """Return the 16-bit formats that the driver of a Vulkan device computes in."""
    return frozenset(torchvulkan._C._amp_supported_dtypes(number))


def _is_emulated(tensor: Any) -> bool:
    """Return whether a tensor is on the GPU, in a 16-bit format that the driver lacks."""
    if tensor.dtype not in DTYPES or tensor.is_cpu:
        return False
    return tensor.dtype not in list_native_dtypes(devices.real_device(tensor).index)


def copy(run: Function, target: Any, source: Any, non_blocking: bool = False) -> Any:
    """Handle `copy_`, which every conversion ends in."""
    if not _needs_conversion(target, source):
        return run(target, source, non_blocking)
    source = source.resolve_neg()
    if _is_emulated(target):
        conversions.narrow_into(target, source.float().expand(target.shape))
    elif target.dtype == torch.float32:
        conversions.widen_into(target, source.expand(target.shape))
    else:
        run(target, _widen(source))
    return target


def _needs_conversion(target: Any, source: Any) -> bool:
    if not isinstance(source, torch.Tensor) or source.dtype == target.dtype:
        return False
    # torchvulkan converts on the host when it copies to or from there, and takes complex tensors apart.
    if source.is_cpu or target.is_cpu or source.is_complex() or target.is_complex():
        return False
    if devices.real_device(source) != devices.real_device(target):
        return False
    return _is_emulated(target) or _is_emulated(source)


def compute(operator: Operator, run: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an operator that has a 16-bit tensor or dtype among its arguments."""
    if operator.family in _NEED_THE_CPU:
        return run_on_cpu(operator, args, kwargs, "in a 16-bit format")
    if _runs_natively(operator, args, kwargs):
        return run(*args, **kwargs)
    if operator.name == "where.self":
        return _select(run, *args)
    if operator.family in _COMPARISONS:
        args = _round_operands(*args)
    elif operator.family == "nan_to_num":
        args = _fill_in_limits(*args)
    with scratch.Scope():
        result = _compute_in_float32(operator, run, args, kwargs)
    if operator.family == "uniform":
        _exclude_upper_bound(*args)
    return result


def _runs_natively(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Return whether the driver has the format, and torchvulkan's kernel is as exact as the CPU's."""
    if operator.family in _NATIVE_ARITHMETIC:
        operands = [*args, *kwargs.values()]
        if not all(isinstance(operand, torch.Tensor) for operand in operands):
            return False
    elif operator.family not in _NATIVE_PRODUCTS:
        return False
    for tensor in find_tensors([*args, *kwargs.values()]):
        if tensor.is_cpu or tensor.dtype != args[0].dtype or _is_emulated(tensor):
            return False
    return True


def _compute_in_float32(
    operator: Operator, run: Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Widen the arguments, run the kernel, and round its results."""
    result_dtype = _choose_result_dtype(_without_statistics(operator, args), kwargs)
    # A float32 result is returned as it is, and some kernels return their input, so that must then last.
    widen_input = _prepare_widening(operator, args) if result_dtype in DTYPES else _widen
    copies = Substitution(operator, args, kwargs, widen_input, _widen, _make_wide_output)
    wide_args = map(_widen_dtype, copies.args)
    wide_kwargs = {name: _widen_dtype(value) for name, value in copies.kwargs.items()}
    result = run(*wide_args, **wide_kwargs)

    write = _choose_rounding(operator, result_dtype, args)
    # Normalisation accepts float32 parameters for a 16-bit input. Only its first result is then 16-bit.
    is_normalisation = "_norm" in operator.family and isinstance(result, tuple) and not kwargs
    if is_normalisation and result[0] is not None:
        result = (_narrow(write, args[0].dtype, result[0]), *result[1:])
    if operator.name == "native_layer_norm":
        return result  # As on CUDA, the statistics that it saves for the backward pass stay float32.
    return copies.finish(result, write, functools.partial(_narrow, write, result_dtype))


def _without_statistics(operator: Operator, args: Sequence[Any]) -> Sequence[Any]:
    """Return the arguments without layer normalisation's saved statistics, which do not decide any result's type."""
    if operator.name != "native_layer_norm_backward":
        return args
    gradient, inputs, _shape, _mean, _inverse_deviation, *parameters = args
    return [gradient, inputs, *parameters]


def _choose_rounding(operator: Operator, dtype: Any, args: Sequence[Any]) -> Function:
    """Return the cheapest function that writes an operator's float32 result into a 16-bit tensor well enough."""
    if operator.family in _KEEP_PRECISION and args[0].dtype == dtype == torch.bfloat16:
        return functools.partial(_round_into, emulate=conversions.narrow_unrounded_into)
    if operator.family in _ROUNDED_TIES_AWAY and args[0].dtype == dtype:
        return round_ties_away_into
    if operator.family in _ROUNDED_QUICKLY:
        return functools.partial(_round_into, emulate=conversions.narrow_quickly_into)
    return _round_into


def _choose_result_dtype(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the floating-point type of an operator's results, by torch's rules of promotion."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.dtype):
            return value
    floating = [tensor for tensor in find_tensors([*args, *kwargs.values()]) if tensor.is_floating_point()]
    with_dimensions = [tensor for tensor in floating if tensor.dim() > 0]
    dtypes = {tensor.dtype for tensor in with_dimensions or floating}
    return functools.reduce(torch.promote_types, dtypes)


def _widen_dtype(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value in DTYPES:
        return torch.float32
    return value


def _make_wide_output(tensor: Any) -> Any:
    if tensor.dtype not in DTYPES:
        return tensor
    return torch.empty_like(tensor, dtype=torch.float32)


def _widen(tensor: Any) -> Any:
    """Return a 16-bit tensor in float32, and any other tensor as it is."""
    if tensor.dtype not in DTYPES:
        return tensor
    if tensor.is_cpu:
        return tensor.float()
    wide = _make_wide_output(tensor)
    if _is_emulated(tensor):
        conversions.widen_into(wide, tensor.resolve_neg())
    else:
        get_kernel("copy_").run_unchanged(wide, tensor)
    return wide


def _prepare_widening(operator: Operator, args: Sequence[Any]) -> Function:
    """Widen an operator's small inputs together where that helps, and return the function that widens any input."""
    can_join = not operator.is_in_place and isinstance(args[0], torch.Tensor) and _is_emulated(args[0])
    widened = scratch.widen_small_ones(args) if can_join else {}
    return functools.partial(_widen_for_now, widened)


def _widen_for_now(widened: dict[int, Any], tensor: Any) -> Any:
    """Do what `_widen` does, for a tensor that is only read, and only within the current `scratch.Scope`."""
    if id(tensor) in widened:
        return widened[id(tensor)]
    if not _is_emulated(tensor):
        return _widen(tensor)
    if whole_words.is_faster_for(tensor):
        return whole_words.widen(tensor.resolve_neg())
    if scratch.can_widen(tensor):
        return scratch.widen(tensor.resolve_neg())
    return _widen(tensor)


def _narrow(write: Function, dtype: Any, tensor: Any) -> Any:
    """Return a float32 result in `dtype`, and any other result, such as indices, as it is."""
    if tensor.dtype != torch.float32 or dtype not in DTYPES:
        return tensor
    narrow = torch.empty_like(tensor, dtype=dtype)
    write(narrow, tensor)
    return narrow


def _round_into(target: Any, wide: Any, emulate: Function = conversions.narrow_into) -> None:
    """Write a float32 result into a 16-bit tensor. `emulate` does that where the driver cannot."""
    if target.shape != wide.shape:
        target.resize_(wide.shape)
    if _is_emulated(target):
        emulate(target, wide)
    else:
        get_kernel("copy_").run_unchanged(target, wide)


def round_ties_away_into(target: Any, wide: Any) -> None:
    """Write a result that was computed from 16-bit tensors, and for which a tie may go either way."""
    _round_into(target, wide, conversions.narrow_ties_away_into)


def _select(run: Function, condition: Any, first: Any, second: Any) -> Any:
    """Run `where` on the values' bits, which needs no conversion."""
    dtype = torch.result_type(first, second)
    first, second = first.to(dtype), second.to(dtype)
    if dtype not in DTYPES:
        return run(condition, first, second)
    return run(condition, first.view(torch.int16), second.view(torch.int16)).view(dtype)


def _round_operands(first: Any, second: Any) -> list[Any]:
    """Give a comparison's operands their common type, so that a 16-bit 0.1 equals the number 0.1."""
    dtype = torch.result_type(first, second)
    if dtype not in DTYPES:
        return [first, second]
    operands = []
    for operand in (first, second):
        if isinstance(operand, torch.Tensor):
            operands.append(operand.to(dtype))
        else:
            operands.append(torch.tensor(float(operand), device="cpu").to(dtype).item())
    return operands


def _fill_in_limits(tensor: Any, nan: Any = None, largest: Any = None, smallest: Any = None) -> list[Any]:
    """Return `nan_to_num`'s arguments, with the tensor's own limits as the defaults and not float32's."""
    limits = torch.finfo(tensor.dtype)
    if largest is None:
        largest = limits.max
    if smallest is None:
        smallest = limits.min
    return [tensor, nan, largest, smallest]


def _exclude_upper_bound(tensor: Any, low: float = 0.0, high: float = 1.0) -> None:
    """Replace the samples of `uniform_` that rounded up to the end of its range, as CUDA does."""
    tensor.masked_fill_(tensor == high, low)

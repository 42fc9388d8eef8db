"""Gives each operator the right kernel for its number format.

torchvulkan is made for float32. It computes many float64 operators in float32, has few complex ones, and
runs the 16-bit formats on the CPU unless the driver has them. So the bridge looks at every call's types.
To spare float32 training that cost, it starts to look only when one of those formats first reaches the GPU.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from . import attention, batching, devices, half_precision
from .kernels import Operator, find_tensors, get_kernel, has_kernel, list_operators, map_tensors
from .on_cpu import run_on_cpu
from .patching import Function

_COMPLEX_DTYPES = frozenset({torch.complex32, torch.complex64, torch.complex128})
_SPECIAL_DTYPES = frozenset({torch.float64, *_COMPLEX_DTYPES, *half_precision.DTYPES})

# These operators compute nothing, or only through other operators, so they are right in every format.
_MOVE_DATA = {
    "_copy_from", "_copy_from_and_resize", "_efficientzerotensor", "_fused_sdp_choice",
    "_has_compatible_shallow_copy_type", "_local_scalar_dense", "_reshape_alias", "_thnn_fused_gru_cell",
    "_thnn_fused_lstm_cell", "_to_copy", "as_strided", "cat", "clone", "complex", "copy", "embedding",
    "empty", "empty_strided", "flip", "gather", "index", "index_select", "is_set_to", "narrow_copy",
    "permute", "resize", "roll", "set", "t", "take", "transpose", "unfold", "view", "view_as_complex",
    "view_as_real",
}  # fmt: skip
# Vulkan promises full float64 precision for addition and multiplication, but not for division or any function.
_EXACT_IN_FLOAT64 = {
    "abs", "add", "addmm", "amax", "amin", "argmax", "argmin", "baddbmm", "bmm", "eq", "equal", "ge", "gt",
    "isnan", "le", "lt", "masked_fill", "masked_select", "maximum", "minimum", "mm", "mul", "ne", "neg",
    "relu", "rsub", "sub", "sum", "where",
}  # fmt: skip
_EXACT_IN_COMPLEX64 = frozenset({"_fft_c2c", "_fft_c2r", "_fft_r2c"})
_MATRIX_PRODUCTS = frozenset({"addbmm", "addmm", "baddbmm", "bmm", "mm"})
# These make a complex tensor from real ones.
_MAKE_COMPLEX = ("view_as_complex", "complex.out", "polar.out", "_fft_r2c", "linalg_eig", "_linalg_eigvals")

_lock = threading.RLock()
_is_watching = False


def expect(dtype: Any) -> None:
    """Prepare for tensors of a type on the GPU. Everything that can create the first one calls this."""
    global _is_watching
    if _is_watching or dtype not in _SPECIAL_DTYPES:
        return
    with _lock:
        if not _is_watching:
            _add_handlers()
            _is_watching = True


def expect_result(args: Any, kwargs: dict[str, Any]) -> None:
    """Prepare for the result of a function that creates a tensor, such as `zeros` or `zeros_like`."""
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    if _is_watching or dtype is torch.float32:
        return
    device = kwargs.get("device")
    if device is None and args and isinstance(args[0], torch.Tensor):
        device = devices.real_device(args[0])
    if str(device).startswith(devices.BACKEND):
        expect({float: torch.float64, complex: torch.complex128}.get(dtype, dtype))


def _add_handlers() -> None:
    """Put a handler in front of every kernel that computes."""
    get_kernel("copy_").add_handler(half_precision.copy)
    for name in list_operators():
        kernel = get_kernel(name)
        family = kernel.operator.family
        if family in ("fill", "zero"):
            kernel.add_handler(_fill)
        elif family not in _MOVE_DATA:
            kernel.add_handler(functools.partial(_route, kernel.operator))
    batching.add_handlers()
    attention.add_kernels()


def _route(operator: Operator, run: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Run an operator as it is, in float32 or on the CPU, whichever gives the right result."""
    values = [*args, *kwargs.values()]
    if not _has_special_dtype(values):
        return run(*args, **kwargs)
    dtypes = _find_dtypes(values)
    if operator.family in _MATRIX_PRODUCTS and len({tensor.dtype for tensor in find_tensors(args)}) > 1:
        return run_on_cpu(operator, args, kwargs, "with mixed types")  # It raises the error that CUDA would.
    inexact_dtype = _find_inexact_dtype(operator, dtypes)
    if inexact_dtype is not None:
        name = str(inexact_dtype).partition(".")[2]
        return run_on_cpu(operator, args, kwargs, f"in {name}")
    if torch.float64 in dtypes:
        args = _with_float64_numbers_on_gpu(args)
    if dtypes.isdisjoint(half_precision.DTYPES):
        return run(*args, **kwargs)
    return half_precision.compute(operator, run, args, kwargs)


def _with_float64_numbers_on_gpu(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Move a float64 number in a CPU tensor to the GPU. The kernels would not let it widen integers."""
    on_gpu = next((tensor for tensor in find_tensors(args) if not tensor.is_cpu), None)
    if on_gpu is None or on_gpu.is_floating_point():
        return args

    def move(tensor: Any) -> Any:
        is_a_number = tensor.dtype == torch.float64 and tensor.dim() == 0
        return tensor.to(devices.real_device(on_gpu)) if is_a_number else tensor

    return tuple(map_tensors(move, arg) for arg in args)


def _has_special_dtype(values: Any) -> bool:
    """Return whether a call involves a special format at all. Every float32 call pays for this, so it is quick."""
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.dtype in _SPECIAL_DTYPES:
                return True
        elif isinstance(value, (torch.dtype, complex)):
            if value in _SPECIAL_DTYPES or isinstance(value, complex):
                return True
        elif isinstance(value, list) and _has_special_dtype(value):
            return True
    return False


def _find_dtypes(values: list[Any]) -> set[Any]:
    """Return the types that a call computes with."""
    dtypes = set()
    for value in values:
        if isinstance(value, torch.dtype):
            dtypes.add(value)
        elif isinstance(value, complex):
            dtypes.add(torch.complex64)
    tensors = list(find_tensors(values))
    has_floating_array = any(tensor.dim() > 0 and tensor.is_floating_point() for tensor in tensors)
    for tensor in tensors:
        # A single float64 number does not widen a floating-point array.
        is_only_a_number = tensor.dtype == torch.float64 and tensor.dim() == 0 and has_floating_array
        if not is_only_a_number:
            dtypes.add(tensor.dtype)
    return dtypes


def _find_inexact_dtype(operator: Operator, dtypes: set[Any]) -> Any:
    """Return the type in which the GPU cannot run an operator exactly, or None."""
    if operator.is_random:
        return None  # Random numbers must come from the GPU's generator.
    for dtype in (torch.complex128, torch.complex32):
        if dtype in dtypes:
            return dtype
    if torch.complex64 in dtypes and operator.family not in _EXACT_IN_COMPLEX64:
        return torch.complex64
    if torch.float64 in dtypes and operator.family not in _EXACT_IN_FLOAT64:
        return torch.float64
    return None


def _fill(run: Function, tensor: Any, *value: Any) -> Any:
    """Handle `fill_` and `zero_`, which has no value, for the formats that torchvulkan fills on the CPU."""
    if tensor.dtype not in half_precision.DTYPES and not tensor.is_complex():
        return run(tensor, *value)
    element = torch.zeros((), dtype=tensor.dtype, device="cpu")
    if value:
        element.fill_(value[0].cpu() if isinstance(value[0], torch.Tensor) else value[0])
    if tensor.is_complex():
        return tensor.copy_(element.to(devices.real_device(tensor)))
    get_kernel("fill_.Scalar").run(tensor.view(torch.int16), element.view(torch.int16).item())
    return tensor


def _watch_conversion(run: Function, source: Any, **options: Any) -> Any:
    """Handle `_to_copy`, which moves a tensor to or from the GPU, or changes its type."""
    if isinstance(source, torch.Tensor):
        expect(options.get("dtype") or source.dtype)
    return run(source, **options)


def _watch_view(run: Function, tensor: Any, dtype: Any) -> Any:
    expect(dtype)
    return run(tensor, dtype)


def _watch_complex_result(run: Function, /, *args: Any, **kwargs: Any) -> Any:
    expect(torch.complex64)
    return run(*args, **kwargs)


def install() -> None:
    """Watch the operators that can create the first tensor in a special format. factories.py does the rest."""
    get_kernel("_to_copy").add_handler(_watch_conversion)
    get_kernel("view.dtype").add_handler(_watch_view)
    for name in filter(has_kernel, _MAKE_COMPLEX):
        get_kernel(name).add_handler(_watch_complex_result)

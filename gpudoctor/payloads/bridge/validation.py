"""Makes the torchvulkan kernels that accept invalid arguments raise an error, as the CPU and CUDA do.

Each test here only has to spot a doubtful call. That call then runs on the CPU, which has the last word and
raises torch's own error. bounds.py checks indices.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .kernels import Operator, find_kernels, find_tensors
from .on_cpu import run_on_cpu
from .patching import Function

_MAX_ZETA_EXPONENT = 20


def _are_not_matching_vectors(first: Any, second: Any, **kwargs: Any) -> bool:
    return bool(first.dim() != 1 or first.shape != second.shape or first.dtype != second.dtype)


def _are_not_probabilities(predictions: Any, targets: Any, *rest: Any, **kwargs: Any) -> bool:
    return not all(((values >= 0) & (values <= 1)).all() for values in (predictions, targets))


def _is_mask(tensor: Any, *rest: Any, **kwargs: Any) -> bool:
    return bool(tensor.dtype == torch.bool)


def _has_unknown_approximation(*args: Any, approximate: str = "none", **kwargs: Any) -> bool:
    return approximate not in ("none", "tanh")


def _has_wrong_normalized_shape(tensor: Any, shape: list[int], *parameters: Any) -> bool:
    if not shape or list(tensor.shape[-len(shape) :]) != shape:
        return True
    return any(list(parameter.shape) != shape for parameter in find_tensors(parameters))


def _has_unmatched_shifts(tensor: Any, shifts: list[int], dims: Any = ()) -> bool:
    return len(shifts) != max(len(dims), 1)


def _has_wrong_complex_output(real: Any, imaginary: Any, *, out: Any) -> bool:
    return bool(real.dtype != imaginary.dtype or out.dtype.to_real() != real.dtype)


def _has_output_of_another_type(source: Any, *rest: Any, out: Any = None, **kwargs: Any) -> bool:
    return bool(out is not None and out.dtype != source.dtype)


def _is_not_a_matrix(tensor: Any) -> bool:
    return bool(tensor.dim() != 2)


def _has_no_such_dimension(tensor: Any, dim: int, **kwargs: Any) -> bool:
    dimensions = max(tensor.dim(), 1)
    return not -dimensions <= dim < dimensions


def _has_invalid_reduction(tensor: Any, dims: Any = (), *rest: Any, **kwargs: Any) -> bool:
    """Return whether a maximum or minimum names a dimension twice, or is taken over no elements."""
    if tensor.dim() == 0:
        return False
    reduced = [dim % tensor.dim() for dim in dims or range(tensor.dim())]
    return len(set(reduced)) < len(reduced) or any(tensor.size(dim) == 0 for dim in reduced)


def _has_no_positive_delta(
    values: Any, targets: Any, reduction: int = 1, delta: float = 1, **kwargs: Any
) -> bool:
    return delta <= 0


def _has_large_exponent(exponent: Any, *rest: Any, **kwargs: Any) -> bool:
    """Return whether zeta's series may overflow in float32, where the kernel then returns NaN."""
    return bool(torch.as_tensor(exponent > _MAX_ZETA_EXPONENT).any())


_TESTS: dict[str, Function] = {
    **dict.fromkeys(("amax", "amin"), _has_invalid_reduction),
    **dict.fromkeys(("dot", "vdot"), _are_not_matching_vectors),
    **dict.fromkeys(("gelu", "gelu_backward"), _has_unknown_approximation),
    **dict.fromkeys(("complex", "polar"), _has_wrong_complex_output),
    **dict.fromkeys(("gather", "take"), _has_output_of_another_type),
    "_logcumsumexp": _has_no_such_dimension,
    "binary_cross_entropy": _are_not_probabilities,
    "huber_loss": _has_no_positive_delta,
    "native_layer_norm": _has_wrong_normalized_shape,
    "neg": _is_mask,
    "roll": _has_unmatched_shifts,
    "special_zeta": _has_large_exponent,
    "trace": _is_not_a_matrix,
}

# torch refuses an `out=` tensor that shares memory with the input of these.
_NEED_SEPARATE_OUTPUT = ("bernoulli", "cat", "gather", "index_select", "kthvalue", "masked_select", "take")


def _validate(operator: Operator, run: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_doubtful = _TESTS[operator.packet]
    if is_doubtful(*args, **kwargs):
        return run_on_cpu(operator, args, kwargs, "with unusual arguments")
    return run(*args, **kwargs)


def _require_separate_output(run: Function, /, *args: Any, **kwargs: Any) -> Any:
    _refuse_shared_memory(args, kwargs)
    result = run(*args, **kwargs)
    _refuse_shared_memory(args, kwargs)  # The kernel may have enlarged the output.
    return result


def _refuse_shared_memory(args: Any, kwargs: dict[str, Any]) -> None:
    for output in find_tensors(kwargs.values()):
        overlaps_itself = any(size > 1 and stride == 0 for size, stride in zip(output.shape, output.stride()))
        if overlaps_itself or any(_overlap(output, tensor) for tensor in find_tensors(args)):
            raise RuntimeError(
                "unsupported operation: the output shares memory with an input, or with itself. "
                "Please clone() the tensor before performing the operation."
            )


def _overlap(first: Any, second: Any) -> bool:
    """Return whether two tensors certainly share memory. Like torch, this judges only contiguous ones."""
    if not (torch._C._is_alias_of(first, second) and first.is_contiguous() and second.is_contiguous()):
        return False
    starts = [tensor.storage_offset() * tensor.element_size() for tensor in (first, second)]
    return bool(max(starts) < min(starts[0] + first.nbytes, starts[1] + second.nbytes))


def install() -> None:
    """Put each test in front of its operator's kernels."""
    for kernel in find_kernels(_TESTS):
        kernel.add_handler(functools.partial(_validate, kernel.operator))
    for kernel in find_kernels(_NEED_SEPARATE_OUTPUT):
        if any(parameter.is_out for parameter in kernel.operator.parameters):
            kernel.add_handler(_require_separate_output)

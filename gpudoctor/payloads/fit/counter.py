"""Counts the bytes that the meta tensors would take if they were real."""

from __future__ import annotations

import weakref
from typing import Any, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..channel import Failure

_BLOCK_BYTES = 512
"""torch's GPU allocator rounds each tensor up to this."""
_READS_DATA = ("_local_scalar_dense", "item", "is_nonzero", "equal")
_MAX_FOLLOWED_ELEMENTS = 1 << 20

_known_results: dict[Any, Any] = {}
"""The layout of each operation's result. A meta kernel is slow, and every layer repeats the same calls."""


class MemoryCounter(TorchDispatchMode):
    """Follows every meta storage from the operation that makes it until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.current_bytes = 0
        self.peak_bytes = 0
        self._storages: dict[int, Any] = {}

    def add(self, tensor: Any) -> None:
        """Count a tensor's storage, unless it is counted already."""
        if not tensor.is_meta:
            return
        storage = tensor.untyped_storage()
        key = id(storage)
        if key in self._storages:
            return
        size = -(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES

        def on_free(reference: object) -> None:
            self.current_bytes -= size
            del self._storages[key]

        self._storages[key] = weakref.ref(storage, on_free)
        self.current_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.current_bytes)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operator.__name__.partition(".")[0]
        if name in _READS_DATA and args[0].is_meta:
            return _read_values(operator, args)
        result = _run(operator, args, kwargs)
        _follow_values(operator, args, kwargs, result)
        for tensor in _tensors_in(result):
            self.add(tensor)
        return result


def _follow_values(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Also compute a small tensor on the CPU, if its inputs are known.

    Models branch on their tokens, positions and masks, which do not depend on the weights.
    """
    if not isinstance(result, torch.Tensor) or not result.is_meta:
        return
    is_followed = result.numel() <= _MAX_FOLLOWED_ELEMENTS and "empty" not in operator.__name__
    if not (is_followed and _are_known((args, tuple(kwargs.values())))):
        result.known_values = None
        return
    cpu_kwargs = {name: _on_cpu(value) for name, value in kwargs.items()}
    result.known_values = operator(*_on_cpu(args), **cpu_kwargs)


def _read_values(operator: Any, args: Any) -> Any:
    if not _are_known(args):
        raise Failure("its code branches on values that depend on the weights")
    return operator(*_on_cpu(args))


def _are_known(value: Any) -> bool:
    meta_tensors = [tensor for tensor in _tensors_in(value) if tensor.is_meta]
    return all(getattr(tensor, "known_values", None) is not None for tensor in meta_tensors)


def _on_cpu(value: Any) -> Any:
    """Return an argument with the known values in place of each meta tensor."""
    if isinstance(value, torch.Tensor) and value.is_meta:
        return value.known_values
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, (list, tuple)):
        return [_on_cpu(item) for item in value]
    return value


def _run(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an operator, or make an empty tensor like its result if the same call has been seen."""
    schema = operator._schema
    tensors = list(_tensors_in(args))
    if not tensors or not all(tensor.is_meta for tensor in tensors):
        return operator(*args, **kwargs)
    if schema.name.startswith("aten::_foreach_") and not schema.returns:
        return None  # It changes only values, and there are none.
    if schema.name == "aten::_grouped_mm":
        return _grouped_product(operator, args, kwargs)
    shares_memory = schema.is_mutable or operator.is_view or schema.name == "aten::_unsafe_view"
    if shares_memory:
        return operator(*args, **kwargs)

    key = (operator, _describe(args), _describe(tuple(kwargs.items())))
    if key in _known_results:
        shape, stride, dtype = _known_results[key]
        return torch.empty_strided(shape, stride, dtype=dtype, device="meta")
    result = operator(*args, **kwargs)
    if isinstance(result, torch.Tensor) and result.is_meta:
        _known_results[key] = (result.shape, result.stride(), result.dtype)
    return result


def _grouped_product(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Multiply by the experts of a mixture. The meta kernel takes only bfloat16, unlike the real ones."""
    left, right, *others = args
    return operator(left.bfloat16(), right.bfloat16(), *others, **kwargs).to(left.dtype)


def _describe(value: Any) -> Any:
    """Return a hashable value that holds all of an argument on which the result's layout can depend."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_describe, value))
    return type(value), value


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors_in(item)

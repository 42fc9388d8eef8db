"""Puts Python handlers in front of torchvulkan's kernels.

A handler is called as `handler(run, *args, **kwargs)`, where `run` goes on to the next handler and at last
to the kernel. Handlers run below autograd and in every thread. Each costs a few microseconds for a call.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any, Container, Iterator, Sequence

import torch

from .patching import Function

DISPATCH_KEY = "PrivateUse1"

# Registrations last only as long as their library.
_library = torch.library.Library("aten", "IMPL")

_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class Operator:
    """One overload of one of torch's operators, such as `add.Tensor`, and what its schema says."""

    def __init__(self, name: str) -> None:
        self.name = name
        packet, _, overload = name.partition(".")
        self.overload = getattr(getattr(torch.ops.aten, packet), overload or "default")
        self.packet = packet
        """The name without the overload, such as `add` or `add_`."""
        self.family = packet if packet.startswith("__") else packet.rstrip("_")
        """The name that an operator's in-place and `out=` forms share with it."""
        self.is_in_place = self.family != packet
        self.is_random = torch.Tag.nondeterministic_seeded in self.overload.tags
        self.parameters = self.overload._schema.arguments
        self._tensor_positions = [
            position
            for position, parameter in enumerate(self.parameters)
            if str(parameter.type) == "Tensor" and not parameter.kwarg_only
        ]

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each parameter that was given, with its value."""
        yield from zip(self.parameters, args)
        for parameter in self.parameters[len(args) :]:
            if parameter.name in kwargs:
                yield parameter, kwargs[parameter.name]

    def restore_tensors(self, args: Sequence[Any]) -> Sequence[Any]:
        """Return the arguments with a tensor wherever the schema wants one.

        In `x + 1` torch wraps the 1 in a tensor, but hands it to a Python kernel as a number again.
        """
        for position in self._tensor_positions:
            if position < len(args) and type(args[position]) in _NUMBER_DTYPES:
                args = [*args[:position], self._wrap_number(args[position], args), *args[position + 1 :]]
        return args

    def _wrap_number(self, number: Any, args: Sequence[Any]) -> Any:
        """Return a number as a CPU tensor that leads to the same result type as the number does."""
        tensor = torch.scalar_tensor(number, dtype=_NUMBER_DTYPES[type(number)], device="cpu")
        partner = next(find_tensors(args), None)
        if partner is None:
            return tensor
        dtype = torch.result_type(partner, number)
        if torch.result_type(partner, tensor) == dtype:
            return tensor
        is_true_division = self.name in ("div.Tensor", "div.out")
        if is_true_division and not (dtype.is_floating_point or dtype.is_complex):
            dtype = torch.get_default_dtype()
        return tensor.to(dtype)


class Kernel:
    """torchvulkan's kernel for an operator, with the handlers in front of it."""

    def __init__(self, name: str) -> None:
        self.operator = Operator(name)
        boxed = torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY)
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
        self.run_unchanged: Function = functools.partial(boxed.call_boxed, keys)
        """Does what `run` does, faster, but takes no number in place of a tensor."""
        self._handlers: list[Function] = []
        self._first: Function = self.run

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the kernel itself, without the handlers."""
        return self.run_unchanged(*self.operator.restore_tensors(args), **kwargs)

    def add_handler(self, handler: Function) -> None:
        """Add a handler, which runs after those that were added before it."""
        self._handlers.append(handler)
        first: Function = self.run
        for earlier in reversed(self._handlers):
            first = functools.partial(earlier, first)
        self._first = first
        if len(self._handlers) == 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch warns when a kernel is replaced.
                _library.impl(self.operator.name, self._dispatch, DISPATCH_KEY)

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._first(*args, **kwargs)


@functools.lru_cache(maxsize=None)
def get_kernel(name: str) -> Kernel:
    return Kernel(name)


def run_kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run torchvulkan's own kernel for an operator, without the bridge's handlers."""
    return get_kernel(name).run_unchanged(*args, **kwargs)


def view_as_dtype(tensor: Any, dtype: Any) -> Any:
    """Return a view that reads a tensor's bits as another type."""
    return get_kernel("view.dtype").run_unchanged(tensor, dtype)


def list_operators(dispatch_key: str = DISPATCH_KEY) -> list[str]:
    """Return the names of torch's own operators that have a kernel for a dispatch key."""
    names = []
    for qualified_name in torch._C._dispatch_get_registrations_for_dispatch_key(dispatch_key):
        namespace, _, name = qualified_name.partition("::")
        if namespace == "aten":
            names.append(name)
    return names


def find_kernels(packets: Container[str]) -> list[Kernel]:
    """Return torchvulkan's kernels for every overload of some operators."""
    return [get_kernel(name) for name in list_operators() if name.partition(".")[0] in packets]


def has_kernel(name: str) -> bool:
    """Return whether torchvulkan has a kernel for an overload. One that it lacks ends in another, or on the CPU."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", DISPATCH_KEY))


def find_tensors(values: Any) -> Iterator[Any]:
    """Yield the tensors among some arguments, including those in lists."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from find_tensors(value)


def map_tensors(convert: Function, value: Any) -> Any:
    """Return an argument or a result with each tensor in it converted."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, (list, tuple)):
        return type(value)(map_tensors(convert, item) for item in value)
    return value

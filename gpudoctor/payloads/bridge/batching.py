"""Runs the `_foreach_` operators, which optimizers use, on many small 16-bit tensors at once.

torch would run them one tensor at a time, and each tensor would then pay for its own conversions to and from
float32. Joining the tensors first takes only a copy for each.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import torch

from . import devices, half_precision, joining
from .kernels import Operator, get_kernel
from .patching import Function

# Each of these treats every element alike, whichever tensor it is in.
_ELEMENTWISE = ("add", "addcdiv", "addcmul", "div", "lerp", "maximum", "mul", "neg", "sqrt", "sub")
_MAX_BATCH_TENSORS = 256


def _run_in_batches(operator: Operator, run: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Handle a `_foreach_` operator. Its list arguments have one tensor or number for each position."""
    tensors = args[0]
    if not _is_worth_batching(args):
        return run(*args, **kwargs)
    results = [None] * len(tensors)
    for positions in _group_positions(args):
        outputs = _run_batch(run, positions, args, kwargs, operator.is_in_place)
        for position, output in zip(positions, outputs):
            results[position] = output
    return None if operator.is_in_place else results


def _is_worth_batching(args: Sequence[Any]) -> bool:
    tensors = args[0]
    if len(tensors) < 2 or tensors[0].dtype not in half_precision.DTYPES:
        return False
    if len(set(map(id, tensors))) < len(tensors):
        return False  # A tensor that is listed twice must be changed twice.
    for arg in args:
        if isinstance(arg, list) and (len(arg) != len(tensors) or _is_read_elsewhere(tensors, arg)):
            return False
        if isinstance(arg, torch.Tensor) and arg.dim() > 0:
            return False
    return True


def _is_read_elsewhere(tensors: list[Any], operands: list[Any]) -> bool:
    """Return whether one of the tensors is an operand at another position, where its new value may be needed."""
    identities = set(map(id, tensors))
    return any(
        id(operand) in identities and operand is not tensor for tensor, operand in zip(tensors, operands)
    )


def _group_positions(args: Sequence[Any]) -> list[list[int]]:
    """Return the positions in groups that can run as one: small tensors of one kind, with the same numbers."""
    lists = [arg for arg in args if isinstance(arg, list)]
    groups: dict[Any, list[int]] = {}
    for position, operands in enumerate(zip(*lists)):
        shape = operands[0].shape
        key: list[Any] = [position // _MAX_BATCH_TENSORS]
        can_join = len(shape) > 0
        for operand in operands:
            if isinstance(operand, torch.Tensor):
                can_join = can_join and operand.shape == shape and joining.can_join(operand)
                key.append((operand.dtype, devices.real_device(operand)))
            else:
                key.append(operand)
        groups.setdefault(tuple(key) if can_join else position, []).append(position)
    return list(groups.values())


def _run_batch(
    run: Function, positions: list[int], args: Sequence[Any], kwargs: dict[str, Any], changes_in_place: bool
) -> Sequence[Any]:
    """Run the operator once for a group of positions, and return the result for each."""
    joined_args = []
    for arg in args:
        if isinstance(arg, list):
            joined_args.append([_join([arg[position] for position in positions])])
        else:
            joined_args.append(arg)
    results = run(*joined_args, **kwargs)
    if len(positions) == 1:
        return results or []

    tensors = [args[0][position] for position in positions]
    if not changes_in_place:
        return joining.split_like(results[0], tensors)
    joining.copy_back(joined_args[0][0], tensors)
    return []


def _join(operands: list[Any]) -> Any:
    """Return some tensors as one flat tensor, or some equal numbers as one."""
    if isinstance(operands[0], torch.Tensor):
        return joining.join(operands)
    return operands[0]


def add_handlers() -> None:
    """Put the batching in front of every overload that takes a list of tensors first and has no `out=`."""
    for family in _ELEMENTWISE:
        for packet in (f"_foreach_{family}", f"_foreach_{family}_"):
            for overload in getattr(torch.ops.aten, packet).overloads():
                if not overload.endswith("out"):
                    kernel = get_kernel(packet if overload == "default" else f"{packet}.{overload}")
                    kernel.add_handler(functools.partial(_run_in_batches, kernel.operator))

"""Runs the update of Adam and AdamW with fewer kernel launches and conversions.

torchvulkan has no kernels for lists of tensors, so torch's update launches over a dozen for each parameter. Here
small parameters are updated together. 16-bit ones are widened once and rounded once, as CUDA's fused Adam does.
"""

from __future__ import annotations

import importlib
import itertools
from typing import Any, NamedTuple

import torch

from . import devices, half_precision, joining
from .patching import Function, wrap

_DTYPES = frozenset({torch.float32, *half_precision.DTYPES})
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# This limits the temporary memory of a group to about 20 MB.
_MAX_GROUP_ELEMENTS = 2**18
# The position of the gradient among a parameter's tensors. The update changes all the others.
_GRADIENT = 1


class _Entry(NamedTuple):
    """All that the update uses for one parameter."""

    tensors: tuple[Any, ...]
    """The parameter, its gradient, its two running averages and, with AMSGrad, the largest second average."""
    step: Any


def _update(original: Function, /, *lists: list[Any], **options: Any) -> None:
    """Implement `_multi_tensor_adam`. Its arguments are a list for each kind of tensor, and last the steps."""
    *tensor_lists, steps = lists
    parameters = tensor_lists[0]
    is_listed_twice = len(set(map(id, parameters))) < len(parameters)
    if is_listed_twice or options["capturable"] or options["differentiable"]:
        original(*lists, **options)
        return
    used_lists = filter(None, tensor_lists)  # The last is empty without AMSGrad.
    entries = [_Entry(tensors, step) for tensors, step in zip(zip(*used_lists), steps)]
    groups, others = _group(entries)
    for group in groups:
        _update_group(original, group, options)
    if others:
        _run(original, others, options)


def _group(entries: list[_Entry]) -> tuple[list[list[_Entry]], list[_Entry]]:
    """Return the groups of entries that can be updated as one, and the entries that gain nothing from that."""
    groups: dict[Any, list[_Entry]] = {}
    others = []
    elements = 0
    for position, entry in enumerate(entries):
        parameter = entry.tensors[0]
        if not _is_ordinary(entry):
            others.append(entry)
        elif all(map(joining.can_join, entry.tensors)):
            elements += parameter.numel()
            kind = (parameter.dtype, devices.real_device(parameter), entry.step.item())
            groups.setdefault((kind, elements // _MAX_GROUP_ELEMENTS), []).append(entry)
        elif parameter.dtype in half_precision.DTYPES:
            groups[position] = [entry]
        else:
            others.append(entry)
    return list(groups.values()), others


def _is_ordinary(entry: _Entry) -> bool:
    """Return whether an entry's tensors are plain ones on the GPU, of one shape and one real type."""
    parameter = entry.tensors[0]
    device = devices.real_device(parameter)
    if parameter.dtype not in _DTYPES or device.type != devices.BACKEND:
        return False
    for tensor in entry.tensors:
        is_alike = tensor.dtype == parameter.dtype and tensor.shape == parameter.shape
        if not is_alike or type(tensor) not in _PLAIN_TYPES or devices.real_device(tensor) != device:
            return False
    return True


def _update_group(original: Function, group: list[_Entry], options: dict[str, Any]) -> None:
    """Update a group as if it were one float32 parameter."""
    if len(group) == 1:
        _update_alone(original, group[0], options)
    else:
        _update_joined(original, group, options)
    # Autograd must notice if a graph that saved the old values is used again.
    torch.autograd.graph.increment_version([entry.tensors[0] for entry in group])


def _update_alone(original: Function, entry: _Entry, options: dict[str, Any]) -> None:
    wide = tuple(tensor.float() for tensor in entry.tensors)
    _run(original, [_Entry(wide, entry.step)], options)
    for position, tensor in enumerate(entry.tensors):
        if position != _GRADIENT and tensor is not wide[position]:
            half_precision.round_ties_away_into(tensor, wide[position])


def _update_joined(original: Function, group: list[_Entry], options: dict[str, Any]) -> None:
    """Update several parameters in one flat tensor: all the parameters, then each average, then the gradients."""
    parameters, gradients, *averages = zip(*(entry.tensors for entry in group))
    changed = list(itertools.chain(parameters, *averages))
    joined = joining.join([*changed, *gradients])
    wide = joined.float()
    size = sum(gradient.numel() for gradient in gradients)
    wide_parameters, *wide_averages, wide_gradients = wide.split(size)
    _run(original, [_Entry((wide_parameters, wide_gradients, *wide_averages), group[0].step)], options)
    for entry in group[1:]:
        entry.step.add_(1)
    if joined is not wide:
        half_precision.round_ties_away_into(joined[:-size], wide[:-size])
    joining.copy_back(joined, changed)


def _run(original: Function, entries: list[_Entry], options: dict[str, Any]) -> None:
    """Run torch's own update."""
    tensor_lists = [list(tensors) for tensors in zip(*(entry.tensors for entry in entries))]
    if not options["amsgrad"]:
        tensor_lists.append([])
    original(*tensor_lists, [entry.step for entry in entries], **options)


def install() -> None:
    # `torch.optim` deletes its attribute for this module.
    wrap(importlib.import_module("torch.optim.adam"), "_multi_tensor_adam", _update)

"""Runs an operator on the CPU, for tensors that are on the GPU."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from . import devices, fallbacks
from .kernels import Operator, find_tensors
from .patching import Function
from .substitutes import Substitution, copy_result


def _convolution_backward(gradient: Any, inputs: Any, weight: Any, *options: Any) -> Any:
    transposed, groups = options[3], options[5]
    channels = weight.size(1) * groups if transposed else weight.size(0)
    return torch.ops.aten.convolution_backward(gradient, inputs, weight, [channels], *options)


def _find_cpu_function(operator: Operator) -> Any:
    """Return the operator's function for the CPU. Convolutions have other names there."""
    if operator.name == "convolution_overrideable":
        return torch.ops.aten.convolution
    if operator.name == "convolution_backward_overrideable":
        return _convolution_backward
    return operator.overload


def run_on_cpu(
    operator: Operator,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    reason: str,
    write_back: Function = copy_result,
) -> Any:
    """Return the CPU's result on the GPU, or raise the CPU's error. `reason` follows the name in notices."""
    tensors = list(find_tensors([*args, *kwargs.values()]))
    device = _find_device(tensors, kwargs)
    if kwargs.get("device") is not None:
        kwargs = {**kwargs, "device": torch.device("cpu")}
    args = operator.restore_tensors(args)
    copies = Substitution(operator, args, kwargs, _copy_input, _copy_input, torch.Tensor.cpu)
    result = _find_cpu_function(operator)(*copies.args, **copies.kwargs)

    # Arithmetic on single numbers, such as GradScaler's at every step, costs no more than `.item()`.
    if any(tensor.dim() > 0 for tensor in tensors):
        elements = max(tensor.numel() for tensor in find_tensors([tensors, result]))
        fallbacks.record(f"aten::{operator.family} {reason}", elements)
    return copies.finish(result, write_back, lambda tensor: tensor.to(device))


def _copy_input(tensor: Any) -> Any:
    """Return a tensor on the CPU. Some kernels save what their gradient needs only if an input requires one."""
    copy = tensor.cpu()
    if tensor.requires_grad and not tensor.is_cpu:
        copy.requires_grad_()
    return copy


def _find_device(tensors: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the device that a call's result belongs on."""
    if kwargs.get("device") is not None:
        return kwargs["device"]
    for tensor in tensors:
        if not tensor.is_cpu:
            return devices.real_device(tensor)
    return torch.device("cpu")

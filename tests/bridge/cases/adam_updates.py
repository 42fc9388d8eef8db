"""Adam's update, for which the bridge joins small parameters and widens 16-bit ones."""

import functools
import sys
from unittest import mock

import torch
from expectations import matches, raises, stays_on_the_card

OPTIMIZERS = (
    torch.optim.AdamW,
    functools.partial(torch.optim.Adam, weight_decay=0.1, amsgrad=True),
    functools.partial(torch.optim.Adam, weight_decay=0.1, maximize=True),
)


def make_values():
    """Return parameters that differ in size and layout. The last is too large to be joined."""
    shapes = [(3, 2), (5,), (), (2,), (0,), (2**16 + 1,)]
    return [torch.randn(2, 4).t(), *(torch.randn(shape) for shape in shapes)]


def take_steps(make_optimizer, values, device, dtype):
    """Return the parameters, gradients and state after three steps, of which some parameters miss the first."""
    parameters = [value.to(device, dtype, copy=True).requires_grad_() for value in values]
    optimizer = make_optimizer(parameters, lr=0.1)
    for first in (2, 0, 0):
        for parameter, value in zip(parameters[first:], values[first:], strict=True):
            parameter.grad = (value.cos() + 2).to(device, dtype)
        optimizer.step()
    return [{"value": each, "gradient": each.grad, **optimizer.state[each]} for each in parameters]


def compare(actual, expected, tolerance):
    for on_device, on_cpu in zip(actual, expected, strict=True):
        assert on_device.pop("step") == on_cpu.pop("step")
        for name, tensor in on_cpu.items():
            matches(on_device[name], tensor, tolerance=tolerance)


def check_float32_matches_the_cpu():
    adam = sys.modules["_gpudoctor.bridge.adam"]
    values = make_values()
    for make_optimizer in OPTIMIZERS:
        with stays_on_the_card(), mock.patch.object(adam, "_MAX_GROUP_ELEMENTS", 12):
            actual = take_steps(make_optimizer, values, "cuda", torch.float32)
        compare(actual, take_steps(make_optimizer, values, "cpu", torch.float32), 1e-5)


def check_16_bits_match_the_cpu():
    values = make_values()
    for dtype in (torch.bfloat16, torch.float16):
        with stays_on_the_card():
            actual = take_steps(torch.optim.AdamW, values, "cuda", dtype)
        compare(actual, take_steps(torch.optim.AdamW, values, "cpu", dtype), 4 * torch.finfo(dtype).eps)


def check_a_graph_with_old_parameters_is_refused():
    parameters = [torch.ones(2, device="cuda", requires_grad=True) for _ in range(2)]
    loss = (parameters[0] * parameters[1]).sum()
    loss.backward(retain_graph=True)
    torch.optim.Adam(parameters).step()
    with raises(RuntimeError, "modified by an inplace operation"):
        loss.backward()

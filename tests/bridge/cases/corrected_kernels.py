"""Calls for which torchvulkan's own kernels give a wrong result, or a result in place of an error."""

import torch
from expectations import matches, raises
from torch import nn


def check_adding_to_a_mask_counts():
    mask, values = torch.tensor([True, False]), torch.tensor([0.5, -3.0])
    matches(mask.cuda() + 1, mask + 1)
    matches(mask.cuda() + values.cuda(), mask + values)
    matches(mask.cuda() + mask.cuda(), mask + mask)


def check_integers_are_clamped_by_fractions():
    matches(torch.arange(3).cuda().clamp(0.5, 1.5), torch.arange(3).clamp(0.5, 1.5))


def check_hardtanh_keeps_integers():
    values = torch.arange(-3, 4)
    for bounds in ((), (-1.5, 2.5)):
        matches(nn.functional.hardtanh(values.cuda(), *bounds), nn.functional.hardtanh(values, *bounds))


def check_random_tensors_of_many_dimensions():
    assert torch.randn([512] + [1] * 64, device="cuda").flatten().cpu().std() > 0.5


def check_binary_cross_entropy_refuses_values_outside_0_to_1():
    half = torch.full((2,), 0.5, device="cuda")
    matches(nn.functional.binary_cross_entropy(half, half), torch.tensor(2.0).log())
    with raises(RuntimeError, "target should be between 0 and 1"):
        nn.functional.binary_cross_entropy(half, half * 510)
    with raises(RuntimeError, "input should be between 0 and 1"):
        nn.functional.binary_cross_entropy(-half, half)


def check_invalid_shapes_are_refused():
    matrix = torch.ones(2, 3, device="cuda")
    with raises(RuntimeError, "1D tensors expected"):
        torch.dot(matrix, matrix)
    with raises(RuntimeError, "normalized_shape"):
        nn.functional.layer_norm(matrix, (2,))
    with raises(RuntimeError, "shifts and dimensions must align"):
        matrix.roll(1, (0, 1))


def check_a_mask_is_written_in_the_outputs_own_type():
    for dtype in (torch.float32, torch.int64, torch.bfloat16):
        values = torch.tensor([1, 2, 3, 0], dtype=dtype)
        matches(values.cuda().lt_(2), values.clone().lt_(2))
        matches(values.cuda().logical_not_(), values.clone().logical_not_())
        matches(torch.eq(values.cuda(), 2, out=values.cuda()), (values == 2).to(dtype))

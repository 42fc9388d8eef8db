"""Conversions between float32 and the 16-bit formats, on a driver that has neither."""

import math
import sys
from unittest import mock

import torch
from emulation import HALF_DTYPES, same_bits, without_16_bit_formats


def check_every_16_bit_value_widens_exactly():
    for dtype in HALF_DTYPES:
        values = torch.arange(2**16).to(torch.int16).view(dtype)
        with without_16_bit_formats():
            same_bits(values.cuda().float(), values.float())


def check_narrowing_rounds_as_the_cpu_does():
    high = torch.arange(2**16, dtype=torch.int32) << 16
    # Each format's ties, their neighbours, and the NaN with all bits set that NVIDIA's GPUs produce.
    low = torch.tensor([0, 0x1000, 0x1001, 0x2FFF, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF]).int()
    values = (high[:, None] | low).view(torch.float32) + torch.tensor(-0.0)  # Adding quiets signalling NaNs.
    for dtype in HALF_DTYPES:
        with without_16_bit_formats():
            same_bits(values.cuda().to(dtype), values.to(dtype))


def check_quick_rounding_differs_from_the_cpus_only_beside_a_tie():
    conversions = sys.modules["_gpudoctor.bridge.conversions"]
    high = torch.arange(2**16, dtype=torch.int32) << 16
    # A tie is 0x8000, and 0x84 is 0.002 of a step.
    low = torch.tensor([0, 1, 0x4000, 0x8000 - 0x84, 0x8000, 0x8000 + 0x84, 0xFFFF]).int()
    values = (high[:, None] | low).view(torch.float32) + torch.tensor(-0.0)
    is_tiny = (values != 0) & (values.abs() < 2**-117)
    values = values[~is_tiny]
    rounded = torch.empty(values.shape, dtype=torch.bfloat16, device="cuda")
    conversions.narrow_quickly_into(rounded, values.cuda())
    same_bits(rounded, values.bfloat16())


def check_products_round_to_a_nearest_value_and_keep_infinities_and_nans():
    conversions = sys.modules["_gpudoctor.bridge.conversions"]
    left, right = torch.randn(300, 1).bfloat16(), torch.randn(1, 200).bfloat16()
    exact = left.double() @ right.double()
    special = torch.tensor([[math.inf], [-math.inf], [math.nan], [3e38]]).bfloat16()
    factors = torch.tensor([[0, 1, 2]]).bfloat16()
    for nans_survive in (True, False):
        with (
            without_16_bit_formats(),
            mock.patch.object(conversions, "_nans_survive_a_carry", return_value=nans_survive),
        ):
            product = (left.cuda() @ right.cuda()).cpu()
            special_product = (special.cuda() @ factors.cuda()).cpu()
        assert torch.equal((product.double() - exact).abs(), (exact.bfloat16().double() - exact).abs())
        torch.testing.assert_close(special_product, special * factors, rtol=0, atol=0, equal_nan=True)


def check_a_nan_of_all_ones_stays_a_nan():
    conversions = sys.modules["_gpudoctor.bridge.conversions"]
    nans = torch.tensor([0x7FFFFFFF, -1], dtype=torch.int32).view(torch.float32).cuda()
    device = nans.untyped_storage().device
    with mock.patch.object(torch, "cat", return_value=nans):  # As if the GPU made such NaNs, as NVIDIA's do.
        assert not conversions._nans_survive_a_carry.__wrapped__(device)
    with without_16_bit_formats():
        assert nans.sum(dtype=torch.bfloat16).cpu().isnan()
        target = torch.empty_like(nans, dtype=torch.bfloat16)
        with mock.patch.object(conversions, "_nans_survive_a_carry", return_value=False):
            conversions.narrow_ties_away_into(target, nans)
        assert target.cpu().isnan().all()


def check_small_inputs_widen_alike_together_and_apart():
    scratch = sys.modules["_gpudoctor.bridge.scratch"]
    first, second = torch.randint(-9, 9, (2, 5, 7)).bfloat16()
    expressions = [
        lambda a, b: a @ b.t(),
        lambda a, b: a.t() - b.t(),
        lambda a, b: a * a,
        lambda a, b: a[1:] + b[0, 3],
        lambda a, b: a[:, ::2] * b[0, :4].expand(5, 4),
        lambda a, b: torch.addmm(b[2, :5], a, b.t()),
        lambda a, b: torch.add(a, b, out=a),
        lambda a, b: a.addcmul_(b, b),
    ]
    for is_faster in (True, False):
        with (
            without_16_bit_formats(),
            mock.patch.object(scratch, "_is_joining_faster_on", return_value=is_faster),
        ):
            for expression in expressions:
                actual = expression(first.cuda(), second.cuda())
                assert torch.equal(actual.cpu(), expression(first.clone(), second))


def check_a_given_number_is_rounded_exactly():
    just_above_a_tie = 1 + 2**-8 + 2**-20
    values = torch.tensor([0.0, 5.0], dtype=torch.bfloat16)
    with without_16_bit_formats():
        same_bits(values.cuda().clamp(max=just_above_a_tie), values.clamp(max=just_above_a_tie))


def check_operators_do_not_see_each_others_inputs():
    """Their float32 copies share a buffer, unless they are too large for it."""
    scratch = sys.modules["_gpudoctor.bridge.scratch"]
    first, second = torch.randint(-9, 9, (2, 6, 6)).bfloat16()
    for room in (2**20, 64):
        with without_16_bit_formats(), mock.patch.object(scratch, "_BUFFER_ELEMENTS", room):
            left, right = first.cuda(), second.cuda()
            kept = left[:1].sum(0, dtype=torch.float32)
            left.div_(3)
            same_bits(right.t() * right[:, ::6], second.t() * second[:, ::6])
            same_bits(right[0].expand(6, 6) @ right, second[0].expand(6, 6) @ second)
            same_bits(left, first / 3)
            same_bits(kept, first[0].float())


def check_large_tensors_convert_alike_whichever_way_is_faster():
    whole_words = sys.modules["_gpudoctor.bridge.whole_words"]
    values = torch.arange(2**16).to(torch.int16).view(torch.bfloat16).reshape(256, 256)
    numbers = values.masked_fill(values.abs() < 2**-100, 0)  # A GPU may flush tiny results.
    for is_faster in (True, False):
        with (
            without_16_bit_formats(),
            mock.patch.object(whole_words, "_is_faster_on", return_value=is_faster),
        ):
            same_bits(values.cuda().float(), values.float())
            same_bits(values.cuda().t()[::2].float(), values.t()[::2].float())
            same_bits(numbers.cuda().t() * 3, numbers.t() * 3)
            same_bits(numbers.cuda()[:, ::2].mul_(3), numbers[:, ::2] * 3)
            same_bits(numbers.cuda()[127].expand(256, 256).abs(), numbers[127].expand(256, 256).abs())


def check_conversions_of_views_and_large_tensors():
    conversions = sys.modules["_gpudoctor.bridge.conversions"]
    values = torch.randn(5, 7)
    for dtype in HALF_DTYPES:
        with without_16_bit_formats(), mock.patch.object(conversions, "_MAX_BLOCK_ELEMENTS", 8):
            same_bits(values.cuda().t()[1:].to(dtype), values.t()[1:].to(dtype))
            same_bits(values.to(dtype).cuda()[:, ::2].float(), values.to(dtype)[:, ::2].float())
            same_bits(values.cuda()[0, 0].to(dtype).double(), values[0, 0].to(dtype).double())
            assert values.cuda()[:0].to(dtype).float().shape == (0, 7)

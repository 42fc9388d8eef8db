"""Number formats other than float32. tests/bridge/operator_sweep.py covers every operator, but is slow."""

import copy
import math
import sys
from unittest import mock

import torch
from emulation import HALF_DTYPES, same_bits, without_16_bit_formats
from expectations import matches, raises, stays_on_the_card
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def check_numbers_keep_their_precision_beside_16_bit_tensors():
    for dtype in HALF_DTYPES:
        values = torch.tensor([0.1, 0.001, math.inf], dtype=dtype)
        for context in (without_16_bit_formats, stays_on_the_card):
            with context():
                same_bits(values.cuda() * 100_000.0, values * 100_000.0)
                same_bits(values.cuda().nan_to_num(), values.nan_to_num())
                assert (values.cuda() == 0.1).tolist() == [True, False, False]
                assert torch.rand(4096, dtype=dtype, device="cuda").max() < 1


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    history = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = (model(batch).float() - 1).square().mean()
        loss.backward()
        optimizer.step()
        history.append(loss.detach())
    return torch.stack(history)


def check_16_bit_transformer_trains_on_the_card():
    for dtype in HALF_DTYPES:
        model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True).to(dtype)
        batch = torch.randn(2, 5, 8).to(dtype)
        with without_16_bit_formats():
            on_device = copy.deepcopy(model).cuda()
            actual = train(on_device, batch.cuda())
        matches(actual, train(model, batch), tolerance=2 * torch.finfo(dtype).eps)
        assert on_device.linear1.weight.grad.dtype == dtype


def check_16_bit_layer_norm_saves_float32_statistics():
    batch = torch.tensor([[3.0], [5.0]], dtype=torch.bfloat16)
    with without_16_bit_formats():
        output, mean, _ = torch.native_layer_norm(batch.cuda(), (1,), None, None, 1e-5)
        same_bits(output + 1, torch.ones_like(batch))
    same_bits(mean, batch.float())


def check_operators_that_need_no_rounding_keep_every_value():
    values = torch.tensor([-3.3, 1e-30, 3e38, math.inf, -math.inf, math.nan, -math.nan], dtype=torch.bfloat16)
    with without_16_bit_formats():
        for function in (torch.abs, torch.neg, torch.relu):
            same_bits(function(values.cuda()), function(values))


def check_16_bit_batch_norm_updates_its_statistics():
    layer, batch = nn.BatchNorm1d(3).bfloat16(), torch.randn(8, 3).bfloat16()
    on_device = copy.deepcopy(layer).cuda()
    with without_16_bit_formats():
        matches(on_device(batch.cuda()), layer(batch), tolerance=2e-2)
    matches(on_device.running_mean, layer.running_mean, tolerance=1e-2)


def check_autocast_and_grad_scaler_without_driver_support():
    for dtype in HALF_DTYPES:
        model, scaler = nn.Linear(4, 2).cuda(), torch.amp.GradScaler(init_scale=256)
        before = model.weight.detach().clone()
        with without_16_bit_formats():
            with torch.autocast("cuda", dtype):
                output = model(torch.ones(3, 4, device="cuda"))
            scaler.scale(output.float().sum()).backward()
            scaler.step(torch.optim.SGD(model.parameters(), lr=1.0))
        assert output.dtype == dtype
        matches(model.weight, before.cpu() - 3)
    assert torch.cuda.is_bf16_supported()


def check_float64_has_its_full_precision():
    values = torch.tensor([100.0, 1.7e9, 1e-50], dtype=torch.float64)
    for function in (torch.exp, torch.sin, torch.log, torch.sqrt, torch.tanh, lambda x: x.softmax(0) / 3):
        matches(function(values.cuda()), function(values), tolerance=1e-15)
    leaf = torch.randn(3, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: nn.functional.gelu(x).exp_(), leaf)


def check_complex_arithmetic_and_transforms():
    signal = torch.randn(8)
    spectrum = torch.fft.rfft(signal)
    matches(torch.fft.irfft(torch.fft.rfft(signal.cuda()) * 2j), torch.fft.irfft(spectrum * 2j))
    matches(spectrum.cdouble().cuda().exp(), spectrum.cdouble().exp(), tolerance=1e-15)


def check_matrices_of_two_types_are_refused():
    with raises(RuntimeError, "same dtype"):
        torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda").bfloat16()


def check_16_bit_optimizers_match_the_cpu():
    """The parameters differ in size, layout and number of steps, so the bridge must group them."""
    values = [torch.randn(3, 2), torch.randn(5), torch.randn(2, 4).t(), torch.randn(()), torch.randn(2)]
    for optimizer_type in (torch.optim.NAdam, torch.optim.RMSprop):
        results = []
        for device in ("cuda", "cpu"):
            parameters = [value.to(device, torch.bfloat16).requires_grad_() for value in values]
            optimizer = optimizer_type(parameters, lr=0.1, foreach=True)
            with without_16_bit_formats():
                for used in (parameters[1:], parameters):
                    sum(parameter.square().sum() for parameter in used).backward()
                    optimizer.step()
            results.append(parameters)
        for actual, expected in zip(*results, strict=True):
            matches(actual, expected, tolerance=1e-2)


def check_16_bit_attention_rounds_only_its_result():
    attend = nn.functional.scaled_dot_product_attention
    for dtype in HALF_DTYPES:
        inputs = torch.randn(3, 2, 2, 5, 8).to(dtype)
        for mask in (torch.ones(5, 5).tril().bool(), torch.randn(5, 5).to(dtype)):
            on_cpu = inputs.float().requires_grad_()
            expected = attend(*on_cpu, mask if mask.dtype == torch.bool else mask.float(), scale=0.5)
            expected.sum().backward()
            on_device = inputs.cuda().requires_grad_()
            with without_16_bit_formats():
                actual = attend(*on_device, mask.cuda(), scale=0.5)
                actual.sum().backward()
                with torch.inference_mode():
                    same_bits(attend(*on_device, mask.cuda(), scale=0.5), actual.detach().cpu())
            assert actual.dtype == dtype
            matches(actual.float(), expected, tolerance=torch.finfo(dtype).eps)
            matches(on_device.grad.float(), on_cpu.grad, tolerance=torch.finfo(dtype).eps)
        with raises(RuntimeError, "same dtype"):
            attend(on_device[0], on_device[1].float(), on_device[2])


def check_a_large_bfloat16_step_runs_under_a_flop_counter():
    whole_words = sys.modules["_gpudoctor.bridge.whole_words"]
    model = nn.Linear(256, 128).to("cuda", torch.bfloat16)
    before = model.weight.detach().cpu()
    with (
        without_16_bit_formats(),
        mock.patch.object(whole_words, "_is_faster_on", return_value=True),
        FlopCounterMode(display=False) as counter,
    ):
        model(torch.ones(4, 256, dtype=torch.bfloat16, device="cuda")).sum().backward()
        torch.optim.Adam(model.parameters(), lr=0.5).step()
    assert counter.get_total_flops() == 2 * (2 * 4 * 256 * 128)
    matches(model.weight.float(), before.float() - 0.5, tolerance=torch.finfo(torch.bfloat16).eps)


def check_a_float64_number_on_the_cpu_widens_integers():
    torch.ones(1, dtype=torch.float64, device="cuda")  # From here on, the bridge looks at types.
    whole, number = torch.tensor([1, 2]), torch.tensor(100.0, dtype=torch.float64)
    matches((whole.cuda() * number).exp(), (whole * number).exp())


def check_a_tensor_in_two_lists_is_read_after_it_has_changed():
    results = []
    for device in ("cuda", "cpu"):
        tensors = [torch.tensor([1, 2]).to(device, torch.bfloat16) for _ in range(2)]
        with without_16_bit_formats():
            torch._foreach_add_(tensors, tensors[::-1])
        results.append(torch.stack(tensors))
    matches(*results)

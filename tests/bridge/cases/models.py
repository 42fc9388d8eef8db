import copy

import torch
from expectations import matches, on_card, trains_like_the_cpu
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def check_linear_regression():
    trains_like_the_cpu(nn.Linear(4, 1), torch.randn(16, 4))


def check_cnn():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2)
    )
    trains_like_the_cpu(model, torch.randn(4, 1, 8, 8))


def check_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    batch = torch.randn(2, 5, 8)
    trains_like_the_cpu(layer, batch)
    with torch.no_grad():
        matches(copy.deepcopy(layer).eval().cuda()(batch.cuda()), layer.eval()(batch))


def check_transformer_evaluates_padded_batches():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    batch, padding = torch.randn(1, 3, 8), torch.tensor([[False, False, True]])
    with torch.no_grad():
        expected = model(batch, src_key_padding_mask=padding)
        matches(model.cuda()(batch.cuda(), src_key_padding_mask=padding.cuda()), expected)


def check_export():
    model, batch = mlp(), torch.randn(8, 4)
    expected = model(batch)
    for strict in (False, True):
        program = torch.export.export(model.cuda(), (batch.cuda(),), strict=strict)
        matches(program.module()(batch.cuda()), expected)


def check_lstm():
    trains_like_the_cpu(nn.LSTM(4, 4, num_layers=2, bidirectional=True), torch.randn(3, 2, 4))


def check_gru():
    trains_like_the_cpu(nn.GRU(4, 4, batch_first=True), torch.randn(2, 3, 4))


def check_cells_without_bias():
    for cell in (nn.LSTMCell, nn.GRUCell):
        trains_like_the_cpu(cell(4, 4, bias=False), torch.randn(2, 4))


def check_packed_sequences_in_inference_mode():
    model = nn.LSTM(4, 4)
    packed = nn.utils.rnn.pack_padded_sequence(torch.randn(3, 2, 4), [2, 3], enforce_sorted=False)
    on_device = copy.deepcopy(model).cuda()
    with torch.inference_mode():
        matches(on_device(packed.cuda())[0].data, model(packed)[0].data)


def check_fused_optimizer():
    trains_like_the_cpu(
        mlp(), torch.randn(8, 4), lambda weights: torch.optim.AdamW(weights, lr=0.01, fused=True)
    )


def check_data_parallel():
    trains_like_the_cpu(mlp(), torch.randn(8, 4), wrap=nn.DataParallel)
    model, batch = mlp(), torch.randn(8, 4)
    matches(nn.DataParallel(copy.deepcopy(model))(batch), model(batch))


def check_compile():
    trains_like_the_cpu(mlp(), torch.randn(8, 4), wrap=torch.compile)
    model = mlp()
    assert torch.compile(model, mode="max-autotune")._orig_mod is model
    model.compile()
    double = torch.compile(fullgraph=True)(lambda tensor: tensor * 2)
    batch = torch.randn(8, 4)
    expected = model(batch) * 2
    matches(double(model.cuda()(batch.cuda())), expected)


def check_activation_checkpointing_replays_dropout():
    for reentrant in (False, True):
        leaf = torch.ones(64, device="cuda", requires_grad=True)
        output = checkpoint(lambda x: nn.functional.dropout(x) * x, leaf, use_reentrant=reentrant)
        output.sum().backward()
        matches(leaf.grad, 2 * output.detach().cpu())


def check_autocast():
    model, batch = mlp(), torch.randn(8, 4)
    expected = model(batch)
    for context in (torch.autocast("cuda"), torch.autocast(device_type="cuda"), torch.cuda.amp.autocast()):
        with context:
            assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
            assert torch.get_autocast_dtype("cuda") == torch.float16
            output = model.cuda()(batch.cuda())
        assert output.dtype == torch.float16 and not torch.is_autocast_enabled()
        matches(output.float(), expected, tolerance=1e-2)


def check_bfloat16_autocast_with_or_without_driver_support():
    model, batch = mlp(), torch.randn(8, 4)
    expected = model(batch)
    with torch.autocast("cuda", torch.bfloat16):
        output = model.cuda()(batch.cuda())
    assert output.dtype == torch.bfloat16
    matches(output.float(), expected, tolerance=5e-2)


def check_grad_scaler_steps_and_skips_overflow():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler(init_scale=1024)
    for factor in (1.0, float("inf")):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    matches(weight, torch.full((2,), 0.75))
    assert scaler.get_scale() == 512


def check_pinned_loader_with_workers():
    values = torch.arange(12.0)
    assert on_card(values.cuda())  # The workers fork from a process that has used the driver.
    loader = DataLoader(TensorDataset(values), batch_size=4, num_workers=2, pin_memory=True)
    matches(torch.cat([batch.to("cuda", non_blocking=True) for (batch,) in loader]), values)

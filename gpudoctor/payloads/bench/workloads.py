"""Builds the torch models that the benchmark trains, each with a batch of synthetic data."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import nn

from .runner import STANDARD_MLP, MlpShape


class TorchWorkload(NamedTuple):
    """A model, one batch for it, and its loss function."""

    model: Any
    inputs: Any
    targets: Any
    loss_function: Any


def make_linear() -> TorchWorkload:
    """Build a model that fits a straight line."""
    inputs = torch.randn(256, 1)
    targets = 3 * inputs + 1
    return TorchWorkload(nn.Linear(1, 1), inputs, targets, nn.MSELoss())


def make_mlp(shape: MlpShape = STANDARD_MLP) -> TorchWorkload:
    """Build a multilayer perceptron that classifies vectors."""
    layers = []
    for in_features, out_features in shape.layers:
        layers += [nn.Linear(in_features, out_features), nn.ReLU()]
    layers.pop()  # The output layer has no activation.
    inputs = torch.randn(shape.batch, shape.layer_sizes[0])
    targets = torch.randint(shape.layer_sizes[-1], (shape.batch,))
    return TorchWorkload(nn.Sequential(*layers), inputs, targets, nn.CrossEntropyLoss())


def make_cnn() -> TorchWorkload:
    """Build a convolutional network that classifies small images."""
    layers = []
    for in_channels, out_channels in ((3, 32), (32, 64), (64, 64)):
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))
    images = torch.randn(32, 3, 32, 32)
    labels = torch.randint(10, (32,))
    return TorchWorkload(model, images, labels, nn.CrossEntropyLoss())


def make_transformer() -> TorchWorkload:
    """Build a transformer that predicts the next token."""
    # There is no dropout: devices draw different random numbers, so their losses could not be compared.
    blocks = [nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(512, 128), *blocks, nn.Linear(128, 512), nn.Flatten(0, 1))
    tokens = torch.randint(512, (16, 64))
    next_tokens = tokens.roll(-1, 1).flatten()
    return TorchWorkload(model, tokens, next_tokens, nn.CrossEntropyLoss())


WORKLOADS: dict[str, Callable[[], TorchWorkload]] = {
    "linear": make_linear,
    "mlp": make_mlp,
    "cnn": make_cnn,
    "transformer": make_transformer,
}

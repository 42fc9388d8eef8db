"""Writes and runs a CTranslate2 encoder of one layer with random weights, so that no model is downloaded."""

from __future__ import annotations

import importlib
from typing import Any

_WIDTH = 16
_TOKENS = ("<unk>", "<s>", "</s>", "a", "b", "c", "d", "e")


def write_model(directory: str) -> None:
    """Write the model's files into a directory."""
    numpy = importlib.import_module("numpy")
    specs = importlib.import_module("ctranslate2.specs")
    generator = numpy.random.RandomState(0)

    def random_matrix(rows: int) -> Any:
        return (generator.standard_normal((rows, _WIDTH)) / 4).astype("float32")

    encoder = specs.TransformerEncoderSpec(num_layers=1, num_heads=2)
    layer = encoder.layer[0]
    encoder.embeddings[0].weight = random_matrix(len(_TOKENS))
    layer.self_attention.linear[0].weight = random_matrix(3 * _WIDTH)  # Queries, keys and values together.
    for linear in (layer.self_attention.linear[1], layer.ffn.linear_0, layer.ffn.linear_1):
        linear.weight = random_matrix(_WIDTH)
    for norm in (encoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma = numpy.ones(_WIDTH, "float32")
        norm.beta = numpy.zeros(_WIDTH, "float32")

    model = specs.TransformerEncoderModelSpec(encoder)
    model.register_vocabulary(list(_TOKENS))
    model.validate()
    model.optimize()
    model.save(directory)


def encode(directory: str, device: str) -> Any:
    """Return the encoder's output for a few tokens, as a NumPy array."""
    ctranslate2 = importlib.import_module("ctranslate2")
    encoder = ctranslate2.Encoder(directory, device=device, compute_type="float32")
    output = encoder.forward_batch([list(_TOKENS[3:])]).last_hidden_state
    if device != "cpu":
        output = output.to_device(ctranslate2.Device.cpu)
    return importlib.import_module("numpy").array(output)

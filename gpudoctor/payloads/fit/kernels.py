"""Stand-ins for what the meta device lacks. Each allocates and keeps the same tensors as the real thing."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Iterator
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from ..channel import Failure

LORA_RANK = 16
_ATTENTION_NAME = re.compile(r"attn|attention", re.IGNORECASE)
_BYTES_PER_4_BIT_WEIGHT = 0.5 + 4 / 64
"""bitsandbytes keeps a float32 scale for every 64 weights."""


class _FusedAttention(torch.autograd.Function):
    """Keeps its inputs, its output and one number a row, and never the square matrix of scores."""

    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, mask: Any) -> Any:
        *batch, heads, tokens, _ = query.shape
        output = query.new_empty((*batch, tokens, heads, value.shape[-1])).transpose(-3, -2)
        row_sums = query.new_empty(query.shape[:-1], dtype=torch.float32)
        context.save_for_backward(query, key, value, mask, output, row_sums)
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        query, key, value, mask, _, _ = context.saved_tensors
        mask_gradient = torch.empty_like(mask) if context.needs_input_grad[3] else None
        return torch.empty_like(query), torch.empty_like(key), torch.empty_like(value), mask_gradient


def _fused_attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *_: Any, **__: Any) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = attn_mask.to(query.dtype)
    # Not every fused kernel can share keys and values among heads. Count the copies that the others need.
    sharing_heads = query.shape[-3] // key.shape[-3]
    if sharing_heads > 1:
        key = key.repeat_interleave(sharing_heads, -3)
        value = value.repeat_interleave(sharing_heads, -3)
    return _FusedAttention.apply(query, key, value, attn_mask)


@contextlib.contextmanager
def card_kernels(*, fused_attention: bool, autocast: bool) -> Iterator[None]:
    """Make attention and linear layers use memory as on the card. Without the fused kernel, torch's own runs."""
    attention = _fused_attention if fused_attention else functional.scaled_dot_product_attention
    with contextlib.ExitStack() as patches:
        if autocast:
            attention = _in_16_bits(attention)
            for module, name in ((functional, "linear"), (torch, "addmm"), (torch, "matmul")):
                patches.enter_context(mock.patch.object(module, name, _in_16_bits(getattr(module, name))))
        patches.enter_context(mock.patch.object(functional, "scaled_dot_product_attention", attention))
        yield


def _in_16_bits(function: Any) -> Any:
    """Return a function that first casts its arguments, as autocast does."""

    def cast(value: Any) -> Any:
        is_float32 = torch.is_tensor(value) and value.dtype == torch.float32
        return value.to(torch.bfloat16) if is_float32 else value

    return lambda *args, **kwargs: function(*map(cast, args), **kwargs)


class _DequantizedProduct(torch.autograd.Function):
    """Multiplies by a 4-bit matrix, which is unpacked for a moment in each direction."""

    @staticmethod
    def forward(context: Any, inputs: Any, shape: tuple[int, int]) -> Any:
        context.shape = shape
        return inputs @ inputs.new_empty(shape)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient @ gradient.new_empty(context.shape).T, None


def _quantize(layers: list[tuple[str, Any, tuple[int, int]]], output_layer: Any) -> None:
    """Store the weights of all linear layers but the output's in 4 bits, as bitsandbytes does."""
    for _, layer, shape in layers:
        if layer is output_layer:
            continue
        size = int(shape[0] * shape[1] * _BYTES_PER_4_BIT_WEIGHT)
        packed = torch.empty(size, dtype=torch.uint8, device="meta")
        layer.weight = nn.Parameter(packed, requires_grad=False)
        layer.forward = lambda inputs, shape=shape: _DequantizedProduct.apply(inputs, shape)


def _add_lora(layers: list[tuple[str, Any, tuple[int, int]]]) -> None:
    """Give the projections of attention adapters in float32, as peft does."""
    projections = [(layer, shape) for name, layer, shape in layers if _ATTENTION_NAME.search(name)]
    if not projections:
        raise Failure("it has no attention layers for LoRA to adapt")
    for layer, (inputs, outputs) in projections:
        layer.lora_down = nn.Linear(inputs, LORA_RANK, bias=False, device="meta", dtype=torch.float32)
        layer.lora_up = nn.Linear(LORA_RANK, outputs, bias=False, device="meta", dtype=torch.float32)
        layer.register_forward_hook(_apply_adapter)


def _apply_adapter(layer: Any, inputs: tuple[Any, ...], output: Any) -> Any:
    update = layer.lora_up(layer.lora_down(inputs[0].float()))
    return (output + update).to(output.dtype)


def _linear_layers(model: Any) -> list[tuple[str, Any, tuple[int, int]]]:
    """Return each linear layer with its name, and its numbers of inputs and outputs."""
    layers = []
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            layers.append((name, layer, (layer.in_features, layer.out_features)))
        elif type(layer).__name__ == "Conv1D":  # GPT-2's linear layer
            layers.append((name, layer, (layer.weight.numel() // layer.nf, layer.nf)))
    return layers


def adapt(model: Any, *, four_bits: bool, lora: bool) -> None:
    """Quantize a model, or freeze it and add LoRA's adapters, or both."""
    layers = _linear_layers(model)
    if four_bits:
        _quantize(layers, model.get_output_embeddings())
    if lora:
        model.requires_grad_(False)
        _add_lora(layers)

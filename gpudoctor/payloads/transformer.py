"""Computes the operations of a language model, for the proof of torch."""

from __future__ import annotations

from typing import Any

import torch

from .compare import to_list

_BATCH = 2
_TOKENS = 24
_HEADS = 2
_HEAD_SIZE = 16
_WIDTH = _HEADS * _HEAD_SIZE
_VOCABULARY = 40
_TRAINING_STEPS = 4


def causal_mask(tokens: int) -> Any:
    """Return the mask that is added to attention's scores so that no token sees a later one."""
    return torch.full((tokens, tokens), -1e4).triu(1)


def plain_attention(query: Any, key: Any, value: Any, mask: Any) -> Any:
    """Compute attention from matrix products and softmax, with no attention kernel."""
    scores = query @ key.transpose(-2, -1) * query.size(-1) ** -0.5
    return (scores + mask).softmax(-1) @ value


class TransformerStages:
    """Computes the stages on a device in float32, or as the reference on the CPU in float64.

    The reference uses `plain_attention`, so a fault in torch's own attention cannot be on both sides.
    """

    def __init__(self, target: Any, *, use_attention_kernel: bool) -> None:
        self._target = target
        self._use_attention_kernel = use_attention_kernel

    def multiply_outer(self) -> list[float]:
        """Return a batch of outer products, as rotary position embeddings compute them.

        torch 2.13 and 2.14 send this shape of `bmm` to Triton, which needs a C compiler and Python.h.
        """
        torch.manual_seed(0)
        columns = self._random_tensor(_BATCH, _HEAD_SIZE, 1)
        rows = self._random_tensor(_BATCH, 1, _TOKENS)
        return to_list(torch.bmm(columns, rows))

    def attend(self) -> list[float]:
        """Return the output of causal attention, and the gradients of its query, key and value."""
        torch.manual_seed(0)
        shape = (_BATCH, _HEADS, _TOKENS, _HEAD_SIZE)
        inputs = [self._random_tensor(*shape).requires_grad_() for _ in range(3)]
        output = self._attention(*inputs)
        output.backward(self._random_tensor(*shape))
        numbers = to_list(output)
        for tensor in inputs:
            numbers += to_list(tensor.grad)
        return numbers

    def compute_gradients(self) -> list[float]:
        """Run one backward pass of a one-layer language model, and return the gradients of all weights."""
        weights, tokens, labels = self._make_weights_and_batch()
        self._compute_loss(weights, tokens, labels).backward()
        gradients = []
        for weight in weights.values():
            gradients += to_list(weight.grad)
        return gradients

    def train(self) -> list[float]:
        """Train the language model with AdamW, and return the loss of each step."""
        weights, tokens, labels = self._make_weights_and_batch()
        optimizer = torch.optim.AdamW(list(weights.values()), lr=1e-2)
        losses = []
        for _ in range(_TRAINING_STEPS):
            optimizer.zero_grad()
            loss = self._compute_loss(weights, tokens, labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def _compute_loss(self, weights: dict[str, Any], tokens: Any, labels: Any) -> Any:
        functional = torch.nn.functional
        hidden = functional.embedding(tokens, weights["embedding"])
        normalized = functional.layer_norm(hidden, (_WIDTH,), weights["gain"], weights["bias"])
        heads = []
        for name in ("query", "key", "value"):
            projected = functional.linear(normalized, weights[name])
            heads.append(projected.reshape(_BATCH, _TOKENS, _HEADS, _HEAD_SIZE).transpose(1, 2))
        attended = self._attention(*heads).transpose(1, 2).reshape(_BATCH * _TOKENS, _WIDTH)
        logits = functional.linear(hidden + attended, weights["output"])
        return functional.cross_entropy(logits, labels)

    def _attention(self, query: Any, key: Any, value: Any) -> Any:
        if self._use_attention_kernel:
            return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return plain_attention(query, key, value, causal_mask(_TOKENS).to(self._target))

    def _make_weights_and_batch(self) -> tuple[dict[str, Any], Any, Any]:
        """Return the model's weights by name, a batch of tokens, and the label of each token."""
        torch.manual_seed(0)
        scale = _WIDTH**-0.5
        initial = {
            "embedding": torch.randn(_VOCABULARY, _WIDTH),
            "gain": torch.randn(_WIDTH),
            "bias": torch.randn(_WIDTH) * scale,
            "query": torch.randn(_WIDTH, _WIDTH) * scale,
            "key": torch.randn(_WIDTH, _WIDTH) * scale,
            "value": torch.randn(_WIDTH, _WIDTH) * scale,
            "output": torch.randn(_VOCABULARY, _WIDTH) * scale,
        }
        weights = {name: tensor.to(self._target).requires_grad_() for name, tensor in initial.items()}
        return weights, self._random_tokens(), self._random_tokens()

    def _random_tokens(self) -> Any:
        tokens = torch.randint(_VOCABULARY, (_BATCH * _TOKENS,))
        if self._target is torch.float64:  # Indices stay integers.
            return tokens
        return tokens.to(self._target)

    def _random_tensor(self, *shape: int) -> Any:
        return torch.randn(*shape).to(self._target)

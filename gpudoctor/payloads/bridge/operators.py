"""Composes the operators that torchvulkan lacks from ones that it has.

They are registered above autograd, which then derives their gradients from the parts.
"""

from __future__ import annotations

from typing import Any

import torch

from .kernels import DISPATCH_KEY, has_kernel

# Registrations last only as long as their library.
_library = torch.library.Library("aten", "IMPL")


def _add_bias(gates: Any, bias: Any) -> Any:
    if bias is None:
        return gates
    return gates + bias


def _lstm_cell(
    input_gates: Any, hidden_gates: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Any, Any, Any]:
    """Return the new hidden state and cell state of an LSTM, and an empty workspace."""
    gates = _add_bias(input_gates, input_bias) + _add_bias(hidden_gates, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    # The last result is a workspace for the fused backward pass, which never runs.
    return output_gate.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(
    input_gates: Any, hidden_gates: Any, hidden: Any, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Any, Any]:
    """Return the new hidden state of a GRU, and an empty workspace."""
    input_reset, input_update, input_new = _add_bias(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _add_bias(hidden_gates, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    candidate = (input_new + reset * hidden_new).tanh()
    update = (input_update + hidden_update).sigmoid()
    return candidate + update * (hidden - candidate), hidden.new_empty(0)


_COMPOSITES = {"_thnn_fused_lstm_cell": _lstm_cell, "_thnn_fused_gru_cell": _gru_cell}


def install() -> None:
    """Register each composite, unless this release of torchvulkan has a kernel for it."""
    for name, composite in _COMPOSITES.items():
        if not has_kernel(name):
            # Inference mode skips the autograd key.
            for key in (f"Autograd{DISPATCH_KEY}", DISPATCH_KEY):
                _library.impl(name, composite, key)

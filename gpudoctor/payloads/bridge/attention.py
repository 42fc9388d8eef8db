"""Runs 16-bit attention in float32 from start to end.

torch's plain attention does that too, but it also converts the attention weights back, only to drop them. They are
its largest tensor, and converting them can cost more than computing them.
"""

from __future__ import annotations

from typing import Any

import torch

from . import half_precision
from .kernels import DISPATCH_KEY

# Registrations last only as long as their library.
_library = torch.library.Library("aten", "IMPL")
_torch_attention = torch.ops.aten.scaled_dot_product_attention.default.decompose


def _attend(query: Any, key: Any, value: Any, mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Implement `scaled_dot_product_attention`. torch reports any types that do not go together."""
    dtype = query.dtype
    is_16_bit = dtype in half_precision.DTYPES and key.dtype == value.dtype == dtype
    if not is_16_bit:
        return _torch_attention(query, key, value, mask, *args, **kwargs)
    if mask is not None and mask.dtype == dtype:
        mask = mask.float()
    result = _torch_attention(query.float(), key.float(), value.float(), mask, *args, **kwargs)
    return result.to(dtype)


def add_kernels() -> None:
    """Register the function above autograd, which then derives the gradients from its parts."""
    for key in (f"Autograd{DISPATCH_KEY}", DISPATCH_KEY):  # Inference mode skips the first.
        _library.impl("scaled_dot_product_attention", _attend, key)

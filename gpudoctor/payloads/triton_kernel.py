"""Holds one small Triton kernel. Triton reads a kernel's source from its file, and its names from globals."""

from __future__ import annotations

import triton  # type: ignore[import-not-found]
import triton.language as tl  # type: ignore[import-not-found]

COLUMNS = 128
"""The kernel repeats this number, because it may not read an ordinary global."""


@triton.jit
def softmax_rows(source, result):  # type: ignore[no-untyped-def]  # Triton interprets annotations.
    """Write the softmax of one row. Launch one program for each row."""
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    exponentials = tl.exp(tl.load(source + offsets))
    tl.store(result + offsets, exponentials / tl.sum(exponentials, axis=0))

"""Compares a device's numbers with the CPU's."""

from __future__ import annotations

import math
from typing import Any, Sequence

from .channel import Failure

TOLERANCE = 2e-3
"""The largest relative error that passes.

float32 kernels differ by about 1e-6, and Winograd convolutions by 1e-4. A miscompiled one differs by about 1.
"""


def relative_error(actual: Sequence[float], expected: Sequence[float]) -> float:
    """Return the largest difference, as a fraction of the largest expected value.

    The result is infinite if the lengths differ, or if any number is NaN or infinite.
    """
    if len(actual) != len(expected):
        return math.inf
    if not all(map(math.isfinite, [*actual, *expected])):
        return math.inf
    largest_difference = max(abs(a - b) for a, b in zip(actual, expected))
    largest_value = max(map(abs, expected))
    if largest_value == 0:
        return largest_difference
    return largest_difference / largest_value


def require_falling_loss(losses: Sequence[float]) -> None:
    """Raise Failure unless the last loss is below the first."""
    if not losses[-1] < losses[0]:
        raise Failure(f"the loss went from {losses[0]:.4f} to {losses[-1]:.4f}", "wrong-results")


def to_list(tensor: Any) -> list[float]:
    """Return a torch tensor's numbers, read back from its device."""
    return list(tensor.detach().cpu().flatten().tolist())

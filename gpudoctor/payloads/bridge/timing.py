"""Finds out which of two ways to get the same result is faster on a device. That depends on the driver."""

from __future__ import annotations

import time
from typing import Any

import torchvulkan

from .patching import Function

_ROUNDS = 7
_CALLS_PER_ROUND = 4


def is_faster(device: Any, first: Function, second: Function) -> bool:
    """Time both functions in turns, and compare their best times. Their first runs also compile their kernels."""
    first_times = []
    second_times = []
    for _ in range(_ROUNDS):
        first_times.append(_time(device, first))
        second_times.append(_time(device, second))
    return min(first_times) < min(second_times)


def _time(device: Any, function: Function) -> float:
    """Return the seconds that a few calls take, with the GPU's work."""
    torchvulkan.synchronize(device)
    start = time.perf_counter()
    for _ in range(_CALLS_PER_ROUND):
        function()
    torchvulkan.synchronize(device)
    return time.perf_counter() - start

"""Measures the speed and correctness of torch's matrix product in one number format."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..channel import Failure
from ..compare import TOLERANCE
from .task import BenchTask, require_small_error
from .torch_runner import TorchRunner

FORMATS = {"fp32": (torch.float32, TOLERANCE), "fp16": (torch.float16, 0.05), "bf16": (torch.bfloat16, 0.05)}
"""The dtype and the tolerance of each format.

A device that also sums in 16 bits is wrong by a few percent at the largest size.
"""

_SMALLEST_SIZE = 256
_LARGEST_SIZE = 8192
_LARGEST_QUICK_SIZE = 4096
_ENOUGH_MS = 8.0
"""Once a product takes this long, no larger size is tried.

The next size takes eight times as long, and a display driver resets a card that is busy for two seconds.
"""
_MAX_PRODUCTS_IN_BATCH = 50
_ROWS_CHECKED = 8
_BLOCK_SIZE = 1024
_ASSUMED_MEMORY_BYTES = 2 << 30


class MatrixProduct:
    """The product of two square matrices on the device, which can be timed and checked."""

    def __init__(self, runner: TorchRunner, number_format: str, size: int, task: BenchTask) -> None:
        self._runner = runner
        self._task = task
        self.size = size
        self.error = 0.0
        """The relative error that the last check found."""
        dtype, self._tolerance = FORMATS[number_format]

        torch.manual_seed(0)
        left = torch.randn(size, size).to(dtype)
        right = left.flip(0)
        self._expected_digest = _predict_digest(left, right)
        self._left = left.to(runner.device)
        self._right = right.to(runner.device)
        self._result: Any = None

        self._products_in_batch = 1
        task.time_once(self._run_batch)  # This only warms up.
        self.single_product_ms = min(task.time_once(self._run_batch), task.time_once(self._run_batch))
        # A fast card must run several products for each wait, or the figure would measure only the wait.
        self._products_in_batch = min(math.ceil(_ENOUGH_MS / self.single_product_ms), _MAX_PRODUCTS_IN_BATCH)

    def check(self) -> None:
        """Raise Failure if the last result differs from the CPU's."""
        difference = _digest(self._result.cpu()) - self._expected_digest
        self.error = float(difference.abs().max() / self._expected_digest.abs().max())
        subject = f"the products of {self.size} x {self.size} matrices"
        require_small_error(self.error, tolerance=self._tolerance, subject=subject)

    def time_and_check(self) -> float:
        """Return the median milliseconds of one product, after checking its result."""
        batch_ms = self._task.time_median(self._run_batch, share=0.6)
        self.check()
        return batch_ms / self._products_in_batch

    def _run_batch(self) -> None:
        for _ in range(self._products_in_batch):
            self._result = self._left @ self._right
        self._runner.wait_for(self._result)


def measure(runner: TorchRunner, task: BenchTask) -> None:
    """Report the TFLOPS of a large product, in the number format that the task names."""
    if task.name == "bf16" and runner.backend == "directml":
        # DirectML would abort the process instead of raising an error.
        raise Failure("DirectML has no bfloat16", "unsupported")
    product = find_large_product(runner, task.name, task)
    milliseconds = product.time_and_check()
    operations = 2 * product.size**3
    task.report(size=product.size, error=product.error, tflops=operations / milliseconds / 1e9)


def find_large_product(runner: TorchRunner, number_format: str, task: BenchTask) -> MatrixProduct:
    """Double the size of a product until it keeps the device busy, and return that product.

    Every size on the way is checked, because libraries choose their kernels by size.
    """
    free, total = runner.read_memory()
    allowed_bytes = (free or total or _ASSUMED_MEMORY_BYTES) // 2
    largest_size = _LARGEST_QUICK_SIZE if task.job["quick"] else _LARGEST_SIZE
    size = _SMALLEST_SIZE
    while True:
        product = MatrixProduct(runner, number_format, size, task)
        product.check()
        if product.single_product_ms > _ENOUGH_MS:
            return product
        size *= 2
        needed_bytes = 4 * 4 * size**2  # Two factors and two results, at four bytes a number.
        if size > largest_size or needed_bytes > allowed_bytes:
            return product


def _digest(matrix: Any) -> Any:
    """Return a few rows of a matrix, followed by the scaled sum of all its rows.

    The CPU can predict the digest of a product at little cost, yet every element of the product affects it.
    """
    size = len(matrix)
    stride = size // _ROWS_CHECKED + 3
    rows = matrix[list(range(size - 1, 0, -stride))]
    row_sum: Any = sum(block.float().sum(0, keepdim=True) for block in matrix.split(_BLOCK_SIZE))
    return torch.cat([rows.double(), row_sum.double() / math.sqrt(size)])


def _predict_digest(left: Any, right: Any) -> Any:
    """Return the digest of `left @ right` without computing the whole product."""
    left_digest = _digest(left)
    column_blocks = right.split(_BLOCK_SIZE, 1)
    return torch.cat([left_digest @ block.double() for block in column_blocks], 1)

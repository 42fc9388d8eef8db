"""Runs the benchmark on torch, with the measurements that only torch has."""

from __future__ import annotations

from typing import Any, Callable

from ..channel import Failure
from . import matmul, memory, transfer
from .task import BenchTask
from .torch_runner import TorchRunner


def connect(job: dict[str, Any]) -> TorchRunner:
    """Return torch's runner for the job's backend. If that fails and no GPU is expected, use the CPU."""
    try:
        return _MeasuringTorchRunner(job["backend"])
    except Failure:
        if job["gpu_expected"]:
            raise
        return _MeasuringTorchRunner("cpu")


class _MeasuringTorchRunner(TorchRunner):
    """Adds the measurements of matrix products, transfers and memory, which are built on TorchRunner."""

    measurements = {
        **dict.fromkeys(matmul.FORMATS, matmul.measure),
        "transfer": transfer.measure,
        "bandwidth": memory.measure_bandwidth,
        "memory": memory.measure_capacity,
    }

    def make_stress_load(self, task: BenchTask) -> Callable[[], float]:
        return matmul.find_large_product(self, "fp32", task).time_and_check

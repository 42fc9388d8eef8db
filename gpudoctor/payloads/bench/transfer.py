"""Measures the fixed costs of using a device: launching an operation, reading a result, and copying data."""

from __future__ import annotations

from typing import Any

import torch

from ..channel import Failure
from .task import BenchTask
from .torch_runner import TorchRunner

_LAUNCHES = 100
_COPIED_BYTES = 32 << 20
_TIME_SHARE = 0.2
"""The share of the task's time that each of the five figures gets."""


def measure(runner: TorchRunner, task: BenchTask) -> None:
    """Report the device's latencies, and the speed of copying to it and from it."""
    _measure_latencies(runner, task)
    _measure_copies(runner, task)


def _measure_latencies(runner: TorchRunner, task: BenchTask) -> None:
    """Report the microseconds that it takes to launch a tiny operation, and to read its result."""
    on_cpu = torch.zeros(1)
    on_device = torch.zeros(1).to(runner.device)
    device_ms = task.time_median(lambda: runner.wait_for(_launch_additions(on_device)), share=_TIME_SHARE)
    cpu_ms = task.time_median(lambda: _launch_additions(on_cpu), share=_TIME_SHARE)
    readback_ms = task.time_median(lambda: on_device.add_(1).item(), share=_TIME_SHARE)
    task.report(
        launch_us=device_ms * 1000 / _LAUNCHES,
        cpu_launch_us=cpu_ms * 1000 / _LAUNCHES,
        readback_us=readback_ms * 1000,
    )


def _launch_additions(counter: Any) -> Any:
    for _ in range(_LAUNCHES):
        counter.add_(1)
    return counter


def _measure_copies(runner: TorchRunner, task: BenchTask) -> None:
    """Report the speed of a copy in each direction, and check that the data comes back unchanged."""
    # This memory is not pinned, like the memory that a script's `.to(device)` copies.
    sent = torch.randn(_COPIED_BYTES // 4)
    on_device = torch.empty_like(sent, device=runner.device)
    returned = torch.zeros_like(sent)

    to_device_ms = task.time_median(lambda: runner.wait_for(on_device.copy_(sent)), share=_TIME_SHARE)
    task.send_heartbeat()  # gpudoctor reads the PCIe link's speed now, while the link is awake.
    from_device_ms = task.time_median(lambda: returned.copy_(on_device), share=_TIME_SHARE)
    task.report(
        to_device_gb_s=_COPIED_BYTES / to_device_ms / 1e6,
        from_device_gb_s=_COPIED_BYTES / from_device_ms / 1e6,
    )
    if not torch.equal(sent, returned):
        raise Failure("data that was copied to the device came back changed", "wrong-results")

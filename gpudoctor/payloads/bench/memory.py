"""Measures the speed of the device's memory, and how much of it holds data."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..bridge.selection import is_software_device
from ..channel import Failure
from .task import BenchTask, is_out_of_memory
from .torch_runner import TorchRunner

_MIB = 1 << 20
_FLOAT_BYTES = 4
_LARGER_THAN_CACHES = 512 * _MIB
_NOISE_LENGTH = (1 << 17) - 1
"""This is a prime, so that data which lands at a wrong address differs from what belongs there."""
_FILLED_SHARE = 0.9
"""The share of the free memory that a task may fill. The rest is left for the desktop and other programs."""
_MAX_SHARED_BYTES = 1024 * _MIB
"""The limit for a device that uses the computer's memory. Filling that would cause swapping or an OOM kill."""
_MAX_BLOCK_MIB = 256
_MIN_BATCH_MS = 10
_MAX_COPIES_IN_BATCH = 50


def measure_bandwidth(runner: TorchRunner, task: BenchTask) -> None:
    """Time a copy within the device's memory, and check the copied data."""
    wanted_bytes = min(_LARGER_THAN_CACHES, _allowed_bytes(runner, task) // 3)
    wanted_bytes = max(wanted_bytes, _MIB)
    # Intel's Xe2 and later compress memory, and would copy a constant three times as fast as real data.
    noise = torch.randn(_NOISE_LENGTH).repeat(wanted_bytes // _FLOAT_BYTES // _NOISE_LENGTH)
    source = noise.to(runner.device)
    target = torch.zeros_like(source)

    def copy(count: int) -> None:
        for _ in range(count):
            target.copy_(source)
        runner.wait_for(target)

    task.time_once(lambda: copy(1))  # This only warms up.
    one_copy_ms = task.time_once(lambda: copy(1))
    copies = min(math.ceil(_MIN_BATCH_MS / one_copy_ms), _MAX_COPIES_IN_BATCH)
    batch_ms = task.time_median(lambda: copy(copies), share=0.5)
    # Every byte is read once and written once.
    moved_bytes = 2 * _FLOAT_BYTES * len(noise) * copies
    task.report(gb_s=moved_bytes / batch_ms / 1e6)
    if not torch.equal(target.cpu(), noise):
        raise Failure("a copy within the device's memory changed the data", "wrong-results")


def measure_capacity(runner: TorchRunner, task: BenchTask) -> None:
    """Fill the device's memory with blocks of known data, and check that every block keeps its data."""
    free, total = runner.read_memory()
    task.report(free_bytes=free, total_bytes=total)
    allowed_bytes = _allowed_bytes(runner, task)
    block_mib = min(_MAX_BLOCK_MIB, allowed_bytes // 8 // _MIB)
    block_bytes = max(block_mib, 1) * _MIB

    blocks, refused = _fill_memory(runner, task, block_bytes=block_bytes, count=allowed_bytes // block_bytes)
    usable_bytes = len(blocks) * block_bytes if refused else free
    task.report(usable_bytes=usable_bytes, refused=refused)
    if refused and len(blocks) > 1:
        blocks.pop()  # The check needs a little memory of its own.

    # The check comes after all the writes, so that it finds a block that a later one has overwritten.
    for index, block in enumerate(blocks):
        if not _is_filled_with(block, _fill_value(index)):
            offset_mib = index * block_bytes // _MIB
            raise Failure(f"memory lost data, {offset_mib} MiB into what was filled", "wrong-results")
        task.send_heartbeat_if_due()
    task.report(checked_bytes=len(blocks) * block_bytes)


def _fill_memory(
    runner: TorchRunner, task: BenchTask, *, block_bytes: int, count: int
) -> tuple[list[Any], bool]:
    """Allocate up to `count` blocks while there is time. Return them, and whether the device refused one."""
    blocks: list[Any] = []
    for index in range(count):
        if blocks and task.elapsed >= 2 * task.seconds:
            break
        try:
            blocks.append(
                torch.full((block_bytes // _FLOAT_BYTES,), _fill_value(index), device=runner.device)
            )
            runner.wait_for(blocks[-1])
        except Exception as error:
            if blocks and is_out_of_memory(error):
                return blocks, True
            raise
        task.send_heartbeat_if_due()
    return blocks, False


def _allowed_bytes(runner: TorchRunner, task: BenchTask) -> int:
    """Return how many bytes of the device's memory a task may use."""
    free, total = runner.read_memory()
    if free is not None and not _uses_computer_memory(runner.device_info, task.job["integrated"]):
        return int(free * _FILLED_SHARE)
    known_bytes = free or total
    if not known_bytes:
        return _MAX_SHARED_BYTES
    return min(known_bytes // 4, _MAX_SHARED_BYTES)


def _uses_computer_memory(device_info: dict[str, Any], integrated_gpus: list[str]) -> bool:
    """Return whether a device has no memory of its own. `integrated_gpus` holds slots and device IDs."""
    if device_info.get("integrated"):
        return True
    if device_info.get("slot") in integrated_gpus or device_info.get("device_id") in integrated_gpus:
        return True
    return is_software_device(device_info["name"])


def _fill_value(index: int) -> float:
    """Return a number that differs for each block, is exact in float32, and mixes ones and zeros in its bits."""
    bits = 0xAAAAAA if index % 2 else 0xD55555
    return float(bits + index)


def _is_filled_with(tensor: Any, value: float) -> bool:
    return bool(tensor.min().item() == value == tensor.max().item())

"""Decides whether two runs of a script computed the same losses, or why that cannot be told."""

import math
from collections.abc import Sequence

from gpudoctor.bench.script.runs import ScriptRun
from gpudoctor.model.record import Record
from gpudoctor.payloads.compare import relative_error

TOLERANCE = 0.01
"""Wider than for bench's own models: Adam amplifies rounding, and convolutions use TF32 by default."""
LOW_PRECISION_TOLERANCE = 0.05
REPEAT_TOLERANCE = 1e-4
"""How far two runs on one CPU may differ."""
_CHECKSUM_TOLERANCE = 1e-3


class LossComparison(Record):
    """Whether the losses agree, and a sentence that says so. `correct` is None if they cannot be compared."""

    correct: bool | None
    detail: str
    error: float | None = None


def not_comparable(reason: str) -> LossComparison:
    return LossComparison(None, f"The losses cannot be compared: {reason}.")


def difference(actual: Sequence[float | None], expected: Sequence[float | None]) -> float:
    """Return the largest relative difference. It is infinite if a number is missing, NaN or infinite."""
    if not actual or not expected:
        return math.inf
    return relative_error(_with_nan(actual), _with_nan(expected))


def loss_difference(actual: Sequence[float | None], expected: Sequence[float | None]) -> float:
    """Return the difference over the steps that both runs made. A slow run is stopped sooner."""
    count = min(len(actual), len(expected))
    return difference(actual[:count], expected[:count])


def _with_nan(numbers: Sequence[float | None]) -> list[float]:
    return [math.nan if number is None else number for number in numbers]


def compare_with_cpu(device: ScriptRun, cpu: ScriptRun) -> LossComparison:
    """Compare the losses of the first steps on the GPU with those on the CPU."""
    obstacle = _find_obstacle(device, cpu)
    if obstacle:
        return not_comparable(obstacle)
    if None in device.losses:
        return LossComparison(False, "The loss is NaN or infinite on the GPU, and not on the CPU.")

    tolerance = TOLERANCE
    if device.inspected is None or device.inspected.low_precision_ms:
        tolerance = LOW_PRECISION_TOLERANCE
    # After an update that only the GPU has skipped, the two runs have different weights.
    if device.overflowed:
        error = difference(device.losses[:1], cpu.losses[:1])
    else:
        error = loss_difference(device.losses, cpu.losses)
    if error <= tolerance:
        return LossComparison(True, f"The first losses match the CPU's, within {error:.0e}.", error)
    return LossComparison(False, f"The first losses differ from the CPU's by {error:.1%}.", error)


def _find_obstacle(device: ScriptRun, cpu: ScriptRun) -> str | None:
    """Return why the two runs need not agree, even on a healthy GPU."""
    if not device.losses or not cpu.losses:
        return "the script does not call backward() on a single number"
    if None in cpu.losses:
        return "the loss is NaN or infinite on the CPU too, so look for the cause in the script"
    if device.inspected and device.inspected.dropouts:
        return "the model uses dropout, and each device draws different random numbers. Set dropout to 0 to compare"
    if device.device_random:
        return "the script draws random numbers on the GPU, as dropout does, and the CPU draws different ones"
    if _start_differently(device, cpu):
        return "the two runs began with different data or weights"
    return None


def _start_differently(device: ScriptRun, cpu: ScriptRun) -> bool:
    if len(device.checksums) != len(cpu.checksums):
        return True
    for on_device, on_cpu in zip(device.checksums, cpu.checksums, strict=True):
        if on_device != on_cpu and difference([on_device], [on_cpu]) > _CHECKSUM_TOLERANCE:
            return True
    return False

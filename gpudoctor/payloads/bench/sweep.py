"""Times one MLP at growing sizes on the device and on the CPU, to find where the device becomes faster."""

from __future__ import annotations

import statistics
from typing import Any

from ..compare import TOLERANCE, relative_error
from .runner import FrameworkRunner, MlpShape, Placement
from .task import BenchTask, is_out_of_memory, require_small_error

WIDTHS = (16, 128, 512, 2048)
BATCHES = (16, 256, 2048)

# The time for the whole sweep and for one timing, as multiples of the task's `seconds`.
_SWEEP_SHARE = 10
_TIMING_SHARE = 0.15

_MIN_POINTS = 4
_MIN_STEPS = 4
"""Every size runs at least this many steps: one to compare the loss, and three to time."""


def measure(runner: FrameworkRunner, task: BenchTask) -> None:
    """Report a point for each size, from the smallest up, until time or memory runs out."""
    points: list[dict[str, Any]] = []
    remaining_ms = _SWEEP_SHARE * task.seconds * 1000
    # Each point has two timings, one on the device and one on the CPU.
    min_point_ms = 2 * _TIMING_SHARE * task.seconds * 1000
    # Predictions use the best rate so far, because a small step is all overhead and says little about a large one.
    best_ms_per_work = float("inf")

    for shape in _list_shapes():
        work = _estimate_work(shape)
        predicted_ms = _MIN_STEPS * work * best_ms_per_work
        if len(points) >= _MIN_POINTS and predicted_ms > remaining_ms:
            task.report(stopped="time")
            return
        try:
            point = _measure_point(runner, shape, task)
        except Exception as error:
            if points and is_out_of_memory(error):
                task.report(stopped="memory")
                return
            raise
        points.append(point)
        task.report(points=points)

        step_ms = point["device_ms"] + point["cpu_ms"]
        best_ms_per_work = min(best_ms_per_work, step_ms / work)
        # Compiling is not counted, or a framework that compiles every size would never reach a large one.
        remaining_ms -= max(_MIN_STEPS * step_ms, min_point_ms)


def _list_shapes() -> list[MlpShape]:
    """Return every combination of width and batch, with the least work first."""
    shapes = []
    for width in WIDTHS:
        for batch in BATCHES:
            shapes.append(MlpShape(layer_sizes=(width, width, width, 10), batch=batch))
    return sorted(shapes, key=_estimate_work)


def _estimate_work(shape: MlpShape) -> int:
    return shape.parameter_count * shape.batch


def _measure_point(runner: FrameworkRunner, shape: MlpShape, task: BenchTask) -> dict[str, Any]:
    """Time one size on the device and on the CPU, and check that their first losses match."""
    width = shape.layer_sizes[0]
    device_loss, device_ms = _train_and_time(runner, shape, "device", task)

    # The job has the CPU's time if it was already measured for another device.
    cpu_ms = task.job["cpu"].get(f"{width}x{shape.batch}")
    if cpu_ms:
        cpu_loss = runner.make_trainer(shape, "cpu").step()
    else:
        cpu_loss, cpu_ms = _train_and_time(runner, shape, "cpu", task)

    error = relative_error([device_loss], [cpu_loss])
    require_small_error(
        error, tolerance=TOLERANCE, subject=f"the losses at width {width}, batch {shape.batch}"
    )
    return {
        "width": width,
        "batch": shape.batch,
        "parameters": shape.parameter_count,
        "device_ms": device_ms,
        "cpu_ms": cpu_ms,
    }


def _train_and_time(
    runner: FrameworkRunner, shape: MlpShape, placement: Placement, task: BenchTask
) -> tuple[float, float]:
    """Return the loss of the first step, and the median milliseconds of the later steps."""
    trainer = runner.make_trainer(shape, placement)
    first_loss = trainer.step()
    times_ms = task.time_repeatedly(trainer.step, share=_TIMING_SHARE)
    return first_loss, statistics.median(times_ms)

"""Trains a model on the device and on the CPU, compares the numbers, and times both."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..compare import TOLERANCE, relative_error, require_falling_loss
from .runner import FrameworkRunner, Trainer
from .task import BenchTask, require_small_error, summarize_times

COMPARED_STEPS = 4
"""How many steps are compared with the CPU's. They also compile the kernels and warm the caches."""
GRADIENT_TOLERANCE = 0.05
"""Rounding flips a few ReLUs and pooling ties, which can move a layer's gradient by a percent."""


class FirstSteps(NamedTuple):
    """The results of the steps that are compared."""

    losses: list[float]
    gradients: list[Any]
    """The gradients of the very first step."""
    times_ms: list[float]


def measure(runner: FrameworkRunner, task: BenchTask) -> None:
    """Time the model that the task names, and raise Failure if the device's numbers are wrong."""
    trainer = runner.make_trainer(task.name, "device")
    actual = run_first_steps(trainer, task)
    task.report(device=_time_steps(trainer, actual, task))

    trainer = runner.make_trainer(task.name, runner.reference_placement)
    expected = run_first_steps(trainer, task)
    if runner.backend != "cpu":
        # The job has the CPU's times if they were already measured for another device.
        cpu_times = task.job["cpu"].get(task.name)
        if not cpu_times:
            cpu_times = _time_steps(trainer, expected, task)
        task.report(cpu=cpu_times)

    task.report(
        error=relative_error(actual.losses, expected.losses),
        gradient_error=_gradient_error(actual.gradients, expected.gradients),
    )
    check_first_steps(actual, expected=expected)


def run_first_steps(trainer: Trainer, task: BenchTask) -> FirstSteps:
    """Run and time the steps that are compared."""
    losses: list[float] = []

    def step() -> None:
        losses.append(trainer.step())

    times_ms = [task.time_once(step)]
    gradients = trainer.gradients()
    for _ in range(COMPARED_STEPS - 1):
        times_ms.append(task.time_once(step))
    return FirstSteps(losses=losses, gradients=gradients, times_ms=times_ms)


def check_first_steps(actual: FirstSteps, *, expected: FirstSteps) -> None:
    """Raise Failure unless the losses and gradients match the expected ones, and the loss falls."""
    loss_error = relative_error(actual.losses, expected.losses)
    require_small_error(loss_error, tolerance=TOLERANCE, subject="the losses")
    # A few steps barely move the loss, so the losses alone would hide a wrong backward pass.
    gradient_error = _gradient_error(actual.gradients, expected.gradients)
    require_small_error(gradient_error, tolerance=GRADIENT_TOLERANCE, subject="the gradients")
    require_falling_loss(actual.losses)


def _gradient_error(actual: list[Any], expected: list[Any]) -> float:
    """Return the worst layer's distance from its expected gradient, as a fraction of that gradient's norm."""
    norms = [_norm(gradient) for gradient in expected]
    # The gradient of a bias before a batch norm is only rounding noise, so tiny norms are raised to this.
    smallest_norm = max(norms) / 100
    if smallest_norm == 0:
        smallest_norm = 1.0

    worst = 0.0
    for actual_gradient, expected_gradient, norm in zip(actual, expected, norms):
        error = _norm(actual_gradient - expected_gradient) / max(norm, smallest_norm)
        if not math.isfinite(error):
            return math.inf
        worst = max(worst, error)
    return worst


def _norm(array: Any) -> float:
    return math.sqrt(float((array * array).sum()))


def _time_steps(trainer: Trainer, first_steps: FirstSteps, task: BenchTask) -> dict[str, float]:
    """Time more steps, unless the device is so slow that the first steps already used the task's time."""
    first_ms, *times_ms = first_steps.times_ms
    if sum(times_ms) <= task.seconds * 1000:
        times_ms = task.time_repeatedly(trainer.step)
    return summarize_times(first_ms, times_ms)

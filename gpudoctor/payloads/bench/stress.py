"""Keeps the device under load, and checks the same training against the CPU again and again."""

from __future__ import annotations

import math

from ..channel import Failure
from .runner import FrameworkRunner
from .task import BenchTask
from .training import FirstSteps, check_first_steps, run_first_steps


def measure(runner: FrameworkRunner, task: BenchTask) -> None:
    """Run rounds of load and checks until the job's `stress_s` seconds have passed."""
    models = [name for name in runner.models if name in task.job["models"]]
    if not models:
        models = ["mlp"]
    expected = {}
    for name in models:
        expected[name] = run_first_steps(runner.make_trainer(name, runner.reference_placement), task)
    run_load = runner.make_stress_load(task)

    total_seconds = task.job["stress_s"]
    total_minutes = math.ceil(total_seconds / 60)
    preparation_seconds = task.elapsed

    def seconds_under_load() -> float:
        # `stressed_s` is the time that earlier processes spent on this test before they failed.
        return float(task.job["stressed_s"] + task.elapsed - preparation_seconds)

    seconds = seconds_under_load()
    while seconds < total_seconds:
        minute = int(seconds // 60) + 1
        task.begin_stage(f"stress, minute {minute} of {total_minutes}")
        load_ms = run_load()
        for name in models:
            _check_model(runner, task, name, expected[name])
        seconds = seconds_under_load()
        task.report(round_load_ms=load_ms, seconds=seconds)


def _check_model(runner: FrameworkRunner, task: BenchTask, name: str, expected: FirstSteps) -> None:
    """Train a model from its start on the device. If the numbers are wrong, raise a Failure that names it."""
    try:
        actual = run_first_steps(runner.make_trainer(name, "device"), task)
        check_first_steps(actual, expected=expected)
    except Failure as failure:
        raise Failure(f"{name}: {failure}", failure.outcome) from None

"""Runs the benchmark's tasks on one device, and sends each task's figures as soon as it has them."""

from __future__ import annotations

import gc
import importlib
import os
import traceback
from typing import Any, Callable

from ..channel import MAX_DETAIL_LENGTH, Failure, describe_error, report_errors, send
from . import fallbacks, stress, sweep, training
from .runner import FrameworkRunner
from .task import BenchTask, is_out_of_memory, is_unsupported

_OPTIONAL_TASKS = ("fp16", "bf16")
"""A healthy device may lack these number formats."""
_COMMON_MEASUREMENTS = {"sweep": sweep.measure, "stress": stress.measure}


def main(job: dict[str, Any]) -> None:
    """Import the framework, open the device at the job's `index`, and run the job's tasks on it."""
    # The proof forbids CPU fallbacks. The benchmark lets them happen, as a script would, and names them.
    os.environ["TORCHVULKAN_STRICT"] = "0"
    with report_errors():
        send(stage=f"importing {job['framework']}")
        framework_module = importlib.import_module(f".with_{job['framework']}", __name__)
        runner: FrameworkRunner = framework_module.connect(job)
        send(version=runner.version, backend=runner.backend, devices=runner.devices)

        highest_index = max([job["index"], *job["chosen"]])
        if highest_index >= len(runner.devices):
            raise Failure("there is no such device")
        send(stage="opening the device")
        runner.open_device(job["index"])
        send(opened=True)

        for name in job["tasks"]:
            if runner.backend == "cpu" and name in job["not_on_cpu"]:
                continue
            outcome = _run_task(runner, BenchTask(name, job))
            if outcome == "failed":
                # After an error, CUDA and HIP fail every later call, so the other tasks need a new process.
                break
            gc.collect()
            runner.release_memory()
        send(outcome="passed")


def _run_task(runner: FrameworkRunner, task: BenchTask) -> str:
    """Run one task, send how it ended, and return its outcome."""
    task.begin()
    with fallbacks.collect() as operations_on_cpu:
        outcome, detail = _measure(runner, task)
    if operations_on_cpu and task.name in _OPTIONAL_TASKS and outcome == "passed":
        outcome = "unsupported"
        detail = "it runs on the CPU instead"
        task.report(tflops=None)
    task.report(outcome=outcome, detail=detail, fallbacks=sorted(operations_on_cpu))
    return outcome


def _measure(runner: FrameworkRunner, task: BenchTask) -> tuple[str, str]:
    """Take the task's measurement, and return its outcome and a detail that explains the outcome."""
    measure = _find_measurement(runner, task.name)
    try:
        measure(runner, task)
    except Failure as failure:
        return failure.outcome, str(failure)
    except Exception as error:
        traceback.print_exc()
        return _classify_error(error, task), describe_error(error)[:MAX_DETAIL_LENGTH]
    return "passed", ""


def _find_measurement(runner: FrameworkRunner, name: str) -> Callable[[Any, BenchTask], None]:
    """Return the function that runs a task. A name that no table has is the name of a model to train."""
    if name in runner.measurements:
        return runner.measurements[name]
    if name in _COMMON_MEASUREMENTS:
        return _COMMON_MEASUREMENTS[name]
    return training.measure


def _classify_error(error: Exception, task: BenchTask) -> str:
    if is_out_of_memory(error):
        return "out-of-memory"
    if task.name in _OPTIONAL_TASKS and is_unsupported(error):
        return "unsupported"
    return "failed"

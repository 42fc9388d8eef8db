"""The work that a setting is tried on: the user's script, bench's models, or all-reduce."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from gpudoctor.bench import distributed
from gpudoctor.bench.device_runner import DeviceRunner
from gpudoctor.bench.options import BenchOptions
from gpudoctor.bench.results import MatmulResult, TaskResult, WorkloadResult
from gpudoctor.bench.script.runs import TrainingScript, run_script
from gpudoctor.bench.target import BenchTarget
from gpudoctor.bench.tune.judging import Trial
from gpudoctor.model.errors import GpuDoctorError

_CACHE_VARIABLES = (
    "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR",
    "TORCHVULKAN_CACHE_DIR",
)  # fmt: skip
_TASKS = ("mlp", "cnn", "transformer", "fp16")
_TIMING_S = 0.5
_ALL_REDUCE_TIMEOUT_S = 60


@contextlib.contextmanager
def _isolated(variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the variables of a run that has empty caches, and none of the settings that were kept before."""
    with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as directory:
        caches = {}
        for name in _CACHE_VARIABLES:
            caches[name] = os.path.join(directory, name.lower())
            os.mkdir(caches[name])
        yield {**caches, "GPUDOCTOR_TUNED": "0", **variables}


def try_script(target: BenchTarget, script: TrainingScript, variables: Mapping[str, str]) -> Trial:
    """Run the user's script for a few steps."""
    with _isolated(variables) as environment:
        run = run_script(target, script, lambda stage: None, variables=environment)
    if run.outcome != "passed":
        return Trial(f"the script {run.outcome} ({run.detail})")
    if not run.timed_steps or not run.losses:
        return Trial("the script did not train for two steps")
    if not run.on_gpu and target.backend != "cpu":
        return Trial("the script did not use the GPU")
    return Trial(
        times_ms={"a step": run.step_ms},
        first_ms=run.steps[0].ms,
        reserved_bytes=run.reserved_bytes,
        losses=run.losses,
        gradient_norm=run.gradient_norm,
    )


def try_models(target: BenchTarget, timeout: float, variables: Mapping[str, str]) -> Trial:
    """Train bench's models on the first device. Each checks its own numbers against the CPU's."""
    job = {"index": 0, "chosen": (), "quick": True, "seconds": _TIMING_S, "cpu": {}}
    with _isolated(variables) as environment:
        runner = DeviceRunner(target, job, timeout, lambda stage: None, environment)
        return _trial_of(runner.measure(_TASKS))


def try_all_reduce(target: BenchTarget, timeout: float, variables: Mapping[str, str]) -> Trial:
    """Run all-reduce between the GPUs. It checks every sum."""
    options = BenchOptions(timeout=min(timeout, _ALL_REDUCE_TIMEOUT_S), distributed=True)
    try:
        with _isolated(variables) as environment:
            run = distributed.measure(target, options, lambda stage: None, environment)
    except GpuDoctorError as error:
        return Trial(error.message.rstrip("."))
    if run.backend == "cpu":
        return Trial("all-reduce does not run between the GPUs here")
    if not run.correct:
        return Trial(run.devices[0].verdict[0].rstrip("."))
    return _trial_of(run.workloads)


def _trial_of(results: Sequence[TaskResult]) -> Trial:
    times_ms = {}
    first_ms = 0.0
    for result in results:
        if not result.correct:
            return Trial(f"{result.name}: {result.outcome} ({result.detail})")
        if isinstance(result, WorkloadResult) and result.device:
            times_ms[result.name] = result.device.median_ms
            first_ms += result.device.first_ms
        elif isinstance(result, MatmulResult) and result.tflops:
            times_ms[f"{result.name} matmul"] = 1000 / result.tflops  # the time of 10^12 calculations
    return Trial(times_ms=times_ms, first_ms=first_ms)

"""Runs the user's script once under the payload, and reads what the payload measured."""

import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from gpudoctor.bench.target import BenchTarget
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.record import Record
from gpudoctor.proof import merge_messages, run_payload
from gpudoctor.system.host import user_environment
from gpudoctor.text import hide_secrets

DEFAULT_STEPS = 20
_TIMING_LIMIT_S = 20
"""Slow steps are timed for this long, even if that gives fewer than were asked for."""
_LOG_LINES_SHOWN = 12
_HIDDEN_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}


class TrainingScript(Record):
    """A script with its arguments, and how to measure it."""

    path: str
    arguments: tuple[str, ...]
    timeout: float
    steps: int = DEFAULT_STEPS

    def __post_init__(self) -> None:
        if not os.path.isfile(self.path):
            raise UsageError(
                f"There is no script {self.path!r}.",
                "Name a Python file that trains a model. gpudoctor's own options go before it.",
            )
        if self.path.endswith(".ipynb"):
            raise UsageError(
                f"{self.path} is a notebook, not a script.", "`jupyter nbconvert --to script` converts it."
            )


class Step(Record):
    """One training step."""

    phase: str
    """`warm-up`, `inspected` or `timed`."""
    ms: float
    loader_ms: float = 0


class InspectedStep(Record):
    """What one step did on the device. The times were taken with a wait after every operation."""

    operations: int = 0
    work: float = 0
    """The number of arithmetic steps, roughly."""
    compute_ms: float = 0
    float32_ms: float = 0
    """The time of matrix products, convolutions and attention in float32."""
    low_precision_ms: float = 0
    """The same in 16 bits or in TF32."""
    idle_ms: float = 0
    copy_count: int = 0
    copy_ms: float = 0
    copy_bytes: int = 0
    repeated_bytes: int = 0
    """The size of the tensors that were also copied to the device in the step before."""
    read_count: int = 0
    read_ms: float = 0
    dropouts: int = 0
    fallbacks: tuple[str, ...] = ()
    lines: dict[str, str] = {}
    """The line of the user's code that costs the most, for each of `idle`, `copy` and `read`."""


class ScriptPlacement(Record):
    """The device that a script trains on."""

    type: str = "cpu"
    index: int = 0
    name: str = "CPU"
    sees_gpu: bool = True
    """Whether torch offered the script a GPU."""


class ScriptRun(Record):
    """One run of a script. What was measured before a failure is kept."""

    outcome: str = "passed"
    detail: str = ""
    log: str = ""
    placement: ScriptPlacement = ScriptPlacement()
    steps: tuple[Step, ...] = ()
    inspected: InspectedStep | None = None
    losses: tuple[float | None, ...] = ()
    """Those of the first steps. None stands for NaN or infinity."""
    checksums: tuple[float | None, ...] = ()
    """Those of the first inputs and weights."""
    gradient_norm: float | None = None
    """That of the first step, if it is finite and the script has an optimizer."""
    overflowed: bool = False
    """A GradScaler has skipped an update, which is normal in the first steps in float16."""
    device_random: bool = False
    peak_bytes: int | None = None
    reserved_bytes: int | None = None
    stopped: bool = False
    """False if the script ended by itself."""

    @property
    def on_gpu(self) -> bool:
        return self.placement.type != "cpu"

    @property
    def timed_steps(self) -> list[Step]:
        """The timed steps or, if the script ended before those, the warm-up steps after the first."""
        timed = [step for step in self.steps if step.phase == "timed"]
        return timed or [step for step in self.steps[1:] if step.phase == "warm-up"]

    @property
    def loader_ms(self) -> float:
        """The mean wait for a DataLoader. Workers deliver batches in bursts, so a median could be zero."""
        return statistics.fmean(step.loader_ms for step in self.timed_steps)

    @property
    def step_ms(self) -> float:
        """The usual time of a step."""
        return statistics.median(step.ms - step.loader_ms for step in self.timed_steps) + self.loader_ms


def run_script(
    target: BenchTarget,
    script: TrainingScript,
    on_stage: Callable[[str], None],
    *,
    inspect: bool = False,
    hide_gpu: bool = False,
    variables: Mapping[str, str] | None = None,
) -> ScriptRun:
    """Run the script in the current directory, with the user's variables, until its steps are measured."""
    job = {
        "script": script.path,
        "arguments": script.arguments,
        "steps": script.steps,
        "seconds": _TIMING_LIMIT_S,
        "inspect": inspect,
        "hide_gpu": hide_gpu,
    }
    # A proof forbids CPU fallbacks and TF32. A script runs as it always does.
    environment = {"TORCHVULKAN_STRICT": "0", **user_environment(), "PYTHONUNBUFFERED": "1"}
    if hide_gpu:
        environment.update(_HIDDEN_GPUS)
    environment.update(variables or {})
    verdict = run_payload(
        target.python,
        "bench.script",
        job,
        script.timeout,
        on_stage,
        variables=environment,
        directory=Path.cwd(),
    )

    fields = merge_messages(verdict.messages)
    fields["steps"] = [message["step"] for message in verdict.messages if "step" in message]
    fields["inspected"] = _combine_inspections(verdict.messages)
    fields.update(outcome=verdict.outcome, detail=hide_secrets(verdict.detail), log=hide_secrets(verdict.log))
    return msgspec.convert(fields, ScriptRun)


def _combine_inspections(messages: tuple[dict[str, Any], ...]) -> dict[str, Any] | None:
    """Return the last inspected step, with the lowest of each cost, so that one slow moment is not blamed."""
    inspections = [message["inspected"] for message in messages if message.get("inspected")]
    if not inspections:
        return None
    combined: dict[str, Any] = dict(inspections[-1])
    for name in ("idle_ms", "copy_ms", "copy_count", "read_ms", "read_count"):
        combined[name] = min(inspection.get(name, 0) for inspection in inspections)
    return combined


def require_steps(run: ScriptRun, script: TrainingScript) -> None:
    """Raise GpuDoctorError unless the script ran well, and for long enough to be timed."""
    last_lines = "\n".join(run.log.splitlines()[-_LOG_LINES_SHOWN:])
    output = f"Its last output was:\n{last_lines}\n" if last_lines else ""
    if run.outcome == "hung":
        raise GpuDoctorError(
            f"{script.path} did not finish a training step: {run.detail}.",
            f"{output}If it needs longer to load or to evaluate, raise --timeout.",
        )
    if run.outcome != "passed":
        raise GpuDoctorError(
            f"{script.path} failed: {run.detail}",
            f"{output}`gpudoctor run` runs a script in full, and explains its error.",
        )
    if not run.timed_steps:
        raise GpuDoctorError(
            f"{script.path} ended after {len(run.steps)} of the 2 training steps that are needed to time it.",
            f"{output}A step is a call of a torch optimizer's step(), or of backward() if there is no optimizer. "
            "Steps in other processes are not seen.",
        )

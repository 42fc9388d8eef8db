"""Runs a script on the GPU and on the CPU, compares the two, and names the reasons for its speed."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.bench import capabilities
from gpudoctor.bench.devices import ListedDevice, device_kind
from gpudoctor.bench.options import BenchOptions
from gpudoctor.bench.results import DeviceHint, DeviceResult
from gpudoctor.bench.script import losses, reasons
from gpudoctor.bench.script.losses import LossComparison, not_comparable
from gpudoctor.bench.script.runs import ScriptRun, TrainingScript, require_steps, run_script
from gpudoctor.bench.suite import Suite, cpu_load_note
from gpudoctor.bench.target import BenchTarget
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record

_CPU_ARGUMENT_ADVICE = "If it has an option for the CPU, pass that with --cpu-arg"


class ScriptResult(Record, kw_only=True):
    """The `script` object of the JSON output."""

    path: str
    device: str
    correct: bool | None
    """None if the losses cannot be compared."""
    detail: str
    error: float | None = None
    steps: int
    device_ms: float | None = None
    cpu_ms: float | None = None
    peak_bytes: int | None = None
    fallbacks: tuple[str, ...] = ()
    hints: tuple[DeviceHint, ...] = ()
    notes: tuple[str, ...] = ()


class ScriptBench:
    """One `gpudoctor bench SCRIPT`. `cpu_arguments` are added to the script's own in its run on the CPU."""

    def __init__(
        self,
        target: BenchTarget,
        script: TrainingScript,
        cpu_arguments: Sequence[str],
        on_stage: Callable[[str], None],
    ) -> None:
        self._target = target
        self._script = script
        self._cpu_script = replace(script, arguments=(*script.arguments, *cpu_arguments))
        self._on_stage = on_stage
        self._load_note = cpu_load_note()

    def run(self) -> ScriptResult:
        """Measure the script as it is, and then, if it used a GPU, with the GPU hidden."""
        device = run_script(self._target, self._script, self._progress("as it is"), inspect=True)
        require_steps(device, self._script)
        if not device.on_gpu:
            return self._result_without_gpu(device)

        comparison, cpu_ms = self._compare_with_cpu(device)
        evidence = reasons.gather_evidence(device, cpu_ms)
        tasks = reasons.tasks_needed(evidence, bool(capabilities.working_16_bit_dtypes(self._target.machine)))
        card = self._measure_card(device, tasks)
        return ScriptResult(
            path=self._script.path,
            device=device.placement.name,
            correct=comparison.correct,
            detail=comparison.detail,
            error=comparison.error,
            steps=len(device.timed_steps),
            device_ms=device.step_ms,
            cpu_ms=cpu_ms,
            peak_bytes=device.peak_bytes,
            fallbacks=evidence.step.fallbacks,
            hints=tuple(reasons.find_reasons(evidence, card)),
            notes=tuple(self._notes(device)),
        )

    def _progress(self, label: str) -> Callable[[str], None]:
        return lambda stage: self._on_stage(f"{self._script.path} {label}: {stage}")

    def _result_without_gpu(self, run: ScriptRun) -> ScriptResult:
        target = self._target
        hints: tuple[DeviceHint, ...] = ()
        if target.gpu_expected:
            # DirectML is a package of its own, which torch knows nothing about.
            can_use_gpu = run.placement.sees_gpu or target.backend == "directml"
            hints = (reasons.model_on_cpu_hint(can_use_gpu),)
        reason = "the script ran only on the CPU" if hints else "this machine has no GPU"
        return ScriptResult(
            path=self._script.path,
            device="CPU",
            correct=None,
            detail=not_comparable(reason).detail,
            steps=len(run.timed_steps),
            cpu_ms=run.step_ms,
            hints=hints,
            notes=tuple(self._notes(run)),
        )

    def _compare_with_cpu(self, device: ScriptRun) -> tuple[LossComparison, float | None]:
        """Run the script without the GPU. Return how the losses compare, and the CPU's time for a step."""
        cpu = self._run_on_cpu()
        if cpu.on_gpu:
            return not_comparable(f"the script always uses the GPU. {_CPU_ARGUMENT_ADVICE}"), None
        if cpu.outcome == "hung":
            return not_comparable(f"on the CPU, a step takes over {self._script.timeout:g} s"), None
        if cpu.outcome != "passed" or not cpu.timed_steps:
            cause = cpu.detail.rstrip(".") or "it does not train"
            reason = f"the script does not run without the GPU ({cause}). {_CPU_ARGUMENT_ADVICE}"
            return not_comparable(reason), None

        comparison = losses.compare_with_cpu(device, cpu)
        if comparison.correct is False:
            # The GPU is blamed only if the script gives the same losses twice.
            again = self._run_on_cpu()
            if losses.loss_difference(again.losses, cpu.losses) > losses.REPEAT_TOLERANCE:
                comparison = not_comparable("they differ between two runs on the CPU. Seed the script's data")
        return comparison, cpu.step_ms

    def _run_on_cpu(self) -> ScriptRun:
        return run_script(self._target, self._cpu_script, self._progress("on the CPU"), hide_gpu=True)

    def _measure_card(self, device: ScriptRun, tasks: tuple[str, ...]) -> DeviceResult | None:
        """Run some of bench's own tasks on the script's device. The advice can do without them."""
        if not tasks or self._is_software(device):
            return None
        options = BenchOptions(
            timeout=self._script.timeout, quick=True, only=tasks, devices=(device.placement.index,)
        )
        try:
            return Suite(self._target, options, self._on_stage, lambda run: None).run().devices[0]
        except GpuDoctorError:
            return None

    def _is_software(self, run: ScriptRun) -> bool:
        listed = ListedDevice(run.placement.name)
        return device_kind(listed, self._target.backend or "", self._target.machine) == "software"

    def _notes(self, run: ScriptRun) -> Iterator[str]:
        if self._is_software(run):
            yield f"{run.placement.name} is a software driver that runs on the CPU, not a GPU."
        if not run.stopped:
            yield f"The script ended by itself, after {len(run.steps)} steps."
        if run.on_gpu and run.inspected is None:
            yield "That was too soon to look inside a step, so some reasons may be missing."
        if self._load_note:
            yield self._load_note

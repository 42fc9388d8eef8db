"""Finds the reasons why a script is slow, from its measurements alone."""

from collections.abc import Iterator

from gpudoctor.bench.formatting import format_count, format_number, format_ratio
from gpudoctor.bench.results import FORMATS, DeviceHint, DeviceResult, SweepResult
from gpudoctor.bench.script.runs import InspectedStep, ScriptRun
from gpudoctor.bench.verdict import AUTOCAST_ADVICE, describe_size
from gpudoctor.model.record import Record
from gpudoctor.text import format_quantity, format_size

_WAITING_SHARE = 0.3
_TRANSFER_SHARE = 0.15
_MANY_COPIES = 16
_MANY_READS = 4
"""Reading the loss and an accuracy once a step is usual, and costs little beside real work."""
_LARGE_REPEATED_COPY_BYTES = 1 << 20
_SMALL_WORK_PER_OPERATION = 2e6
"""A CPU does about this much arithmetic in the time that it takes to start one operation on a GPU."""
_CLEAR_SPEEDUP = 1.5
_FLOAT32_SHARE = 0.4
_MAX_OPERATIONS_NAMED = 6


class ScriptEvidence(Record):
    """What was measured of a script that trains on a GPU."""

    step: InspectedStep
    step_ms: float
    loader_ms: float = 0
    cpu_ms: float | None = None

    @property
    def waiting_share(self) -> float:
        """The share of a step in which the GPU has nothing to do, because the script prepares data."""
        return min(max(self.loader_ms, self.step.idle_ms) / self.step_ms, 1)

    @property
    def is_work_too_small(self) -> bool:
        """Whether starting the operations takes longer than their arithmetic, and that decides the time."""
        gpu_wins = self.cpu_ms is not None and self.cpu_ms > _CLEAR_SPEEDUP * self.step_ms
        other_costs = self.waiting_share + self.step.copy_ms / self.step_ms
        is_small = self.step.work < _SMALL_WORK_PER_OPERATION * self.step.operations
        return is_small and not gpu_wins and other_costs < 0.5

    @property
    def is_bound_by_float32(self) -> bool:
        """Whether much of a step is matrix products in float32."""
        return not self.is_work_too_small and self.step.float32_ms > _FLOAT32_SHARE * self.step_ms


def gather_evidence(device: ScriptRun, cpu_ms: float | None) -> ScriptEvidence:
    return ScriptEvidence(device.inspected or InspectedStep(), device.step_ms, device.loader_ms, cpu_ms)


def tasks_needed(evidence: ScriptEvidence, has_16_bits: bool) -> tuple[str, ...]:
    """Return the tasks of bench whose results would complete the advice."""
    if evidence.is_work_too_small:
        return ("sweep",)
    if evidence.is_bound_by_float32 and has_16_bits:
        return FORMATS
    return ()


def find_reasons(evidence: ScriptEvidence, card: DeviceResult | None) -> list[DeviceHint]:
    """Return the reasons, those that the user can remove first. `card` has the results of `tasks_needed`."""
    hints = [*_waiting_hints(evidence), *_fallback_hints(evidence.step), *_transfer_hints(evidence)]
    if evidence.is_work_too_small:
        hints.append(_too_small_hint(evidence.step, card.sweep if card else None, alone=not hints))
        if 0 < evidence.step.read_count < _MANY_READS and not _reads_cost_much(evidence):
            hints.append(_read_hint(evidence.step))
    if card and evidence.is_bound_by_float32:
        hints += _precision_hints(evidence, card)

    if not hints and evidence.cpu_ms and evidence.cpu_ms < evidence.step_ms:
        text = (
            "The GPU is no faster than the CPU, and no cause was found in the script. "
            "`gpudoctor bench` without a script measures the card itself."
        )
        hints.append(DeviceHint("slow-device", text))
    return hints


def model_on_cpu_hint(torch_sees_gpu: bool) -> DeviceHint:
    """Return the hint for a script that trained on the CPU of a machine with a GPU."""
    if torch_sees_gpu:
        fix = "Move the model with model.to(device), and each batch with batch.to(device)."
    else:
        fix = "torch does not see the GPU here; `gpudoctor check` says why."
    return DeviceHint("model-on-cpu", f"The model never left the CPU, so the GPU did nothing. {fix}")


def _location(step: InspectedStep, kind: str) -> str:
    if kind not in step.lines:
        return ""
    return f" (most at {step.lines[kind]})"


def _waiting_hints(evidence: ScriptEvidence) -> Iterator[DeviceHint]:
    if evidence.waiting_share < _WAITING_SHARE:
        return
    text = f"The GPU is waiting for data for {evidence.waiting_share:.0%} of each step"
    if evidence.loader_ms >= _WAITING_SHARE * evidence.step_ms:
        text += (
            f": the DataLoader takes {format_number(evidence.loader_ms)} ms. Raise its num_workers and set "
            "persistent_workers=True, or prepare the data once, before training."
        )
    else:
        text += (
            f", while the script works on the CPU{_location(evidence.step, 'idle')}. "
            "Do that work once, before training, or in a DataLoader with num_workers above 0."
        )
    yield DeviceHint("waiting-for-data", text)


def _fallback_hints(step: InspectedStep) -> Iterator[DeviceHint]:
    if step.fallbacks:
        named = "; ".join(step.fallbacks[:_MAX_OPERATIONS_NAMED])
        yield DeviceHint(
            "cpu-fallback",
            f"Part of each step falls back to the CPU, with a copy each way, because this backend lacks it: {named}.",
        )


def _transfer_hints(evidence: ScriptEvidence) -> Iterator[DeviceHint]:
    step = evidence.step
    repeats_a_large_copy = step.repeated_bytes >= _LARGE_REPEATED_COPY_BYTES
    copies_cost_much = step.copy_ms >= _TRANSFER_SHARE * evidence.step_ms
    if repeats_a_large_copy or copies_cost_much or step.copy_count >= _MANY_COPIES:
        text = (
            f"Every step copies {format_size(step.copy_bytes)} between the CPU and the GPU, in "
            f"{format_quantity(step.copy_count, 'call')} and {format_number(step.copy_ms, 2)} ms"
            f"{_location(step, 'copy')}. "
        )
        if repeats_a_large_copy:
            text += "The same data goes each time, so move it to the GPU once, before the loop."
        else:
            text += "Keep tensors on the GPU, and move a data set that fits there once, before the loop."
        yield DeviceHint("copies-every-step", text)
    if step.read_count >= _MANY_READS or _reads_cost_much(evidence):
        yield _read_hint(step)


def _reads_cost_much(evidence: ScriptEvidence) -> bool:
    return evidence.step.read_ms >= _TRANSFER_SHARE * evidence.step_ms


def _read_hint(step: InspectedStep) -> DeviceHint:
    return DeviceHint(
        "reads-every-step",
        f"Every step reads {format_quantity(step.read_count, 'number')} back from the GPU, as .item() does"
        f"{_location(step, 'read')}, and each read waits for the GPU to finish. "
        "Add the numbers up as tensors, and read them only now and then.",
    )


def _too_small_hint(step: InspectedStep, sweep: SweepResult | None, *, alone: bool) -> DeviceHint:
    opening = "Nothing is broken: the work" if alone else "The work"
    average = format_count(round(step.work / step.operations))
    text = (
        f"{opening} is too small for a GPU. A step has {step.operations} operations with about {average} "
        "calculations each, and starting one takes longer than computing it. "
        "Use the CPU for this model, or a larger batch or model on the GPU."
    )
    if sweep and sweep.crossover:
        text += f" This card beats the CPU from a model of {describe_size(sweep.crossover)}."
    elif sweep and sweep.points:
        text += f" The CPU still wins at {describe_size(sweep.points[-1])}, the largest size that was tried."
    return DeviceHint("work-too-small", text)


def _precision_hints(evidence: ScriptEvidence, card: DeviceResult) -> Iterator[DeviceHint]:
    if card.precision is None or card.precision == "fp32":
        return
    tflops = {product.name: product.tflops or 0 for product in card.matmul}
    gain = format_ratio(tflops[card.precision] / tflops["fp32"])
    share = min(evidence.step.float32_ms / evidence.step_ms, 1)
    yield DeviceHint(
        "float32",
        f"Matrix products in float32 take {share:.0%} of a step, and this card does them {gain} as fast in "
        f"{card.precision}. Use {AUTOCAST_ADVICE[card.precision]}. That changes the numbers a little.",
    )

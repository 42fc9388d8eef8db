"""A run in plain words: each device's verdict, and the summary for a report."""

from collections.abc import Iterator

from gpudoctor.bench.formatting import (
    format_count,
    format_duration,
    format_flops,
    format_list,
    format_number,
    format_ratio,
    format_speedup,
)
from gpudoctor.bench.results import (
    BenchRun,
    DeviceResult,
    SweepPoint,
    SweepResult,
    TransferResult,
    WorkloadResult,
)

WITHOUT_AUTOCAST = {"directml": "DirectML"}
"""The backends that have no mixed precision, and their names."""

_IMAGE_BATCH_MB = 64 * 3 * 224 * 224 * 4 / 1e6
_ERROR_OUTCOMES = ("wrong-results", "crashed", "hung", "failed")
AUTOCAST_ADVICE = {
    "bf16": "torch.autocast with dtype=torch.bfloat16",
    "fp16": "torch.autocast with dtype=torch.float16, and a GradScaler",
}


def sentences(device: DeviceResult, backend: str) -> Iterator[str]:
    """Yield a device's verdict: first whether to trust it, and only if so, how fast it is."""
    if not device.correct:
        yield from _failure_sentences(device)
        return
    if all(result.outcome == "unsupported" for result in device.results()):
        yield "This device supports none of what was asked for."
        return

    if device.kind == "cpu":
        yield "The numbers match a run in float64."
    else:
        yield "The numbers match the CPU's."
    if device.stress:
        duration = format_duration(device.stress.seconds)
        yield f"The results stayed correct through {device.stress.rounds} rounds of the stress test, in {duration}."

    if device.kind == "software":
        yield "This is the CPU acting as a GPU, so its speed says nothing about any card."
        return
    if device.kind == "gpu":
        yield from _sweep_sentences(device.sweep)
        yield from _workload_sentences(device)
        yield from _overhead_sentences(device.transfer)
    if device.precision:
        yield _precision_advice(device, device.precision, backend)


def _failure_sentences(device: DeviceResult) -> Iterator[str]:
    errors = []
    out_of_memory = []
    skipped = []
    skip_reason = ""
    for result in device.results():
        if result.outcome in _ERROR_OUTCOMES:
            errors.append(result.name)
        elif result.outcome == "out-of-memory":
            out_of_memory.append(result.name)
        elif result.outcome == "skipped":
            skipped.append(result.name)
            skip_reason = skip_reason or result.detail

    if errors:
        yield _warning(errors, everything_ran=not skipped)
    if out_of_memory:
        yield (
            f"Memory ran out in {format_list(out_of_memory)}. "
            "Close the programs that use the device, and run bench again."
        )
    if skipped:
        yield f"The device does not answer: {skip_reason}. Not run: {format_list(skipped)}."
    if errors or skipped:
        yield "`gpudoctor check` looks for the cause, and `gpudoctor report` gathers the details."


def _warning(failed_tasks: list[str], everything_ran: bool) -> str:
    """Return what not to trust, blaming no more than what failed."""
    only_16_bit_formats = set(failed_tasks) <= set(AUTOCAST_ADVICE)
    if only_16_bit_formats and everything_ran:
        return f"Do not use {format_list(failed_tasks)} with this build; everything else that ran is correct."
    if failed_tasks == ["stress"]:
        return "Do not trust this device under load. Check its cooling, power supply and clocks."
    return "Do not trust this build on this device."


def _sweep_sentences(sweep: SweepResult | None) -> Iterator[str]:
    if sweep is None or not sweep.points:
        return
    last = sweep.points[-1]
    lead = f"{format_ratio(last.speedup)} as fast at the largest size tested"
    if sweep.crossover == sweep.points[0]:
        yield f"The GPU beats the CPU at every size, and is {lead}."
    elif sweep.crossover:
        yield f"The GPU overtakes the CPU at {describe_size(sweep.crossover)}, and is {lead}."
    else:
        cpu_lead = format_ratio(1 / last.speedup)
        yield f"The CPU is still {cpu_lead} as fast at {describe_size(last)}, the largest size tested."
        if sweep.stopped == "time":
            yield "It was cut short, so the GPU may still win on larger work."


def describe_size(point: SweepPoint) -> str:
    return f"{format_count(point.parameters)} parameters with a batch of {point.batch}"


def _workload_sentences(device: DeviceResult) -> Iterator[str]:
    slower = []
    faster = []
    for workload in device.workloads:
        if workload.speedup is None:
            continue
        if workload.speedup < 1:
            slower.append(workload.name)
        else:
            faster.append(workload.name)

    if not slower:
        if faster and not device.sweep:
            yield "The GPU was faster on every model."
        return
    wins_the_sweep = device.sweep and device.sweep.crossover
    if slower == ["linear"]:
        yield "The CPU wins on `linear`, and nothing is broken: a one-weight regression is too small for any GPU."
    elif faster or wins_the_sweep:
        yield f"The CPU wins on {format_list(slower)}; this GPU pays off only with more work in a step."
    else:
        yield f"The CPU wins on {format_list(slower)}, so this GPU is not worth using for models of their size."


def _overhead_sentences(transfer: TransferResult | None) -> Iterator[str]:
    if transfer is None:
        return
    if transfer.launch_us and transfer.cpu_launch_us and transfer.readback_us:
        on_gpu = format_number(transfer.launch_us, 2)
        on_cpu = format_number(transfer.cpu_launch_us, 2)
        readback = format_number(transfer.readback_us, 2)
        yield (
            f"Every operation, however small, costs {on_gpu} microseconds on the GPU against {on_cpu} on the CPU, "
            f"and reading a number back, as loss.item() does, costs {readback}. "
            "Larger batches and models spread that cost."
        )
    if transfer.to_device_gb_s:
        batch_ms = _IMAGE_BATCH_MB / transfer.to_device_gb_s
        yield (
            f"Data reaches the GPU at {format_number(transfer.to_device_gb_s, 2)} GB/s: "
            f"{format_number(batch_ms, 2)} ms for 64 images of 224 x 224. "
            "Move a small data set there once, not at every step."
        )


def _precision_advice(device: DeviceResult, best: str, backend: str) -> str:
    if backend in WITHOUT_AUTOCAST:
        return f"Train in fp32: {WITHOUT_AUTOCAST[backend]} has no mixed precision."
    if best == "fp32":
        return "Train in fp32: the 16-bit formats gain little or nothing here."
    tflops = {product.name: product.tflops or 0 for product in device.matmul}
    gain = format_ratio(tflops[best] / tflops["fp32"])
    return f"Train in {best} ({AUTOCAST_ADVICE[best]}): its matrix products are {gain} as fast."


def build_name(run: BenchRun) -> str:
    """Return the framework and its version, such as `torch 2.9.0`."""
    version = run.version
    if run.backend != "cpu":
        # Vulkan and DirectML plug into torch's `+cpu` build, a suffix that reads as a fallback to the CPU.
        version = version.removesuffix("+cpu")
    return f"{run.framework} {version}"


def summary(run: BenchRun) -> Iterator[str]:
    """Yield the whole run in a few lines, for a report."""
    heading = f"{build_name(run)} ({run.backend})"
    if run.quick:
        heading += ", a quick run"
    yield heading
    yield from run.notes
    for device in run.devices:
        yield f"{device.name}: {' '.join(device.verdict[:2])}"
        for line in _device_summary(device):
            yield f"  {line}"


def _device_summary(device: DeviceResult) -> Iterator[str]:
    for workload in device.workloads:
        yield f"{workload.name}: {_workload_summary(workload)}"
    rates = ", ".join(_rates(device))
    if rates:
        yield rates
    for result in device.results():
        if result.outcome in _ERROR_OUTCOMES and not isinstance(result, WorkloadResult):
            yield f"{result.name}: {result.outcome}: {result.detail}"
    for hint in device.hints:
        yield hint.text


def _workload_summary(workload: WorkloadResult) -> str:
    if not (workload.correct and workload.device):
        return f"{workload.outcome}: {workload.detail}"
    line = f"{format_number(workload.device.median_ms)} ms"
    if workload.speedup:
        line += f" (against the CPU: {format_speedup(workload.speedup)})"
    return line


def _rates(device: DeviceResult) -> Iterator[str]:
    for product in device.matmul:
        if product.tflops:
            yield f"{product.name} {format_flops(product.tflops)}"
    if device.bandwidth and device.bandwidth.gb_s:
        yield f"memory {format_number(device.bandwidth.gb_s)} GB/s"
    if device.transfer and device.transfer.to_device_gb_s:
        yield f"copy to it {format_number(device.transfer.to_device_gb_s)} GB/s"

"""How a bench looks in a terminal."""

import sys
from collections.abc import Iterator, Sequence

from gpudoctor.bench.comparison import NOISE, RunComparison
from gpudoctor.bench.formatting import (
    format_duration,
    format_flops,
    format_number,
    format_percent,
    format_speedup,
)
from gpudoctor.bench.results import BenchRun, DeviceResult, ProcessGroup, StepTiming, TaskResult
from gpudoctor.bench.verdict import build_name
from gpudoctor.cli import output, views
from gpudoctor.cli.views import bench_chart
from gpudoctor.text import format_size

_LABEL_WIDTH = 13
_KIND_NAMES = {"gpu": "GPU", "software": "driver", "cpu": "CPU"}
_PASSED_STYLE = "bold green"
_FAILED_STYLE = "bold red"


def show(run: BenchRun, comparison: RunComparison | None) -> None:
    """Print each device's measurements and verdict, and then the comparison if there is one."""
    several_devices = len(run.devices) > 1
    output.print_stdout(_heading(run), "bold")
    for note in run.notes:
        output.print_stdout(note, "yellow")

    for device in run.devices:
        if several_devices:
            _start_section(f"Device {device.index}: {device.name}", "bold")
        if run.distributed:
            _show_all_reduce(device, run.distributed)
        else:
            _show_training(device)
        _show_hardware(device)
        _show_sweep(device)
        _show_problems(device)
        _show_verdict(device)

    if several_devices:
        _show_failed_devices(run)
    if comparison:
        _show_comparison(comparison, several_devices)


def _heading(run: BenchRun) -> str:
    if run.backend == "cpu":
        return f"{build_name(run)} on the CPU"
    if len(run.devices) > 1:
        return f"{build_name(run)} on {len(run.devices)} devices ({run.backend})"
    return f"{build_name(run)} on {run.device} ({run.backend})"


def _start_section(text: str, style: str) -> None:
    output.print_stdout()
    output.print_stdout(text, style)


def _print_labelled(rows: Sequence[tuple[str, str]], label_style: str, width: int) -> None:
    if rows:
        output.print_stdout()
        output.print_stdout(views.labelled(rows, label_style, width))


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table without the columns that hold nothing."""
    titles = []
    columns = []
    for title, *cells in zip(header, *rows, strict=True):
        if any(cells):
            titles.append(title)
            columns.append(cells)
    output.print_stdout()
    output.print_stdout(views.table(titles, zip(*columns, strict=True)))


def _timing_cell(timing: StepTiming | None) -> str:
    if timing is None:
        return ""
    median = format_number(timing.median_ms)
    decimals = len(median.partition(".")[2])
    return f"{median} ({timing.spread_ms:,.{decimals}f})"


def _outcome_cell(result: TaskResult) -> str:
    if result.outcome == "passed":
        return "correct"
    return result.outcome


def _show_training(device: DeviceResult) -> None:
    if not device.workloads:
        return
    rows = []
    for workload in device.workloads:
        speedup = first_step = ""
        if workload.speedup:
            speedup = format_speedup(workload.speedup)
        if workload.device:
            first_step = format_number(workload.device.first_ms)
        on_device = _timing_cell(workload.device)
        on_cpu = _timing_cell(workload.cpu)
        rows.append((workload.name, on_device, on_cpu, speedup, first_step, _outcome_cell(workload)))

    kind = _KIND_NAMES[device.kind]
    _print_table(("model", f"{kind} ms", "CPU ms", f"{kind} is", "first ms", "numbers"), rows)
    if any(workload.device for workload in device.workloads):
        output.print_stdout(
            "Times are for one training step: the median (and how much it varies). The first step is slower, "
            "because it also compiles.",
            "dim",
        )


def _show_all_reduce(device: DeviceResult, group: ProcessGroup) -> None:
    rows = []
    for workload in device.workloads:
        bandwidth = ""
        if group.bus_gb_s.get(workload.name):
            bandwidth = format_number(group.bus_gb_s[workload.name])
        rows.append((workload.name, _timing_cell(workload.device), bandwidth, _outcome_cell(workload)))
    _print_table(("operation", "ms a call", "bus GB/s", "numbers"), rows)


def _show_hardware(device: DeviceResult) -> None:
    rows = [*_matmul_rows(device), *_memory_rows(device), *_transfer_rows(device)]
    stress = device.stress
    if stress and stress.outcome != "skipped":
        duration = format_duration(stress.seconds)
        rows.append(
            ("stress", f"{stress.rounds} correct rounds in {duration}, {len(stress.incidents)} failed")
        )
    _print_labelled(rows, "dim", _LABEL_WIDTH)


def _of_peak(share: float | None) -> str:
    if not share:
        return ""
    return f", {format_percent(share)} of the card's peak"


def _matmul_rows(device: DeviceResult) -> Iterator[tuple[str, str]]:
    for product in device.matmul:
        label = f"matmul {product.name}"
        if product.outcome == "unsupported":
            yield label, f"unsupported: {product.detail}"
        elif product.correct and product.tflops:
            yield label, f"{format_flops(product.tflops)}{_of_peak(product.peak_share)}, correct"


def _memory_rows(device: DeviceResult) -> Iterator[tuple[str, str]]:
    bandwidth = device.bandwidth
    if bandwidth and bandwidth.correct and bandwidth.gb_s:
        rate = f"{format_number(bandwidth.gb_s)} GB/s"
        yield "bandwidth", f"{rate} within its memory{_of_peak(bandwidth.peak_share)}"

    memory = device.memory
    if memory and memory.checked_bytes is not None:
        sizes = []
        if memory.usable_bytes is not None:
            sizes.append(f"{format_size(memory.usable_bytes)} usable")
        if memory.total_bytes:
            sizes.append(f"{format_size(memory.total_bytes)} in all")
        capacity = ", ".join(sizes) or "the size is not reported"
        yield "memory", f"{capacity}; tested {format_size(memory.checked_bytes)}, correct"


def _transfer_rows(device: DeviceResult) -> Iterator[tuple[str, str]]:
    transfer = device.transfer
    if transfer is None:
        return
    if transfer.correct and transfer.to_device_gb_s and transfer.from_device_gb_s:
        to_device = format_number(transfer.to_device_gb_s)
        from_device = format_number(transfer.from_device_gb_s)
        copies = f"{to_device} GB/s to the device, {from_device} GB/s back"
        if device.link:
            copies += f" (PCIe x{device.link.lanes}, {device.link.gt_s:g} GT/s)"
        yield "copies", copies
    if transfer.launch_us and transfer.readback_us:
        launch = format_number(transfer.launch_us)
        readback = format_number(transfer.readback_us)
        yield "overhead", f"{launch} us an operation, {readback} us to read a number"


def _show_sweep(device: DeviceResult) -> None:
    sweep = device.sweep
    if sweep is None or not sweep.points:
        return
    _start_section(
        "How the size of the model and of the batch affects speed (the bars are logarithmic):", "dim"
    )
    name = "GPU" if device.kind == "gpu" else "software driver"
    for line in bench_chart.lines(sweep.points, name, output.columns(), sys.stdout.encoding):
        output.print_stdout(line)
    if sweep.stopped:
        output.print_stdout(
            f"Larger sizes were skipped, because there was not enough {sweep.stopped}.", "dim"
        )


def _show_problems(device: DeviceResult) -> None:
    problems = []
    for result in device.results():
        failed = not result.correct and result.outcome != "skipped"
        if failed and result is not device.stress:
            problems.append((result.name, f"{result.outcome}: {result.detail}"))
    if device.stress:
        for incident in device.stress.incidents:
            elapsed = format_duration(incident.seconds)
            problems.append(("stress", f"{incident.outcome} after {elapsed}: {incident.detail}"))

    longest_name = max((len(name) for name, _ in problems), default=0)
    _print_labelled(problems, _FAILED_STYLE, max(_LABEL_WIDTH, longest_name + 2))


def _show_verdict(device: DeviceResult) -> None:
    first, *rest = device.verdict
    _start_section(first, _PASSED_STYLE if device.correct else _FAILED_STYLE)
    for sentence in rest:
        output.print_stdout(sentence)
    _print_labelled([("hint", hint.text) for hint in device.hints], "bold yellow", width=6)


def _show_failed_devices(run: BenchRun) -> None:
    failed = [str(device.index) for device in run.devices if not device.correct]
    if failed:
        _start_section(f"Devices that failed: {', '.join(failed)}.", _FAILED_STYLE)
    else:
        _start_section("Every device passed.", _PASSED_STYLE)


def _show_comparison(comparison: RunComparison, several_devices: bool) -> None:
    _start_section(f"Compared with the run of {comparison.date or 'an earlier day'}", "bold")
    for difference in comparison.differences:
        output.print_stdout(difference, "yellow")
    if not comparison.changes:
        output.print_stdout("The two runs have no figure in common.")
        return

    rows = []
    for change in comparison.changes:
        label = f"{change.name} ({change.unit})"
        if several_devices:
            label = f"{change.device}: {label}"
        effect = "same" if change.verdict == "same" else format_speedup(change.speedup)
        rows.append((label, format_number(change.before), format_number(change.after), effect))
    _print_table(("figure", "before", "now", "change"), rows)
    output.print_stdout(
        f"A change within {NOISE:.0%}, or within the runs' own spread, counts as the same.", "dim"
    )

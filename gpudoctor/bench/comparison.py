"""What changed between two runs, for `--against`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from gpudoctor.bench.results import BenchRun, DeviceResult
from gpudoctor.model.record import Record

NOISE = 0.1
"""A smaller change counts as none, as does one within the runs' own spread."""

_TIME_UNITS = ("ms", "us")


class MetricChange(Record):
    """One measurement of one device, in both runs."""

    device: int
    name: str
    unit: str
    before: float
    after: float
    speedup: float
    """Above 1 if it is now faster, whichever way its unit counts."""
    verdict: Literal["faster", "slower", "same"]


class RunComparison(Record):
    """How a run differs from the earlier one of `date`."""

    date: str
    differences: tuple[str, ...]
    """In the build, the driver, the devices and how tasks ended."""
    changes: tuple[MetricChange, ...]


class _Metric(Record):
    value: float
    unit: str
    relative_spread: float = 0


def compare(before: BenchRun, after: BenchRun) -> RunComparison:
    """Compare the setup of two runs, and then each device with its earlier self."""
    differences = list(_setup_differences(before, after))
    changes: list[MetricChange] = []
    several_devices = len(after.devices) > 1
    earlier_by_index, removed = _match_devices(before.devices, after.devices)
    for new in after.devices:
        old = earlier_by_index.get(new.index)
        if old is None:
            differences.append(f"only now: {new.name}")
        else:
            differences += _device_differences(old, new, several_devices)
            changes += _metric_changes(old, new)
    for device in removed:
        differences.append(f"only before: {device.name}")
    return RunComparison(before.date, tuple(differences), tuple(changes))


def _setup_differences(before: BenchRun, after: BenchRun) -> Iterator[str]:
    old_setup = _setup(before)
    for name, new in _setup(after).items():
        old = old_setup.get(name)
        if old and new and old != new:
            yield f"{name}: {old}, now {new}"


def _setup(run: BenchRun) -> dict[str, str]:
    setup = {
        "framework": f"{run.framework} {run.version}",
        "backend": run.backend,
        "driver": run.driver,
        "length": "quick" if run.quick else "full",
    }
    if run.distributed:
        setup["ranks"] = f"{run.distributed.processes} through {run.distributed.library}"
    return setup


def _match_devices(
    old_devices: Sequence[DeviceResult], new_devices: Sequence[DeviceResult]
) -> tuple[dict[int, DeviceResult], list[DeviceResult]]:
    """Return the old device for each new one's number, and the old devices that are left over.

    Names count before numbers, since an update may renumber the cards. What is left is matched in order.
    """
    rules: list[Callable[[DeviceResult, DeviceResult], bool]] = [
        lambda old, new: old.name == new.name and old.index == new.index,
        lambda old, new: old.name == new.name,
        lambda old, new: True,
    ]
    matched: dict[int, DeviceResult] = {}
    unmatched = list(old_devices)
    for is_match in rules:
        for new in new_devices:
            candidates = [old for old in unmatched if is_match(old, new)]
            if candidates and new.index not in matched:
                matched[new.index] = candidates[0]
                unmatched.remove(candidates[0])
    return matched, unmatched


def _device_differences(old: DeviceResult, new: DeviceResult, several_devices: bool) -> Iterator[str]:
    prefix = ""
    name_label = "device"
    if several_devices:
        prefix = f"device {new.index}, "
        name_label = f"{prefix}name"
    if old.name != new.name:
        yield f"{name_label}: {old.name}, now {new.name}"

    old_outcomes = {result.name: result.outcome for result in old.results()}
    for result in new.results():
        old_outcome = old_outcomes.get(result.name)
        if old_outcome and old_outcome != result.outcome:
            yield f"{prefix}{result.name}: {old_outcome}, now {result.outcome}"


def _metric_changes(old: DeviceResult, new: DeviceResult) -> Iterator[MetricChange]:
    old_metrics = _metrics(old)
    for name, metric in _metrics(new).items():
        if name in old_metrics:
            yield _change(new.index, name, old_metrics[name], metric)


def _metrics(device: DeviceResult) -> dict[str, _Metric]:
    """Return the measurements of the tasks that were correct: the speed of a wrong answer means nothing."""
    metrics = {}
    for workload in device.workloads:
        timing = workload.device
        if workload.correct and timing:
            metrics[workload.name] = _Metric(timing.median_ms, "ms", timing.spread_ms / timing.median_ms)
    for name, value, unit in _hardware_metrics(device):
        if value:
            metrics[name] = _Metric(value, unit)
    return metrics


def _hardware_metrics(device: DeviceResult) -> Iterator[tuple[str, float | None, str]]:
    for product in device.matmul:
        if product.correct and product.tflops:
            yield f"matmul {product.name}", product.tflops * 1000, "GFLOPS"
    if device.bandwidth and device.bandwidth.correct:
        yield "memory", device.bandwidth.gb_s, "GB/s"
    if device.transfer and device.transfer.correct:
        yield "copy to device", device.transfer.to_device_gb_s, "GB/s"
        yield "copy back", device.transfer.from_device_gb_s, "GB/s"
        yield "launch", device.transfer.launch_us, "us"


def _change(device_index: int, name: str, old: _Metric, new: _Metric) -> MetricChange:
    lower_is_faster = new.unit in _TIME_UNITS
    speedup = old.value / new.value if lower_is_faster else new.value / old.value
    relative_change = max(old.value, new.value) / min(old.value, new.value) - 1

    verdict: Literal["faster", "slower", "same"]
    if relative_change <= max(NOISE, old.relative_spread, new.relative_spread):
        verdict = "same"
    elif speedup > 1:
        verdict = "faster"
    else:
        verdict = "slower"
    return MetricChange(device_index, name, new.unit, old.value, new.value, speedup, verdict)

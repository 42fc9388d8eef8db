"""Runs the tasks on every device in turn, and puts their results together."""

import datetime
import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from gpudoctor.bench import hints, pcie, verdict
from gpudoctor.bench.assess import assess
from gpudoctor.bench.device_runner import DeviceRunner, runnable_tasks
from gpudoctor.bench.devices import DeviceListing, device_kind, driver_versions, matching_cards
from gpudoctor.bench.options import BenchOptions
from gpudoctor.bench.results import (
    TASKS,
    WORKLOADS,
    BenchRun,
    DeviceResult,
    PcieLink,
    SweepResult,
    TaskResult,
    WorkloadResult,
)
from gpudoctor.bench.target import BenchTarget
from gpudoctor.model.errors import UsageError

_TIMING_S = 1.0
_QUICK_TIMING_S = 0.15
_TASKS_WITHOUT_TORCH = ("mlp", "sweep")


class Suite:
    """One run on one machine.

    `before_stress` receives the results so far before each stress test, in case that freezes the machine.
    """

    def __init__(
        self,
        target: BenchTarget,
        options: BenchOptions,
        on_stage: Callable[[str], None],
        before_stress: Callable[[BenchRun], None],
    ) -> None:
        self._target = target
        self._options = options
        self._on_stage = on_stage
        self._before_stress = before_stress
        self._tasks = _select_tasks(target, options)
        self._load_note = cpu_load_note()
        # Each of these is keyed by the device's number.
        self._runners: dict[int, DeviceRunner] = {}
        self._results: dict[int, list[TaskResult]] = {}
        self._links: dict[int, dict[str, PcieLink]] = {}

    def run(self) -> BenchRun:
        """Measure the first device, which also lists the others, then those, and then run any stress test."""
        first = min(self._options.devices, default=0)
        self._measure(first)
        listing = self._runners[first].listing
        if listing is None:
            raise self._target.cannot_run(self._runners[first].stop_reason)
        _check_selection(self._options, listing, self._tasks)

        for index in self._other_devices(listing):
            self._measure(index)
        if self._options.stress_minutes:
            self._stress(listing, self._options.stress_minutes)
        return self._collect(listing)

    def _other_devices(self, listing: DeviceListing) -> Sequence[int]:
        """Return the numbers of the devices to measure after the first."""
        if self._options.devices:
            return self._options.devices[1:]
        kinds = [device_kind(device, listing.backend, self._target.machine) for device in listing.devices]
        others = range(1, len(kinds))
        if "gpu" not in kinds:
            return others
        # DirectML may list Microsoft's software adapter after the cards. It would take minutes and show nothing.
        return [index for index in others if kinds[index] == "gpu"]

    def _measure(self, index: int) -> None:
        self._links[index] = {}

        def on_stage(stage: str) -> None:
            if stage == "transfer":
                pcie.sample_links(self._target.machine.gpus, self._links[index])
            self._on_stage(self._progress_label(index, stage))

        job = {
            "index": index,
            "chosen": self._options.devices,
            "quick": self._options.quick,
            "seconds": _QUICK_TIMING_S if self._options.quick else _TIMING_S,
            "cpu": self._cpu_times(),
        }
        runner = DeviceRunner(self._target, job, self._options.timeout, on_stage)
        self._stop_if_driver_is_stuck(runner)
        self._runners[index] = runner
        self._results[index] = runner.measure(self._tasks)

    def _stress(self, listing: DeviceListing, minutes: float) -> None:
        for index, runner in self._runners.items():
            name = listing.devices[index].name
            unfinished_note = f"A stress test of {minutes:g} min began on {name}, and did not end."
            self._before_stress(self._collect(listing, unfinished_note))
            self._stop_if_driver_is_stuck(runner)
            self._results[index].append(runner.stress(minutes * 60, self._tasks))

    def _progress_label(self, index: int, stage: str) -> str:
        target = self._target
        # The framework lists its devices only in the child process, so the label goes by what is expected.
        expected_backend = target.backend if target.gpu_expected else "cpu"
        tasks = runnable_tasks(self._tasks, expected_backend)
        several_gpus = target.backend != "cpu" and len(target.machine.gpus) > 1

        label = stage
        if stage in tasks:
            label += f" ({tasks.index(stage) + 1} of {len(tasks)})"
        if index > 0 or several_gpus:
            label = f"device {index}: {label}"
        return label

    def _stop_if_driver_is_stuck(self, runner: DeviceRunner) -> None:
        for other in self._runners.values():
            if other.driver_is_stuck:
                runner.stop(other.stop_reason)

    def _cpu_times(self) -> dict[str, Any]:
        """Return the CPU's times so far. Reusing them halves each further card's run, and compares all alike."""
        times: dict[str, Any] = {}
        for results in self._results.values():
            for result in results:
                if isinstance(result, WorkloadResult) and result.cpu:
                    times[result.name] = msgspec.to_builtins(result.cpu)
                elif isinstance(result, SweepResult):
                    for point in result.points:
                        times[f"{point.width}x{point.batch}"] = point.cpu_ms
        return times

    def _collect(self, listing: DeviceListing, *extra_notes: str) -> BenchRun:
        """Return the run as it stands."""
        devices = []
        for index, results in self._results.items():
            devices.append(assess(self._target, listing, index, results, self._links[index]))

        notes = list(hints.run_notes(self._target, listing, measured=self._results))
        if self._load_note:
            notes.append(self._load_note)
        notes += extra_notes
        if any(runner.exited_uncleanly for runner in self._runners.values()):
            notes.append(f"After its work, {self._target.framework} crashed or hung as Python exited.")
        return assemble_run(self._target, self._options, listing, devices, notes)


def assemble_run(
    target: BenchTarget,
    options: BenchOptions,
    listing: DeviceListing,
    devices: Sequence[DeviceResult],
    notes: Sequence[str],
) -> BenchRun:
    """Combine the devices' results with the build, the driver, the date and a summary."""
    cards = matching_cards(listing.devices[0], listing.backend, target.machine)
    run = BenchRun(
        backend=listing.backend,
        device=devices[0].name,
        correct=all(device.correct for device in devices),
        workloads=devices[0].workloads,
        torch=listing.version if target.framework == "torch" else None,
        notes=tuple(notes),
        framework=target.framework,
        version=listing.version,
        driver=driver_versions(listing.backend, cards, target.machine),
        date=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        quick=options.quick,
        devices=tuple(devices),
    )
    return msgspec.structs.replace(run, summary=tuple(verdict.summary(run)))


def cpu_load_note() -> str | None:
    """Return a warning if the CPU is busy, which makes any GPU look good. Call it before the run adds load."""
    try:
        load = os.getloadavg()[0]
    except (AttributeError, OSError):  # Windows has no load average
        return None
    cores = os.cpu_count() or 1
    if load <= max(cores / 2, 1.5):
        return None
    return (
        f"The CPU was busy already (load {load:.1f} on {cores} cores), which distorts the times "
        "and the advice on speed. Run bench again when it is idle."
    )


def _select_tasks(target: BenchTarget, options: BenchOptions) -> list[str]:
    """Return the tasks to run, in their fixed order."""
    available: Sequence[str] = TASKS
    if target.framework != "torch":
        available = _TASKS_WITHOUT_TORCH
    if not options.only:
        return list(available)
    unknown = [name for name in options.only if name not in available]
    if unknown:
        raise UsageError(
            f"bench has no task {unknown[0]!r} for {target.framework}.",
            f"--only takes: {', '.join(available)}.",
        )
    return sorted(options.only, key=available.index)


def _check_selection(options: BenchOptions, listing: DeviceListing, tasks: Sequence[str]) -> None:
    """Refuse a --device or an --only that the framework's devices cannot serve."""
    missing = [index for index in options.devices if index >= len(listing.devices)]
    if missing:
        choices = ", ".join(f"{index} ({device.name})" for index, device in enumerate(listing.devices))
        raise UsageError(f"There is no device {missing[0]}.", f"--device takes cpu, or: {choices}.")
    if not runnable_tasks(tasks, listing.backend):
        raise UsageError(
            f"There is only the CPU here, and a GPU is needed for {', '.join(tasks)}.",
            f"Leave out --only, or name one of: {', '.join(WORKLOADS)}.",
        )

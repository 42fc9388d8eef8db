"""Runs one device's tasks in child processes. A crash or a hang is a result, and the rest get a new child."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from gpudoctor.bench.devices import DeviceListing
from gpudoctor.bench.formatting import format_duration
from gpudoctor.bench.results import (
    CORRECT_OUTCOMES,
    FORMATS,
    BandwidthResult,
    MatmulResult,
    MemoryResult,
    StressIncident,
    StressResult,
    SweepResult,
    TaskOutcome,
    TaskResult,
    TransferResult,
    WorkloadResult,
)
from gpudoctor.bench.target import BenchTarget
from gpudoctor.proof import Verdict, run_payload

_GPU_ONLY_TASKS = ("transfer", "sweep", "memory")
"""These compare a device with the CPU, or would fill the computer's own memory."""

_RESULT_TYPES: dict[str, type[TaskResult]] = {
    **dict.fromkeys(FORMATS, MatmulResult),
    "transfer": TransferResult,
    "bandwidth": BandwidthResult,
    "sweep": SweepResult,
    "memory": MemoryResult,
}
_MAX_INCIDENTS = 5


def runnable_tasks(tasks: Sequence[str], backend: str | None) -> list[str]:
    """Return those of the tasks that can run on this backend."""
    if backend != "cpu":
        return list(tasks)
    return [name for name in tasks if name not in _GPU_ONLY_TASKS]


class DeviceRunner:
    """Starts the bench's payload for one device, as often as its tasks need."""

    def __init__(
        self,
        target: BenchTarget,
        job: dict[str, Any],
        timeout: float,
        on_stage: Callable[[str], None],
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._variables = variables
        self._python = target.python
        self._job = target.job() | job | {"not_on_cpu": _GPU_ONLY_TASKS}
        self._timeout = timeout
        self._on_stage = on_stage
        self.listing: DeviceListing | None = None
        self.stop_reason = ""
        """Why no more can run on this device."""
        self.driver_is_stuck = False
        """A child could not be killed, and only a reboot will free the driver."""
        self.exited_uncleanly = False
        """A child finished its tasks, and then crashed or hung."""

    def stop(self, reason: str) -> None:
        """Start no more processes; the tasks that are left count as skipped."""
        self.stop_reason = reason

    def measure(self, tasks: Sequence[str]) -> list[TaskResult]:
        """Run the tasks, and return a result for each one that suits the backend."""
        results: dict[str, TaskResult] = {}
        remaining = list(tasks)
        while remaining and not self.stop_reason:
            for result in parse_results(self._run(remaining)):
                results[result.name] = result
            remaining = [name for name in remaining if name not in results]
            if self.listing:
                remaining = runnable_tasks(remaining, self.listing.backend)
        for name in remaining:
            results[name] = _make_result(name, {"outcome": "skipped", "detail": self.stop_reason})
        return list(results.values())

    def stress(self, seconds: float, models: Sequence[str]) -> StressResult:
        """Keep the device under load. After each failure, note its time and go on in a new process."""
        incidents: list[StressIncident] = []
        round_times: list[float] = []
        elapsed = 0.0
        round_count = 0
        while elapsed < seconds and len(incidents) < _MAX_INCIDENTS and not self.stop_reason:
            verdict = self._run(["stress"], stress_s=seconds, stressed_s=elapsed, models=models)
            rounds = [message for message in verdict.messages if "round_load_ms" in message]
            round_count += len(rounds)
            if rounds:
                elapsed = rounds[-1]["seconds"]
            # Another process may choose another size of load, so only the first one's times are compared.
            if not round_times:
                round_times = [message["round_load_ms"] for message in rounds]

            results = parse_results(verdict)
            if not results or results[0].correct:
                break
            failure = results[0]
            incidents.append(StressIncident(elapsed, failure.outcome, failure.detail))
            self._on_stage(f"stress: {failure.outcome} after {format_duration(elapsed)}: {failure.detail}")

        outcome, detail = self._stress_outcome(incidents)
        return StressResult(
            name="stress",
            outcome=outcome,
            correct=outcome == "passed",
            detail=detail,
            seconds=elapsed,
            rounds=round_count,
            incidents=tuple(incidents),
            slowdown=_slowdown(round_times),
        )

    def _stress_outcome(self, incidents: Sequence[StressIncident]) -> tuple[TaskOutcome, str]:
        if incidents:
            return incidents[0].outcome, incidents[0].detail
        if self.stop_reason:
            return "skipped", self.stop_reason
        return "passed", ""

    def _run(self, tasks: Sequence[str], **job_fields: object) -> Verdict:
        """Run one child process, and note what its end means for the device."""
        job = self._job | job_fields | {"tasks": tasks}
        verdict = run_payload(
            self._python, "bench", job, self._timeout, self._on_stage, variables=self._variables
        )

        began_a_task = False
        finished = False
        for message in verdict.messages:
            if "devices" in message:
                self.listing = msgspec.convert(message, DeviceListing)
            if "workload" in message:
                began_a_task = True
            elif message.get("outcome") == "passed":
                finished = True

        if finished and verdict.outcome != "passed":
            self.exited_uncleanly = True
        if verdict.unkillable:
            self.driver_is_stuck = True
            self.stop("the driver is stuck, and only a reboot will free it")
        elif not began_a_task and not finished:
            self.stop(verdict.detail)
        return verdict


def parse_results(verdict: Verdict) -> list[TaskResult]:
    """Return a result for each task that began. One that reported no outcome gets that of its process."""
    fields_by_task: dict[str, dict[str, Any]] = {}
    for message in verdict.messages:
        if "workload" in message:
            fields_by_task.setdefault(message["workload"], {}).update(message)

    results = []
    for name, fields in fields_by_task.items():
        if "outcome" not in fields:
            fields.update(_unfinished_task_fields(verdict))
        results.append(_make_result(name, fields))
    return results


def _unfinished_task_fields(verdict: Verdict) -> dict[str, str]:
    if verdict.outcome == "passed":
        return {"outcome": "failed", "detail": verdict.detail}
    detail = verdict.detail
    if verdict.outcome == "crashed" and detail.startswith("SIGKILL"):
        detail += ", which is how the system ends a process when its memory runs out"
    return {"outcome": verdict.outcome, "detail": detail}


def _make_result(name: str, fields: dict[str, Any]) -> TaskResult:
    result_type = _RESULT_TYPES.get(name, WorkloadResult)
    correct = fields["outcome"] in CORRECT_OUTCOMES
    return msgspec.convert(fields | {"name": name, "correct": correct}, result_type)


def _slowdown(round_times: Sequence[float]) -> float | None:
    """Return the time of the last fifth of the rounds over that of the first, if there are enough rounds."""
    fifth = len(round_times) // 5
    if fifth < 2:
        return None
    return statistics.median(round_times[-fifth:]) / statistics.median(round_times[:fifth])

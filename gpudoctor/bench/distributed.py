"""`--distributed`: all-reduce under torchrun, which gpudoctor starts itself unless torchrun has started it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpudoctor.bench import hints
from gpudoctor.bench.device_runner import parse_results
from gpudoctor.bench.devices import DeviceListing, ListedDevice
from gpudoctor.bench.formatting import format_number
from gpudoctor.bench.options import BenchOptions
from gpudoctor.bench.results import BenchRun, DeviceResult, ProcessGroup, WorkloadResult
from gpudoctor.bench.suite import assemble_run
from gpudoctor.bench.target import BenchTarget
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.record import Record
from gpudoctor.proof import Verdict, merge_messages, run_payload
from gpudoctor.text import format_quantity


class _AllReduceSize(Record):
    size_bytes: int
    repeats: int


_SIZES = {
    "all-reduce 4 KiB": _AllReduceSize(4 << 10, repeats=50),
    "all-reduce 4 MiB": _AllReduceSize(4 << 20, repeats=20),
    "all-reduce 64 MiB": _AllReduceSize(64 << 20, repeats=10),
}
"""Every rank must agree on these. The smallest shows the latency."""
_QUICK_REPEATS = 3
_EXAMPLE_GRADIENT_BYTES = 400e6
"""100M parameters in fp32."""
_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_NETWORK_HINT = (
    "Every rank needs the same options and build, and must reach the others' ports. NCCL_DEBUG=INFO shows the "
    "interface that NCCL takes; NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME choose another."
)
_LAUNCH_HINT = (
    "A training job under torchrun would fail in the same way. If libuv is named, this build lacks it, as "
    "those for Windows do; use WSL or Linux."
)


def is_secondary_rank() -> bool:
    """Return whether torchrun has started this process as a rank other than the first."""
    return _started_by_torchrun() and os.environ["RANK"] != "0"


def measure(
    target: BenchTarget,
    options: BenchOptions,
    on_stage: Callable[[str], None],
    variables: Mapping[str, str] | None = None,
) -> BenchRun:
    """Check and time all-reduce at each size."""
    if target.framework != "torch":
        raise UsageError(
            "--distributed tests torch.distributed, so it needs torch.", "Run `gpudoctor install torch`."
        )
    if options.processes and _started_by_torchrun():
        raise UsageError("torchrun has already chosen the number of processes.", "Leave out --processes.")

    job = target.job() | _job(options)
    verdict = _with_root_cause(
        run_payload(target.python, "bench.distributed", job, options.timeout, on_stage, variables=variables)
    )
    setup = _read_setup(verdict, target)
    workloads = _read_workloads(verdict)

    ranks = setup["processes"]
    group = ProcessGroup(setup["library"], ranks, setup["nodes"], _bus_bandwidths(workloads, ranks))
    correct = verdict.outcome == "passed" and all(workload.correct for workload in workloads)
    device = DeviceResult(
        index=0,
        name=setup["device"],
        kind="cpu" if setup["backend"] == "cpu" else "gpu",
        correct=correct,
        workloads=workloads,
        verdict=_sentences(group, workloads, correct, verdict.detail),
    )
    listing = DeviceListing(setup["version"], setup["backend"], (ListedDevice(device.name),))
    run = assemble_run(target, options, listing, [device], _notes(target, listing.backend, ranks))
    return replace(run, distributed=group)


def _started_by_torchrun() -> bool:
    return all(os.environ.get(name) for name in _TORCHRUN_VARIABLES)


def _job(options: BenchOptions) -> dict[str, Any]:
    sizes = []
    for name, size in _SIZES.items():
        repeats = _QUICK_REPEATS if options.quick else size.repeats
        sizes.append((name, size.size_bytes, repeats))
    return {
        "ranked": _started_by_torchrun(),
        "processes": options.processes,
        "sizes": sizes,
        "timeout": options.timeout,
        "seconds": 0,
    }


def _process_messages(verdict: Verdict) -> list[dict[str, Any]]:
    """Return the messages that are about a process, and not about one size."""
    return [message for message in verdict.messages if "workload" not in message]


def _with_root_cause(verdict: Verdict) -> Verdict:
    """Blame a crash, or else the first error. Many processes report at once, and the later errors follow from it."""
    messages = _process_messages(verdict)
    for message in messages:
        if message.get("crash"):
            return replace(verdict, outcome="crashed", detail=message["crash"])
    for message in messages:
        if message.get("detail"):
            return replace(verdict, outcome="failed", detail=message["detail"])
    return verdict


def _read_setup(verdict: Verdict, target: BenchTarget) -> dict[str, Any]:
    """Return what the ranks said about their build and their group, or raise if they never formed one."""
    setup = merge_messages(verdict.messages)
    if "library" not in setup:
        if verdict.stage.endswith(" processes"):  # torch itself had loaded
            raise GpuDoctorError(f"torchrun cannot start its processes: {verdict.detail}", _LAUNCH_HINT)
        raise target.cannot_run(verdict.detail)
    if "processes" not in setup:
        raise GpuDoctorError(
            f"The processes could not connect to each other: {verdict.detail}", _NETWORK_HINT
        )
    return setup


def _read_workloads(verdict: Verdict) -> tuple[WorkloadResult, ...]:
    """Return a result for each size. Those that never began count as skipped."""
    workloads = {}
    for name in _SIZES:
        workloads[name] = WorkloadResult(name, "skipped", correct=False, detail=verdict.detail)
    # Later messages replace earlier ones, so those of a rank that saw wrong sums go last.
    messages = sorted(verdict.messages, key=lambda message: message.get("outcome") == "wrong-results")
    for result in parse_results(replace(verdict, messages=tuple(messages))):
        if isinstance(result, WorkloadResult):
            workloads[result.name] = result
    return tuple(workloads.values())


def _bus_bandwidths(workloads: Sequence[WorkloadResult], ranks: int) -> dict[str, float]:
    """Return the GB/s that each rank's link carried, by size."""
    bandwidths = {}
    for workload in workloads:
        if workload.correct and workload.device:
            bytes_per_link = 2 * (ranks - 1) / ranks * _SIZES[workload.name].size_bytes
            bandwidths[workload.name] = bytes_per_link / workload.device.median_ms / 1e6
    return bandwidths


def _notes(target: BenchTarget, backend: str, ranks: int) -> list[str]:
    notes = []
    if backend == "cpu":
        has_gpu_build = target.machine.gpus and target.backend != "cpu"
        if has_gpu_build:
            notes.append(
                "These are the CPU's figures: on GPUs, all-reduce needs NCCL or XCCL, and a card for each process."
            )
        else:
            notes.append(hints.cpu_note(target))
    if ranks == 1:
        notes.append("There is one process, so nothing was sent anywhere.")
    return notes


def _sentences(
    group: ProcessGroup, workloads: Sequence[WorkloadResult], correct: bool, failure_detail: str
) -> tuple[str, ...]:
    processes = "1 process" if group.processes == 1 else f"{group.processes} processes"
    nodes = format_quantity(group.nodes, "node")
    where = f"{processes} on {nodes}"
    if any(workload.outcome == "wrong-results" for workload in workloads):
        return (f"Do not train across these {where}: {group.library} gives wrong sums.",)

    smallest = workloads[0]
    largest = workloads[-1]
    if not (correct and smallest.device and largest.device):
        return f"All-reduce across {where} did not finish: {failure_detail}.", _NETWORK_HINT
    gradients_ms = largest.device.median_ms * _EXAMPLE_GRADIENT_BYTES / _SIZES[largest.name].size_bytes
    return (
        f"All-reduce gives the right sums across {where}, through {group.library}.",
        f"A call costs at least {format_number(smallest.device.median_ms, 2)} ms. At the largest size's rate, "
        f"averaging the fp32 gradients of 100M parameters takes {format_number(gradients_ms, 2)} ms a step.",
    )

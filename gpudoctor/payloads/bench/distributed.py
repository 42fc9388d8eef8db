"""Checks and times all-reduce. This process is one rank of a torchrun job, or else it starts such a job.

torch is imported inside the functions, so that a failure to import it is reported like any other.
"""

from __future__ import annotations

import ctypes
import datetime
import json
import os
import signal
import socket
import sys
import threading
import time
import zlib
from typing import TYPE_CHECKING, Any

from ..channel import Failure, report_errors, send
from .task import BenchTask, summarize_times

if TYPE_CHECKING:
    from .torch_runner import TorchRunner

_LAUNCH_SCRIPT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "launch.py")
_GPU_LIBRARIES = {"cuda": "nccl", "rocm": "nccl", "xpu": "xccl"}
_CPU_LIBRARY = "gloo"
_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}
_PR_SET_PDEATHSIG = 1
_MAX_RANKS_LISTED = 20
_VALUE_PERIOD = 251
"""The summed numbers repeat after this many, so that the sums stay small enough to be exact in float32."""


def main(job: dict[str, Any]) -> None:
    """Run as one rank if the job is `ranked`, else start the ranks on this machine.

    A job has a `launcher`, which is a process ID, only if this payload started the ranks itself.
    """
    if "launcher" in job:
        _exit_with_launcher(job["launcher"])
    with report_errors():
        _run(job)
        return
    # After an error, exit at once, so that torchrun stops the other ranks. A normal exit would wait for them.
    sys.stderr.flush()
    os._exit(1)


def _run(job: dict[str, Any]) -> None:
    """Choose the library for collective operations, then run this rank or start all of them."""
    send(stage="importing torch")
    import torch.distributed as dist

    from .torch_runner import TorchRunner
    from .with_torch import connect

    if not dist.is_available():
        raise Failure("this build has no torch.distributed")
    runner = connect(job)
    library = _choose_library(dist, runner.backend)
    if job["ranked"]:
        if library == _CPU_LIBRARY:
            runner = TorchRunner("cpu")
        _run_rank(dist, runner, library, job)
    elif library == _CPU_LIBRARY:
        _start_ranks(job, gpu_count=0)
    else:
        _start_ranks(job, gpu_count=len(runner.devices))


def _choose_library(dist: Any, backend: str) -> str:
    """Return the backend's own library if this build of torch has it, else the CPU's."""
    library = _GPU_LIBRARIES.get(backend, _CPU_LIBRARY)
    is_available = getattr(dist, f"is_{library}_available", None)
    if is_available is not None and is_available():
        return library
    return _CPU_LIBRARY


def _start_ranks(job: dict[str, Any], *, gpu_count: int) -> None:
    """Run torchrun with this payload as every rank, and send how the job ended."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    processes = job["processes"] or max(gpu_count, 2)
    rank_job = {**job, "ranked": True, "launcher": os.getpid()}
    if processes > gpu_count:  # NCCL refuses two ranks on one card.
        rank_job["backend"] = "cpu"
    if sys.platform in _LOOPBACK_INTERFACES:  # A container's own host name often does not resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK_INTERFACES[sys.platform])
    options = [
        "--nnodes=1",
        f"--nproc_per_node={processes}",
        "--master_addr=127.0.0.1",
        f"--master_port={_find_free_port()}",
    ]

    send(stage=f"starting {processes} processes")
    try:
        torchrun.main([*options, _LAUNCH_SCRIPT, "bench.distributed", json.dumps(rank_job)])
    except ChildFailedError as error:
        _report_failed_ranks(error)
    else:
        send(outcome="passed")


def _find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _report_failed_ranks(error: Any) -> None:
    """Send which ranks crashed, and which failed first."""
    # torchrun ends the other ranks with SIGTERM. Before that, they may fail because they lost their peer.
    for rank, failure in error.failures.items():
        ended_by_signal = failure.exitcode < 0
        if ended_by_signal and failure.exitcode != -signal.SIGTERM:
            send(crash=f"rank {rank} ended with {failure.signal_name()}")
    first_rank, _ = error.get_first_failure()
    send(outcome="failed", detail=f"rank {first_rank} exited early")


def _exit_with_launcher(launcher_pid: int) -> None:
    """Make this rank exit when the process that started it does.

    torchrun gives each rank a session of its own, so the kill that ends a hung job does not reach the rank.
    """
    if sys.platform == "linux":  # This works even while a stuck driver holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch_launcher() -> None:
        while os.getppid() == launcher_pid:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch_launcher, daemon=True).start()


def _run_rank(dist: Any, runner: TorchRunner, library: str, job: dict[str, Any]) -> None:
    """Open this rank's device, join the other ranks, and measure all-reduce at each of the job's sizes."""
    index = 0
    if library != _CPU_LIBRARY:
        index = int(os.environ.get("LOCAL_RANK", "0"))
    if index >= len(runner.devices):
        raise Failure(f"local rank {index} has no GPU of its own: this node shows {len(runner.devices)}")
    runner.open_device(index)
    send(
        version=runner.version, backend=runner.backend, device=runner.devices[index]["name"], library=library
    )

    send(stage="waiting for the other ranks")
    dist.init_process_group(library, timeout=datetime.timedelta(seconds=2 * job["timeout"]))
    host_id = zlib.crc32(socket.gethostname().encode())
    host_ids = _gather(dist, runner, host_id)
    send(processes=dist.get_world_size(), nodes=len(set(host_ids)))

    # Ranks that this payload started share one output, so only the first of them reports a success.
    has_own_output = "launcher" not in job
    for name, size_bytes, repeats in job["sizes"]:
        task = BenchTask(name, job)
        task.begin()
        times_ms, is_correct = _time_all_reduce(dist, runner, task, size_bytes=size_bytes, repeats=repeats)
        wrong_ranks = _find_wrong_ranks(dist, runner, is_correct=is_correct)
        if wrong_ranks:
            listed = ", ".join(map(str, wrong_ranks[:_MAX_RANKS_LISTED]))
            task.report(outcome="wrong-results", detail=f"wrong sums on rank {listed}")
        elif has_own_output or dist.get_rank() == 0:
            task.report(outcome="passed", device=summarize_times(times_ms[0], times_ms[1:]))
    dist.destroy_process_group()
    if has_own_output:
        send(outcome="passed")


def _gather(dist: Any, runner: TorchRunner, value: int) -> list[int]:
    """Share a number with the other ranks, and return every rank's number."""
    import torch

    received = [torch.zeros(1, dtype=torch.int64, device=runner.device) for _ in range(dist.get_world_size())]
    dist.all_gather(received, torch.tensor([value]).to(runner.device))
    return [int(tensor.item()) for tensor in received]


def _find_wrong_ranks(dist: Any, runner: TorchRunner, *, is_correct: bool) -> list[int]:
    """Return the ranks that got wrong sums, given whether this rank's sums were correct."""
    correct_by_rank = _gather(dist, runner, int(is_correct))
    if not is_correct:
        # A faulty link may have changed the gathered values too.
        correct_by_rank[dist.get_rank()] = 0
    return [rank for rank, correct in enumerate(correct_by_rank) if not correct]


def _time_all_reduce(
    dist: Any, runner: TorchRunner, task: BenchTask, *, size_bytes: int, repeats: int
) -> tuple[list[float], bool]:
    """Return the milliseconds of a first all-reduce and of each repeat, and whether all sums were correct.

    The numbers are whole, and differ by rank and position, so that every sum has exactly one right value.
    """
    import torch

    world_size = dist.get_world_size()
    offsets = [rank % _VALUE_PERIOD + 1 for rank in range(world_size)]
    positions = torch.arange(size_bytes // 4, dtype=torch.int32)
    base = (positions % _VALUE_PERIOD).float().to(runner.device)
    expected = base * world_size + sum(offsets)
    values = torch.empty_like(base)

    def all_reduce() -> None:
        dist.all_reduce(values)
        runner.wait_for(values)

    times_ms = []
    is_correct = True
    for _ in range(repeats + 1):
        torch.add(base, offsets[dist.get_rank()], out=values)
        dist.barrier()
        runner.wait_for(values)
        times_ms.append(task.time_once(all_reduce))
        if not torch.equal(values, expected):
            is_correct = False
    return times_ms, is_correct

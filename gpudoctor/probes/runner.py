"""Runs probes side by side under one deadline, and turns each failure into a recorded fact."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from gpudoctor.model.machine import ProbeResult, ProbeStatus
from gpudoctor.system import process, spawn
from gpudoctor.system.process import CHILD_DEADLINE_S

T = TypeVar("T")
D = TypeVar("D")

BARE_PYTHON = (sys.executable, "-IS")
"""Starts fastest, for a child that needs the standard library alone."""

_MARGIN_S = 0.6
_CHILDREN = Path(__file__).parent / "children"


class ProbeError(Exception):
    """A probe got no usable answer. `status` says why."""

    def __init__(self, status: ProbeStatus, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Probe(Generic[T]):
    """A function running in the background. Even a read of sysfs can block for ever on a wedged GPU."""

    def __init__(self, name: str, function: Callable[[], T], deadline_s: float = CHILD_DEADLINE_S) -> None:
        self._value: list[T] = []
        self._result = ProbeResult(name, "timed-out", f"no answer in {deadline_s:g} s")
        self._deadline = time.monotonic() + deadline_s + _MARGIN_S
        self._thread = threading.Thread(target=self._run, args=(name, function), daemon=True)
        self._thread.start()

    def _run(self, name: str, function: Callable[[], T]) -> None:
        try:
            self._value.append(function())
            self._result = ProbeResult(name, "ok")
        except ProbeError as error:
            self._result = ProbeResult(name, error.status, str(error))
        except Exception as error:
            self._result = ProbeResult(name, "failed", f"{type(error).__name__}: {error}"[:300])

    @property
    def result(self) -> ProbeResult:
        """Wait until the function ends or the deadline passes, and return which it was."""
        self._thread.join(max(0.0, self._deadline - time.monotonic()))
        return self._result

    def value(self) -> T:
        """Wait for the function's value. Raises ProbeError if it failed or timed out."""
        if self.result.status != "ok":
            raise ProbeError(self.result.status, self.result.detail)
        return self._value[0]

    def value_or(self, default: D) -> T | D:
        """Wait for the function's value, and return `default` if it failed or timed out."""
        if self.result.status != "ok":
            return default
        return self._value[0]


def ask_child(
    script: str,
    shape: type[T],
    python: Sequence[str] = (sys.executable,),
    arguments: Sequence[str] = (),
    deadline_s: float = CHILD_DEADLINE_S,
) -> T:
    """Run one of `children/` and check the shape of its answer."""
    return ask([*python, str(_CHILDREN / script), *arguments], shape, deadline_s)


def ask(command: Sequence[str], shape: type[T], deadline_s: float = CHILD_DEADLINE_S) -> T:
    """Run a command and return its last message as a `shape`. Raises ProbeError if there is no such answer."""
    finished = process.run(command, timeout=deadline_s, grace=spawn.PROBE_GRACE_S)
    if finished.messages:
        try:
            return msgspec.convert(finished.messages[-1], shape)
        except msgspec.ValidationError as error:
            raise ProbeError("failed", f"its answer could not be read: {error}") from error
    if finished.timed_out:
        raise ProbeError("timed-out", f"no answer in {deadline_s:g} s")
    if finished.crashed:
        raise ProbeError("crashed", finished.ending)
    raise ProbeError("failed", finished.last_line or f"no answer ({finished.ending})")

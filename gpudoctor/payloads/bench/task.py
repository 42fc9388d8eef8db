"""Times one task of the benchmark, and sends its progress and its figures."""

from __future__ import annotations

import math
import re
import statistics
import time
from typing import Any, Callable, Sequence

from ..channel import Failure, first_line, send

_MIN_REPEATS = 3
_MAX_REPEATS = 2000
_HEARTBEAT_SECONDS = 0.5
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(device.|host.)?memory|resource.?exhausted|MemoryError|ALLOC_FAILED"
    r"|(can't|cannot|could not) allocate|not enough (GPU video )?memory",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"not.?(implemented|supported)|unsupported|only supported|(not|n't) (have )?support|ARCH_MISMATCH",
    re.IGNORECASE,
)


class BenchTask:
    """One named measurement, such as `mlp` or `bandwidth`, while it runs."""

    def __init__(self, name: str, job: dict[str, Any]) -> None:
        self.name = name
        self.job = job
        self.seconds: float = job["seconds"]
        """How long to spend on timing one action."""
        self._stage = name
        self._started = time.monotonic()
        self._last_heartbeat = self._started

    @property
    def elapsed(self) -> float:
        """The seconds since the task was created."""
        return time.monotonic() - self._started

    def begin(self) -> None:
        """Tell gpudoctor that the task has started."""
        self.report()
        self.send_heartbeat()

    def begin_stage(self, stage: str) -> None:
        """Give the current work a new name, which the user sees as progress."""
        self._stage = stage
        self.send_heartbeat()

    def send_heartbeat(self) -> None:
        """Send the current stage. gpudoctor treats a long silence as a hang."""
        send(stage=self._stage)
        self._last_heartbeat = time.monotonic()

    def send_heartbeat_if_due(self) -> None:
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self.send_heartbeat()

    def report(self, **figures: object) -> None:
        """Send figures at once, so that they survive a crash. Later figures replace earlier ones."""
        send(workload=self.name, **figures)

    def time_once(self, action: Callable[[], object]) -> float:
        """Return the milliseconds that an action takes. The action must wait for the device."""
        started = time.perf_counter()
        action()
        seconds = time.perf_counter() - started
        self.send_heartbeat_if_due()
        return max(seconds * 1000, 1e-6)  # Callers divide by the result.

    def time_repeatedly(self, action: Callable[[], object], *, share: float = 1.0) -> list[float]:
        """Repeat an action for a share of the task's `seconds`, and return the milliseconds of each call."""
        times: list[float] = []
        remaining_ms = self.seconds * share * 1000
        while len(times) < _MAX_REPEATS:
            milliseconds = self.time_once(action)
            times.append(milliseconds)
            remaining_ms -= milliseconds
            if remaining_ms <= 0 and len(times) >= _MIN_REPEATS:
                break
        return times

    def time_median(self, action: Callable[[], object], *, share: float = 1.0) -> float:
        """Call an action once to warm up, then return the median milliseconds of repeated calls."""
        self.time_once(action)
        return statistics.median(self.time_repeatedly(action, share=share))


def summarize_times(first_ms: float, times: Sequence[float]) -> dict[str, float]:
    """Return the figures that describe a series of times. The spread is the interquartile range."""
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    return {"first_ms": first_ms, "median_ms": median, "spread_ms": high - low, "steps": len(times)}


def require_small_error(error: float, *, tolerance: float, subject: str) -> None:
    """Raise Failure if a relative error is above the tolerance. `subject` is a plural, such as `the losses`."""
    if not math.isfinite(error):
        raise Failure(f"{subject} hold NaN or infinity", "wrong-results")
    if error > tolerance:
        raise Failure(f"{subject} differ from the CPU's by {error:.1%}", "wrong-results")


def is_out_of_memory(error: Exception) -> bool:
    """Return whether an error says that memory ran out.

    This reads the error's text, because each backend and release has its own class for it, or none.
    """
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def is_unsupported(error: Exception) -> bool:
    """Return whether an error says that the backend does not support a number format."""
    return bool(_UNSUPPORTED.search(first_line(f"{type(error).__name__} {error}")))

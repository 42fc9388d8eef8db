"""Counts the operations that ran on the CPU. The first costly one gets a notice, and all are listed at exit.

torchvulkan reports a fallback only as a warning. A warning filter is the one place that sees every
warning whatever the script does with `showwarning`, so the counter acts as a filter's pattern.
"""

from __future__ import annotations

import atexit
import os
import re
import warnings
from collections import Counter
from typing import Any, Iterator

import torch

from .notices import print_once
from .patching import Function, wrap

_FALLBACK = re.compile(
    r"torchvulkan \[[A-Z ]+\]: (?:Silent fallback detected for operation: (?P<operator>\S+)\. "
    r"|(?P<reason>.*?)(?:\. Falling back to CPU| runs on the CPU))"
)
# torch gives these warnings only once, unless it is told to give every warning always, as it is here.
_ONE_TIME_WARNING = re.compile("is in beta state|is experimental|are implicitly disabled")
_MAX_LISTED = 8
# A fallback is costly if it has this many elements, or has happened this often.
_COSTLY_ELEMENTS = 10_000
_COSTLY_COUNT = 20

# What to do about a fallback, by a pattern for its description. The first match counts.
_REMEDIES = {
    "float64|complex128|Double": "Use float32 if that is precise enough: call .float() on the model and its inputs.",
    "(?i)complex": "Compute with the real and imaginary parts instead: see torch.view_as_real.",
    "sparse": "Use a dense tensor if it fits in memory: call .to_dense(), or leave out sparse=True.",
    "": "If it is a large part of your work, keep the tensors for that step on the CPU to save the copying.",
}

_counts: Counter[str] = Counter()
"""The benchmark reads this by name, also in a bridge that another release of gpudoctor installed."""
_notice_given = False
_one_time_warnings: set[str] = set()


def record(operation: str, elements: int | None = None) -> None:
    """Count an operation that ran on the CPU. `elements` is the size of its largest tensor, if that is known.

    Raise RuntimeError under TORCHVULKAN_STRICT, which torchvulkan itself applies only to missing operators.
    """
    global _notice_given
    _counts[operation] += 1
    if os.environ.get("TORCHVULKAN_STRICT", "0")[:1] not in ("", "0"):
        raise RuntimeError(f"TORCHVULKAN_STRICT is set, and this operation needs the CPU: {operation}")
    is_large = elements is None or elements >= _COSTLY_ELEMENTS
    is_costly = is_large or _counts[operation] >= _COSTLY_COUNT
    if is_costly and not _notice_given:
        _notice_given = True
        print_once(
            f"an operation is running on the CPU, not on the GPU, which is slower: {operation}. "
            f"{_find_remedy(operation)} To find the line, run with TORCHVULKAN_STRICT=1."
        )


def _find_remedy(operation: str) -> str:
    return next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, operation))


class _CountingPattern:
    """Matches the warnings of fallbacks, like a compiled pattern, and counts them. Also matches repeated warnings."""

    pattern = _FALLBACK.pattern

    def match(self, message: str) -> re.Match[str] | None:
        found = _FALLBACK.match(message)
        if found:
            operation = found["operator"] or found["reason"]
            record(operation, elements=1 if "0-dim" in operation else None)
            return found
        if message in _one_time_warnings:
            return _ONE_TIME_WARNING.search(message)
        if _ONE_TIME_WARNING.search(message):
            _one_time_warnings.add(message)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib sends the filters to its workers, which need not have the bridge.
        return re.compile, (self.pattern,)


_FILTER = ("ignore", _CountingPattern(), UserWarning, None, 0)


def _put_filter_first() -> None:
    filters: Any = warnings.filters
    if _FILTER in filters:
        filters.remove(_FILTER)
    filters.insert(0, _FILTER)


def _keep_filter_first(original: Function, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _put_filter_first()


def _call_with_python_warnings(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator of `torch.ops`, such as torchvision's, so that its warnings reach Python's filters.

    Unlike torch's other functions, these write every warning from C++ straight to standard error.
    `torch.Size` redirects such warnings while it reads its argument, so the call happens during that.
    """
    results = []

    def call() -> Iterator[int]:
        results.append(original(*args, **kwargs))
        yield 0

    torch.Size(call())
    return results.pop()


def _print_summary() -> None:
    """Print the most frequent fallbacks, if there were any."""
    if not _counts:
        return
    lines = ["these operations ran on the CPU, which is slower:"]
    for operation, count in _counts.most_common(_MAX_LISTED):
        lines.append(f"  {count:>7} x {operation}")
    if len(_counts) > _MAX_LISTED:
        lines.append(f"  and {len(_counts) - _MAX_LISTED} other kinds")
    print_once("\n".join(lines))


def install() -> None:
    """Start counting, and arrange for the summary at exit."""
    # Otherwise torchvulkan warns only of the first fallback.
    torch.set_warn_always(True)
    _put_filter_first()
    # Many scripts begin by ignoring all warnings, which would put their filter ahead of the counter.
    for name in ("filterwarnings", "simplefilter", "resetwarnings"):
        wrap(warnings, name, _keep_filter_first)
    wrap(torch._ops.OpOverload, "__call__", _call_with_python_warnings)
    wrap(torch._ops.OpOverloadPacket, "__call__", _call_with_python_warnings)
    atexit.register(_print_summary)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_counts.clear)

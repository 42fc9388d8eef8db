"""Looks at every operation of a training step, to find where its time goes."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import sysconfig
import time
from collections import defaultdict
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from . import fallbacks

_COPIES = ("_to_copy", "copy_", "to")
_READS = ("_local_scalar_dense", "item", "is_nonzero", "equal")
_MATRIX_WORK = re.compile(r"^(add|b|badd)?mm$|^linear|^matmul|convolution|attention|rnn")
_DROPOUT = re.compile(r"dropout|bernoulli")
_MIN_IDLE_MS = 1.0
"""A shorter gap between two operations is the cost of Python itself, and of this inspection."""
_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    os.path.dirname(torch.__file__),
    os.path.dirname(os.path.dirname(__file__)),
)


class StepInspection(TorchDispatchMode):
    """Waits for the device after each operation, and adds up the counts and times of each kind of work."""

    def __init__(self, wait_for_device: Callable[[], None]) -> None:
        super().__init__()
        self._wait_for_device = wait_for_device
        self._step: contextlib.ExitStack | None = None
        self._fallbacks: set[str] = set()
        self._totals: dict[str, float] = defaultdict(int)
        self._costs_by_line: dict[str, dict[str, float]] = {}
        self._uploads: list[Any] = []
        self._earlier_uploads: list[Any] = []
        self._idle_since = time.perf_counter()
        with self:  # The first operation under a mode makes torch import more of itself.
            torch.empty(0)

    def begin_step(self) -> None:
        """Start to intercept operations."""
        self._totals.clear()
        self._costs_by_line.clear()
        self._earlier_uploads = self._uploads
        self._uploads = []

        self._step = contextlib.ExitStack()
        # Backends warn of each fallback only once, unless they are told otherwise.
        self._step.callback(torch.set_warn_always, torch.is_warn_always_enabled())
        torch.set_warn_always(True)
        self._fallbacks = self._step.enter_context(fallbacks.collect())
        self._step.enter_context(self)
        self._idle_since = time.perf_counter()

    def end_step(self) -> dict[str, Any] | None:
        """Stop intercepting, and return what the step did. Return None if no step was being inspected."""
        if self._step is None:
            return None
        self._step.close()
        self._step = None
        lines = {}
        for kind, costs in self._costs_by_line.items():
            lines[kind] = max(costs, key=costs.__getitem__)
        return {**self._totals, "lines": lines, "fallbacks": sorted(self._fallbacks)}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        started = time.perf_counter()
        result = operator(*args, **kwargs)
        inputs = _tensors_in((args, kwargs))
        outputs = _tensors_in(result)
        if not any(map(_is_on_device, inputs + outputs)):
            return result
        self._wait_for_device()
        milliseconds = (time.perf_counter() - started) * 1000

        idle_ms = (started - self._idle_since) * 1000
        if idle_ms > _MIN_IDLE_MS:
            self._charge("idle", idle_ms)
        if not getattr(operator, "is_view", False):
            self._record(operator.__name__.partition(".")[0], inputs, outputs, milliseconds)
        self._idle_since = time.perf_counter()
        return result

    def _record(self, name: str, inputs: list[Any], outputs: list[Any], milliseconds: float) -> None:
        """Count one operation that involves the device."""
        if name in _READS:
            self._charge("read", milliseconds)
            return
        if name in _COPIES and outputs and _is_on_device(inputs[-1]) != _is_on_device(outputs[0]):
            self._record_copy(inputs[-1], milliseconds)
            return

        self._totals["operations"] += 1
        self._totals["compute_ms"] += milliseconds
        self._totals["work"] += _estimate_work(name, inputs, outputs)
        if _DROPOUT.search(name):
            self._totals["dropouts"] += 1
        if _MATRIX_WORK.search(name):
            is_float32 = inputs[0].dtype == torch.float32
            if is_float32:
                self._totals["float32_ms"] += milliseconds
            if inputs[0].element_size() < 4 or (is_float32 and torch.backends.cuda.matmul.allow_tf32):
                self._totals["low_precision_ms"] += milliseconds

    def _record_copy(self, source: Any, milliseconds: float) -> None:
        """Count a copy between the CPU and the device. One number that comes back counts as a read."""
        if _is_on_device(source) and source.numel() == 1:
            self._charge("read", milliseconds)
            return
        size = source.numel() * source.element_size()
        self._charge("copy", milliseconds)
        self._totals["copy_bytes"] += size
        if _is_on_device(source):
            return
        self._uploads.append(source)
        if any(source is earlier for earlier in self._earlier_uploads):
            self._totals["repeated_bytes"] += size

    def _charge(self, kind: str, milliseconds: float) -> None:
        """Count a cost, and note which line of the user's code has caused it."""
        self._totals[f"{kind}_count"] += 1
        self._totals[f"{kind}_ms"] += milliseconds
        line = _find_users_line()
        if line:
            costs = self._costs_by_line.setdefault(kind, {})
            costs[line] = costs.get(line, 0) + milliseconds


def _tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def _is_on_device(tensor: Any) -> bool:
    return tensor.device.type not in ("cpu", "meta")


def _estimate_work(name: str, inputs: list[Any], outputs: list[Any]) -> int:
    """Return roughly how many arithmetic steps an operation takes. Only the order of magnitude matters."""
    elements: int = max(tensor.numel() for tensor in inputs + outputs)
    if not _MATRIX_WORK.search(name):
        return elements
    matrices = [tensor for tensor in inputs if tensor.dim() >= 2]
    if not matrices or not outputs:
        return elements
    if "convolution" in name:
        weight = matrices[-1]
        output = matrices[0] if "backward" in name else outputs[0]
        return int(2 * output.numel() * weight.numel() / max(weight.shape[0], 1))
    return int(2 * outputs[0].numel() * matrices[0].shape[-1])


def _find_users_line() -> str | None:
    """Return the innermost running line that belongs to no library, as `train.py:12`."""
    frame: Any = sys._getframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if not path.startswith(("<", *_LIBRARY_DIRECTORIES)) and "site-packages" not in path:
            return f"{os.path.basename(path)}:{frame.f_lineno}"
        frame = frame.f_back
    return None

"""Implements CUDA's streams and events.

torchvulkan runs all of a device's work in order on one queue. Every ordering that a script can ask for
between streams therefore holds already, and only waiting on the host has anything to do.
"""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Any

import torch

from . import devices
from .patching import alias, redirect_class, replace
from .runtime import synchronize


class CudaEvent:
    """Replaces `torch.cuda.Event`."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self.device: Any = None
        self._timed = enable_timing
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark this point in a stream's work, and note the time if the event is timed."""
        if stream is None:
            stream = current_stream()
        self.device = stream.device
        if self._timed:
            # With no timestamps from the device, the host's clock is right only once the queue is empty.
            self.synchronize()
            self._seconds = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        """Do nothing: later work always follows the event."""

    def synchronize(self) -> None:
        if self.device is not None:
            synchronize(self.device)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: CudaEvent) -> float:
        """Return the milliseconds from this event to `end_event`."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("Both events must be created with enable_timing=True, and recorded.")
        return (end_event._seconds - self._seconds) * 1000


class Stream:
    """Replaces `torch.cuda.Stream`."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device_index = devices.cuda_index(device)
        devices.vulkan_index(self.device_index)  # This raises if there is no such device.
        self.device = torch.device("cuda", self.device_index)
        self.priority = priority
        self._entered: list[StreamContext] = []

    def wait_event(self, event: CudaEvent) -> None:
        """Do nothing: later work always follows the event."""

    def wait_stream(self, stream: Stream) -> None:
        """Do nothing: later work always follows the other stream's."""

    def record_event(self, event: CudaEvent | None = None) -> CudaEvent:
        if event is None:
            event = CudaEvent()
        event.record(self)
        return event

    def synchronize(self) -> None:
        synchronize(self.device)

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Stream:
        context = StreamContext(self)
        self._entered.append(context)
        context.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__()


class StreamContext:
    """Makes a stream and its device current for the length of a `with` block."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> None:
        if self.stream is not None:
            self._restore.callback(devices.set_current, devices.current())
            self._restore.callback(set_stream, current_stream(self.stream.device))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        self._restore.close()


class _CurrentStreams(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


_current = _CurrentStreams()
_default_streams: dict[int, Stream] = {}


def default_stream(device: Any = None) -> Stream:
    index = devices.cuda_index(device)
    if index not in _default_streams:
        _default_streams[index] = Stream(index)
    return _default_streams[index]


def current_stream(device: Any = None) -> Stream:
    index = devices.cuda_index(device)
    if index in _current.streams:
        return _current.streams[index]
    return default_stream(index)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        devices.set_current(stream.device_index)
        _current.streams[stream.device_index] = stream


class _DeviceEvent(CudaEvent):
    """Replaces `torch.Event`, which unlike CUDA's takes a device first."""

    def __init__(self, device: Any = None, **options: bool) -> None:
        super().__init__(**options)


def _is_for_gpu(device: Any = None, *ids: int, **options: Any) -> bool:
    """Return whether the arguments of `torch.Stream` or `torch.Event` ask for one on the GPU."""
    if ids or "stream_id" in options:  # torch is rebuilding a stream of its own.
        return False
    return device is None or devices.to_vulkan(device) is not device


def install() -> None:
    """Patch the streams and events of `torch`, `torch.cuda` and `torch.accelerator`."""
    replace(
        [torch.cuda, torch.cuda.streams],
        {
            "Event": CudaEvent,
            "Stream": Stream,
            "StreamContext": StreamContext,
            "current_stream": current_stream,
            "default_stream": default_stream,
            "set_stream": set_stream,
        },
    )
    replace([torch.accelerator], {"current_stream": alias(current_stream), "set_stream": alias(set_stream)})
    redirect_class("Event", _DeviceEvent, _is_for_gpu)
    redirect_class("Stream", Stream, _is_for_gpu)
    # Memory cannot be reused too early when there is one queue.
    torch.Tensor.record_stream = lambda tensor, stream: None

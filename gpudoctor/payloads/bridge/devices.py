"""Translates between the `cuda:N` that scripts use and the `vulkan:M` that torch runs on."""

from __future__ import annotations

import os
import threading
from numbers import Integral
from typing import Any

import torch
import torchvulkan

from .notices import print_once
from .selection import DeviceSelection, VulkanAdapter, select

BACKEND = "vulkan"

real_device = torch._C.TensorBase.device.__get__
"""Returns the device that a tensor is really on, which `Tensor.device` hides."""


class _CurrentDevice(threading.local):
    index = 0


_preferred_card: str | None = None
_selection: DeviceSelection | None = None
_current = _CurrentDevice()
_cuda_devices: dict[Any, Any] = {}
"""The cache of `to_cuda`, which runs on every read of `Tensor.device`."""


def set_preferred_card(pci_id: str | None) -> None:
    global _preferred_card
    _preferred_card = pci_id


def count() -> int:
    """Return the number of devices that scripts see."""
    return len(_get_selection().visible)


def current() -> int:
    """Return the CUDA index of this thread's device."""
    return _current.index


def set_current(device: Any) -> None:
    """Choose this thread's device. As in CUDA, a negative index changes nothing."""
    index = cuda_index(device)
    if index >= 0:
        vulkan_index(index)  # This raises if there is no such device.
        _current.index = index


def cuda_index(device: Any = None) -> int:
    """Return the CUDA index that an argument of a `torch.cuda` function stands for."""
    if isinstance(device, int):
        return device
    if device is None:
        return current()
    if isinstance(device, torch.cuda.device):
        return int(device.idx)
    parsed = to_cuda(torch.device(device))
    if parsed.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    if parsed.index is None:
        return current()
    return int(parsed.index)


def vulkan_index(device: Any = None) -> int:
    """Return torchvulkan's index for a CUDA device. Raise RuntimeError if there is no such device."""
    index = cuda_index(device)
    visible, notice = _get_selection()
    if not visible:
        reason = notice or "CUDA_VISIBLE_DEVICES hides them."
        raise RuntimeError(f"No CUDA GPUs are available: {reason}")
    if not 0 <= index < len(visible):
        raise RuntimeError(
            f"Invalid device ordinal: cuda:{index} was asked for; there are {len(visible)} GPUs."
        )
    return visible[index].number


def to_vulkan(device: Any) -> Any:
    """Return the Vulkan device behind a CUDA device. Return any other value unchanged."""
    if isinstance(device, torch.device):
        is_cuda = device.type == "cuda"
    elif isinstance(device, str):
        is_cuda = device.startswith("cuda")
    else:
        is_cuda = isinstance(device, Integral) and not isinstance(device, bool)
    if is_cuda:
        return torch.device(BACKEND, vulkan_index(device))
    return device


def to_cuda(device: Any) -> Any:
    """Return the CUDA device that stands for a visible Vulkan device. Return any other device unchanged."""
    try:
        return _cuda_devices[device]
    except KeyError:
        translated = _translate_to_cuda(device)
        _cuda_devices[device] = translated
        return translated


def _translate_to_cuda(device: Any) -> Any:
    """Do the work of `to_cuda`, without its cache."""
    if device.type != BACKEND:
        return device
    visible = _get_selection().visible
    if device.index is None:
        return torch.device("cuda")
    for index, adapter in enumerate(visible):
        if adapter.number == device.index:
            return torch.device("cuda", index)
    return device


def _get_selection() -> DeviceSelection:
    """Return the devices that scripts see.

    The driver is asked only once. A forked worker inherits the answer, as it may not use the driver itself.
    """
    global _selection
    if _selection is None:
        selection = _select_devices()
        if selection.notice:
            print_once(selection.notice)
        # Activation checkpointing replays the device's random numbers only when this flag is set.
        torch.cuda._initialized = bool(selection.visible)
        _selection = selection
    return _selection


def _select_devices() -> DeviceSelection:
    try:
        return select(_list_adapters(), _preferred_card, os.environ)
    except RuntimeError as error:
        notice = f"Vulkan does not start ({error}), so PyTorch has only the CPU. Run `gpudoctor check`."
        return DeviceSelection([], notice)


def _list_adapters() -> list[VulkanAdapter]:
    """Return every device that the Vulkan driver lists."""
    adapters = []
    for number in range(torchvulkan.device_count()):
        properties = torchvulkan.get_device_properties(number)
        pci_id = f"{properties.vendor_id:04x}:{properties.device_id:04x}"
        adapters.append(VulkanAdapter(number, properties.name, pci_id, properties.driver_version))
    return adapters

"""Implements the part of `torch.cuda` that lists, describes and selects devices."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torchvulkan

from . import devices, half_precision
from .patching import alias, replace

# Libraries pick code paths by compute capability. Pascal's promises float16 and nothing that needs
# NVIDIA's own kernels: no tensor cores, TF32, Triton or FlashAttention.
CAPABILITY = (6, 0)


class DeviceProperties(NamedTuple):
    """What `torch.cuda.get_device_properties` returns."""

    name: str
    total_memory: int
    vendor_id: int
    device_id: int
    warp_size: int
    major: int = CAPABILITY[0]
    minor: int = CAPABILITY[1]
    # Core Vulkan does not report this. It is not zero, because callers divide by it.
    multi_processor_count: int = 1


def get_device_properties(device: Any = None) -> DeviceProperties:
    """Describe a Vulkan device in CUDA's terms."""
    properties = torchvulkan.get_device_properties(devices.vulkan_index(device))
    return DeviceProperties(
        name=properties.name,
        total_memory=properties.total_memory,
        vendor_id=properties.vendor_id,
        device_id=properties.device_id,
        warp_size=properties.subgroup_size,
    )


def is_available() -> bool:
    return devices.count() > 0


def is_initialized() -> bool:
    return bool(torch.cuda._initialized and not torchvulkan._is_in_bad_fork())


def init() -> None:
    """Load the driver, and raise RuntimeError if there is no device."""
    devices.vulkan_index()


def current_device() -> int:
    init()
    return devices.current()


def synchronize(device: Any = None) -> None:
    torchvulkan.synchronize(devices.vulkan_index(device))


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether bfloat16 computes on the GPU. Where the driver lacks it, the bridge emulates it."""
    if not is_available():
        return False
    if including_emulation:
        return True
    return torch.bfloat16 in half_precision.list_native_dtypes(devices.vulkan_index())


def exchange_device(index: int) -> int:
    """Select a device, and return the previous one. `with torch.cuda.device(...)` calls this twice."""
    if index < 0:
        return -1
    previous = devices.current()
    devices.set_current(index)
    return previous


def _init_device_context(context: Any, device: Any) -> None:
    context.idx = -1 if device is None else devices.cuda_index(device)
    context.prev_idx = -1


def _is_in_bad_fork() -> Any:
    # The lookup waits until the call, because torchvulkan may be half-imported when `install` runs.
    return torchvulkan._is_in_bad_fork()


def _ignore_marker(*args: Any, **kwargs: Any) -> int:
    return 0


def install() -> None:
    """Patch the device functions of `torch.cuda`, and turn NVTX and cuDNN off."""
    replace(
        [torch.cuda],
        {
            "is_available": is_available,
            "is_initialized": is_initialized,
            "init": init,
            "device_count": devices.count,
            "current_device": current_device,
            "set_device": devices.set_current,
            "_exchange_device": exchange_device,
            "_maybe_exchange_device": alias(exchange_device),
            "_is_in_bad_fork": _is_in_bad_fork,
            "get_device_properties": get_device_properties,
            "get_arch_list": list,
            "can_device_access_peer": lambda device, peer_device: False,
            "is_bf16_supported": is_bf16_supported,
            "is_tf32_supported": lambda: False,
            "is_current_stream_capturing": lambda: False,
            "ipc_collect": lambda: None,
            "synchronize": synchronize,
        },
    )
    torch.cuda.device.__init__ = _init_device_context
    # NVTX only labels a timeline for NVIDIA's profilers.
    replace(
        [torch.cuda.nvtx],
        dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), _ignore_marker),
    )
    # A CUDA build of torch would try to start cuDNN: to repack an LSTM's weights, or just for its version.
    replace(
        [torch.backends.cudnn],
        {"is_acceptable": lambda tensor: False, "is_available": lambda: False, "version": lambda: None},
    )

"""Answers `torch.cuda`'s questions about memory from torchvulkan's allocator."""

from __future__ import annotations

from typing import Any

import torch
import torchvulkan

from . import devices
from .notices import print_once
from .patching import replace

_peak_reserved: dict[int, int] = {}


def memory_stats(device: Any = None) -> dict[str, int]:
    """Return torchvulkan's counters. `torch.cuda.memory_allocated` and similar functions call this."""
    if not devices.count():
        return {}
    number = devices.vulkan_index(device)
    stats: dict[str, int] = torchvulkan.memory_stats(number)
    # torchvulkan keeps no peak of reserved memory. Its cache shrinks when emptied, so sample then too.
    peak = max(
        _peak_reserved.get(number, 0), stats["reserved_bytes.all.current"], stats["allocated_bytes.all.peak"]
    )
    _peak_reserved[number] = peak
    return {**stats, "reserved_bytes.all.peak": peak}


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """Return the device's name and its counters, as a table."""
    stats = memory_stats(device)
    lines = [torch.cuda.get_device_name(device)]
    for name, size in sorted(stats.items()):
        lines.append(f"{name:<30}{size / 2**20:>12.1f} MiB")
    return "\n".join(lines)


def reset_peak_memory_stats(device: Any = None) -> None:
    number = devices.vulkan_index(device)
    torchvulkan.reset_peak_memory_stats(number)
    _peak_reserved.pop(number, None)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    free, total = torchvulkan.mem_get_info(devices.vulkan_index(device))
    return free, total


def empty_cache() -> None:
    """Record each device's peak of reserved memory, then free the cached memory."""
    if torch.cuda.is_initialized():
        for index in range(devices.count()):
            memory_stats(index)
        torchvulkan.empty_cache()


def reset_accumulated_memory_stats(device: Any = None) -> None:
    """Only check that the device exists, because torchvulkan accumulates no counters."""
    devices.vulkan_index(device)


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    print_once("torchvulkan cannot limit a process's share of GPU memory, so no limit is set.")


def install() -> None:
    """Patch the memory functions of `torch.cuda` and `torch.accelerator`."""
    replace(
        [torch.cuda, torch.cuda.memory, torch.accelerator, torch.accelerator.memory],
        {
            "memory_stats": memory_stats,
            "memory_summary": memory_summary,
            "reset_peak_memory_stats": reset_peak_memory_stats,
            "reset_accumulated_memory_stats": reset_accumulated_memory_stats,
            "mem_get_info": mem_get_info,
            "get_memory_info": mem_get_info,
            "set_per_process_memory_fraction": set_per_process_memory_fraction,
            "empty_cache": empty_cache,
        },
    )
    # Lightning calls this, where it exists, before and after training; on a CUDA build it starts cuBLAS.
    replace([torch._C], {"_cuda_clearCublasWorkspaces": lambda: None})

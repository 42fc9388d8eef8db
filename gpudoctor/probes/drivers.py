"""Queries the GPU drivers. Each query costs a process, so only the drivers that can have a card are asked."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gpudoctor.model.machine import Intel, ProbeResult, Vulkan
from gpudoctor.probes import head_start, nvidia, pci
from gpudoctor.probes.runner import BARE_PYTHON, Probe, ask_child
from gpudoctor.system import files
from gpudoctor.system.process import CHILD_DEADLINE_S

_SECONDS_PER_CARD = 4.0
"""Without persistence mode, NVIDIA's driver takes 1 to 3 s to start each card."""
_MOST_CARDS = 20
_MICROSOFT = "1414"
"""Under WSL its paravirtual device stands for any vendor's card."""


class DriverQueries:
    """The queries to NVML, Level Zero and Vulkan, which start at once and run in the background.

    Each argument tells whether that driver is worth asking. It is called in the background too.
    """

    def __init__(
        self,
        nvml: Callable[[], bool],
        level_zero: Callable[[], bool],
        vulkan: Callable[[], bool],
        count_nvidia_cards: Callable[[], int] = lambda: 1,
    ) -> None:
        def deadline_s() -> float:
            return _deadline_for(count_nvidia_cards())

        # Each child is ended at its own deadline. NVIDIA's Vulkan driver starts the cards too.
        longest_s = _deadline_for(_MOST_CARDS)
        self.vulkan = Probe("vulkan", lambda: _ask_vulkan(vulkan(), deadline_s()), longest_s)
        self.nvml = Probe("nvml", lambda: _ask_nvml(nvml(), deadline_s()), longest_s)
        self.level_zero = Probe("level-zero", lambda: _ask_level_zero(level_zero()))

    def nvidia_answer(self) -> nvidia.NvmlAnswer:
        """Wait for NVML's answer. If none comes, the driver counts as unresponsive."""
        result = self.nvml.result
        return self.nvml.value_or(nvidia.NvmlAnswer("unresponsive", f"{result.status}: {result.detail}"))

    def vulkan_devices(self) -> Vulkan:
        """Wait for Vulkan's answer. If none comes, its status says why."""
        return self.vulkan.value_or(Vulkan(self.vulkan.result.status))

    def results(self) -> Iterator[ProbeResult]:
        """Yield how each query ended. A driver that is not installed, or was not asked, is "absent"."""
        intel = self.level_zero.value_or(None)
        outcomes = [
            (self.nvml.result, self.nvidia_answer().state == "no-library"),
            (self.level_zero.result, intel is not None and intel.level_zero in (None, "no-loader")),
            (self.vulkan.result, self.vulkan_devices().status in (None, "absent")),
        ]
        for result, is_absent in outcomes:
            if is_absent:
                yield ProbeResult(result.name, "absent")
            else:
                yield result


def _deadline_for(nvidia_cards: int) -> float:
    further_cards = min(max(nvidia_cards, 1), _MOST_CARDS) - 1
    return CHILD_DEADLINE_S + further_cards * _SECONDS_PER_CARD


def _ask_vulkan(needed: bool, deadline_s: float) -> Vulkan:
    if not needed:
        return Vulkan()
    return ask_child("ask_vulkan.py", Vulkan, deadline_s=deadline_s)


def _ask_nvml(needed: bool, deadline_s: float) -> nvidia.NvmlAnswer:
    if not needed:
        return nvidia.NvmlAnswer("no-library")
    return nvidia.ask_driver(deadline_s)


def _ask_level_zero(needed: bool) -> Intel:
    if not needed:
        return Intel()
    return ask_child("ask_level_zero.py", Intel, BARE_PYTHON)


def _on_linux(root: Path) -> DriverQueries:
    bus = Probe("bus", lambda: [device.pci_id[:4] for device in pci.from_sysfs(root)])

    def may_have(vendor: str, pci_vendor: str | None) -> bool:
        if head_start.has_sign_of(vendor, root):
            return True
        vendors = bus.value_or(list[str]())
        if pci_vendor is None:
            return bool(vendors)
        return pci_vendor in vendors or _MICROSOFT in vendors

    return DriverQueries(
        # Without /sys nothing can be ruled out. With it, an NVML that answers would be ZLUDA's.
        nvml=lambda: may_have("nvidia", "10de") or not files.children(root / "sys/bus"),
        level_zero=lambda: may_have("intel", "8086"),
        vulkan=lambda: "GPUDOCTOR_VULKAN_DEVICE" in os.environ or may_have("any", None),
        count_nvidia_cards=lambda: bus.value_or(list[str]()).count("10de"),
    )


_asked_early: list[DriverQueries] = []


def ask_early() -> None:
    """Let the drivers answer while the command line is still loading. The next `ask` takes their answers."""
    if sys.platform == "linux":
        _asked_early.append(_on_linux(Path("/")))


def ask(root: Path) -> DriverQueries:
    """Start the queries for a Linux machine, or return those that `ask_early` started."""
    if _asked_early and root == Path("/"):
        return _asked_early.pop()
    return _on_linux(root)

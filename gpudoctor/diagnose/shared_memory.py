"""Whether one of AMD's integrated GPUs may use much less of the computer's memory than it could."""

from collections.abc import Iterator

from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.text import format_size

_PAGES_PER_GIB = 262_144
_MIN_GIB_FOR_THE_SYSTEM = 8
_MIN_GAIN_GIB = 2
_SUGGESTED_SHARE = 0.75


def check(machine: Machine, card: Gpu) -> Iterator[Finding]:
    """Yield a notice if the kernel's limit keeps the GPU that trains from much of the memory."""
    if not (card.shared_memory_mib and card.usable_memory_mib and machine.amd.system_memory_mib):
        return
    total_gib = machine.amd.system_memory_mib / 1024
    suggested_gib = int(min(_SUGGESTED_SHARE * total_gib, total_gib - _MIN_GIB_FOR_THE_SYSTEM))
    if suggested_gib - card.usable_memory_mib / 1024 < _MIN_GAIN_GIB:
        return
    # AMD's own kernel module brings its own copy of the memory manager, under another name.
    module = "amdttm" if machine.amd.module else "ttm"
    yield Finding(
        "apu-memory-limit",
        "memory-limit",
        "info",
        f"The GPU can use {format_size(card.usable_memory_mib << 20)} of this computer's {total_gib:.0f} GiB",
        ("It shares the computer's memory, up to the kernel's limit (GTT). Only larger models need more.",),
        f"To allow {suggested_gib} GiB, add {module}.pages_limit={suggested_gib * _PAGES_PER_GIB} to the kernel's "
        "command line, and reboot. That needs root.",
    )

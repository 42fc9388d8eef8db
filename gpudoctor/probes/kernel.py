"""Why the kernel has left a card out: its configuration, and its log where that may be read."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpudoctor.system import files

_DRIVERS = ("amdgpu", "i915", "xe", "nvidia")
_MAX_RECORDS = 20_000


def blacklisted(root: Path) -> dict[str, str]:
    """Return the GPU drivers that are configured not to load, each with the place that says so."""
    places: dict[str, str] = {}
    for parameter in files.read(root / "proc/cmdline").split():
        for module in _disabled_by(parameter):
            places[module] = f"`{parameter}` on the kernel's command line"
    for module, place in _disabled_in_modprobe(root):
        places.setdefault(module, place)
    return {module: place for module, place in places.items() if module in _DRIVERS}


def _disabled_by(parameter: str) -> list[str]:
    """Return the modules that a kernel parameter disables."""
    if parameter == "nomodeset":  # NVIDIA's driver computes without mode setting
        return [name for name in _DRIVERS if name != "nvidia"]
    key, _, value = parameter.partition("=")
    if key in ("modprobe.blacklist", "module_blacklist"):
        return value.split(",")
    if parameter.endswith(".modeset=0"):
        return [parameter.removesuffix(".modeset=0")]
    return []


def _disabled_in_modprobe(root: Path) -> Iterator[tuple[str, str]]:
    """Yield each module that modprobe's configuration disables, with the `file:line` that does."""
    for directory in ("etc/modprobe.d", "usr/lib/modprobe.d"):
        for file in files.children(root / directory):
            if file.suffix != ".conf":
                continue
            for number, line in files.numbered_lines(file):
                entry = re.match(r"blacklist\s+(\S+)|install\s+(\S+)\s+\S*/(?:false|true)$", line)
                if entry:
                    yield entry[1] or entry[2], files.replace_surrogates(f"/{directory}/{file.name}:{number}")


@functools.cache
def refused_atomics(root: Path) -> frozenset[str]:
    """Return the PCI IDs that KFD skipped because they lack PCIe atomics. Many systems let only root read the log."""
    records: list[bytes] = []
    with contextlib.suppress(OSError), open(root / "dev/kmsg", "rb", 0, opener=files.open_nonblocking) as log:
        while len(records) < _MAX_RECORDS and (record := os.read(log.fileno(), 8192)):
            records.append(record)
    skipped = re.findall(rb"skipped device 1002:([0-9a-f]+), PCI rejects atomics", b"".join(records))
    return frozenset(f"1002:{device.decode():0>4}" for device in skipped)

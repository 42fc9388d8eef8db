"""Reads a card's PCIe link from Linux's /sys."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpudoctor.bench.results import PcieLink
from gpudoctor.model.machine import Gpu
from gpudoctor.system import files

_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_SPEED = re.compile(r"\d+(\.\d+)?(?= GT/s)")
_MAX_LANES = 32
"""A device that does not know its link says 0 or 255."""


def capacity_gb_s(link: PcieLink) -> float:
    """Return the most that a link carries each way. The first two generations spend ten bits on a byte."""
    bits_per_byte = 10 if link.gt_s <= 5 else 8.125
    return link.lanes * link.gt_s / bits_per_byte


def sample_links(gpus: Iterable[Gpu], best: dict[str, PcieLink], root: Path = Path("/")) -> None:
    """Keep each slot's best reading in `best`: an idle card slows and narrows its link to save power."""
    for gpu in gpus:
        if gpu.integrated or not gpu.slot:
            continue
        link = read_link(gpu.slot, root)
        if link:
            best[gpu.slot] = max(link, best.get(gpu.slot, link), key=capacity_gb_s)


def read_link(slot: str, root: Path) -> PcieLink | None:
    """Return the narrowest link between the card in this slot and the processor, if Linux shows it."""
    ports = _ports_to_root(slot, root)
    if not ports:
        return None
    card_lanes = _read_lanes(ports[0] / "max_link_width")
    if card_lanes is None:
        return None
    links = []
    for port in ports:
        lanes = _read_lanes(port / "current_link_width")
        speed = _SPEED.match(files.read(port / "current_link_speed"))
        if lanes and speed:
            links.append(PcieLink(lanes, float(speed[0]), card_lanes))
    return min(links, key=capacity_gb_s, default=None)


def _ports_to_root(slot: str, root: Path) -> list[Path]:
    """Return the directories of the PCI devices from the card's own port up to the root port."""
    directory = Path(os.path.realpath(root / "sys/bus/pci/devices" / slot))
    ports = [path for path in (directory, *directory.parents) if _ADDRESS.fullmatch(path.name)]
    # Radeon and Arc cards hold a switch of their own, behind which the links mean nothing: Navi's always
    # say x16, and Arc's x1. The card's real port is that switch's upper one; the root port lies beyond it.
    vendors = {files.read(port / "vendor") for port in ports[:3]}
    has_own_switch = len(ports) > 3 and len(vendors) == 1
    if has_own_switch:
        return ports[2:]
    return ports


def _read_lanes(path: Path) -> int | None:
    lanes = files.read_number(path)
    if lanes and lanes <= _MAX_LANES:
        return lanes
    return None

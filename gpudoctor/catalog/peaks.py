"""Cards' theoretical peaks, from `compat_db/bench/peaks.toml`."""

import datetime
import re
from pathlib import Path
from typing import Annotated

import msgspec

from gpudoctor.catalog.schema import Confidence, Entry
from gpudoctor.catalog.tables import DataError, damaged_database, read_file

Positive = Annotated[float, msgspec.Meta(gt=0)]

_MEMORY_TOLERANCE = 0.12
"""Drivers keep some of a card's memory to themselves, and ECC takes more."""
_GENERIC_WORDS = {"nvidia", "amd", "intel", "geforce", "radeon", "tesla", "instinct", "series", "graphics"}


class PeakSource(Entry):
    """Where figures come from."""

    address: str
    checked: datetime.date
    confidence: Confidence


class Peak(Entry):
    """One card's peak arithmetic, in TFLOPS, and its memory bandwidth."""

    names: tuple[str, ...]
    sources: tuple[str, ...]
    memory_gib: Positive | None = None
    """Where cards of one name differ, the one that is meant."""
    fp32: Positive | None = None
    fp16: Positive | None = None
    bf16: Positive | None = None
    gb_s: Positive | None = None


class Peaks(Entry):
    sources: dict[str, PeakSource]
    cards: tuple[Peak, ...]


def read_peaks(directory: Path) -> Peaks:
    """Read the peaks, and check their shape and their sources."""
    path = directory / "peaks.toml"
    try:
        peaks = msgspec.convert(read_file(path), Peaks)
        _check_sources(peaks)
    except (DataError, msgspec.ValidationError) as error:
        raise damaged_database(path, error) from error
    return peaks


def _check_sources(peaks: Peaks) -> None:
    cited: set[str] = set()
    for card in peaks.cards:
        cited.update(card.sources)
    unknown = cited - peaks.sources.keys()
    if unknown:
        raise DataError(f"unknown source {min(unknown)}")


def find(peaks: Peaks, name: str, memory_bytes: int | None) -> Peak | None:
    """Return a card's peaks, with addresses as its sources.

    The whole name must match, so that a laptop's chip is not compared with the desktop card of the same number.
    """
    wanted = product(name)
    memory_gib = (memory_bytes or 0) / 2**30
    for card in peaks.cards:
        same_memory = card.memory_gib is None or abs(memory_gib / card.memory_gib - 1) < _MEMORY_TOLERANCE
        if same_memory and wanted in map(product, card.names):
            addresses = tuple(peaks.sources[key].address for key in card.sources)
            return msgspec.structs.replace(card, sources=addresses)
    return None


def product(name: str) -> str:
    """Return a card's name without what drivers add to it: `rx 6700 xt`."""
    without_brackets = re.sub(r"\([^)]*\)", " ", name.lower())
    words = re.findall(r"[a-z0-9]+", without_brackets)
    return " ".join(word for word in words if word not in _GENERIC_WORDS)

"""Writes docs/hardware.md from the bundled data: `python scripts/hardware_page.py docs/hardware.md`."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpudoctor.catalog import Catalog, read_catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.machine import SYSTEM_TITLES, Os
from gpudoctor.plan.support import CardSupport, RouteSummary, card_support
from gpudoctor.plan.variables import OVERRIDE
from gpudoctor.system import paths

_INTRODUCTION = """\
The build that gpudoctor tries first on each architecture, with a Python and a driver that suit it, by the data of
{date}. These are claims from vendors' documents, wheels and bug reports; none was tested on the hardware.
`gpudoctor db show CARD` adds the fallbacks, Pythons, drivers, known problems and sources.

| mark | meaning |
|---|---|
| override | It runs another target's code, through `HSA_OVERRIDE_GFX_VERSION` |
| nightly | Only the vendor's nightly builds have the card's code |
| risky | It has been reported to reset the GPU, and needs `--allow-resets` |
| Vulkan, DirectML | Only with a driver that has them; old cards and data-centre accelerators may have none |
| CPU | No build uses the GPU |"""


def as_markdown(catalog: Catalog) -> str:
    """Return the page of supported hardware."""
    return "\n\n".join(_blocks(catalog)) + "\n"


def _blocks(catalog: Catalog) -> Iterator[str]:
    yield "# Supported hardware"
    yield "<!-- Generated from compat_db/ by: python scripts/hardware_page.py docs/hardware.md -->"
    yield _INTRODUCTION.format(date=catalog.origin.date)
    for vendor in catalog.db.vendor:
        cards = [card_support(arch.name, catalog) for arch in catalog.db.arch if arch.vendor == vendor.name]
        if cards:
            yield from _vendor_section(vendor.title, cards, list(frameworks_by_name(catalog)))


def _vendor_section(vendor: str, cards: Sequence[CardSupport], frameworks: Sequence[str]) -> Iterator[str]:
    systems: list[Os] = []
    for entry in cards:
        for support in entry.support:
            if support.os not in systems:
                systems.append(support.os)

    yield f"## {vendor}"
    yield f"### {frameworks[0]} on {vendor}"
    yield _full_table(cards, frameworks[0], systems)
    for framework in frameworks[1:]:
        yield f"### {framework} on {vendor}"
        yield _grouped_table(cards, framework, systems)


def _full_table(cards: Sequence[CardSupport], framework: str, systems: Sequence[Os]) -> str:
    """Return a table with a row for each architecture, which names its products."""
    rows = []
    for entry in cards:
        products = ", ".join(entry.products)
        rows.append([f"`{entry.arch}` {entry.generation}", products, *_cells(entry, framework, systems)])
    return _table(["architecture", "cards"], systems, rows)


def _grouped_table(cards: Sequence[CardSupport], framework: str, systems: Sequence[Os]) -> str:
    """Return a table in which the architectures that get the same builds share a row."""
    archs_by_cells: dict[tuple[str, ...], list[str]] = {}
    for entry in cards:
        archs_by_cells.setdefault(_cells(entry, framework, systems), []).append(f"`{entry.arch}`")
    rows = [[" ".join(archs), *cells] for cells, archs in archs_by_cells.items()]
    return _table(["architectures"], systems, rows)


def _cells(entry: CardSupport, framework: str, systems: Sequence[Os]) -> tuple[str, ...]:
    cells = dict.fromkeys(systems, "")
    for support in entry.support:
        if support.framework == framework:
            cells[support.os] = _cell(support.ways)
    return tuple(cells.values())


def _cell(ways: Sequence[RouteSummary]) -> str:
    if not ways:
        return "CPU"
    best = ways[0]
    runtime = re.sub(r" \(.*\)", "", best.name.partition(" for ")[2])
    text = f"{best.release} on {runtime}"
    if OVERRIDE in best.env:
        text += ", override"
    if "nightly" in best.route:
        text += ", nightly"
    if best.risk:
        text += ", risky"
    return text


def _table(first_columns: list[str], systems: Sequence[Os], rows: Iterable[list[str]]) -> str:
    header = first_columns + [SYSTEM_TITLES[os] for os in systems]
    separator = "|" + "---|" * len(header)
    return "\n".join([_row(header), separator, *map(_row, rows)])


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(as_markdown(read_catalog(paths.bundled())).encode())

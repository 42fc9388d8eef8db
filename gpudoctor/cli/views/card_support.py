"""The screens of `gpudoctor db show CARD`: a grid first, and builds and sources on request."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.performance import memory_sizes_gib, read_fit_data
from gpudoctor.cli import output, views
from gpudoctor.cli.output import Row, Rows
from gpudoctor.cli.views.db import describe_origin
from gpudoctor.cli.views.grid import NOT_APPLICABLE, print_grid
from gpudoctor.model.machine import SYSTEM_TITLES
from gpudoctor.plan.support import CardSupport, RouteSummary, Support

_EVIDENCE = {
    "documented": "documented by its makers",
    "reported": "reported by users",
    "inferred": "expected to work, but untried",
    "guess": "a guess",
}
_UNCONFIRMED = ("inferred", "guess")
_LEGEND = {"?": "? nobody is known to have tried it", "!": "! it may reset the GPU"}
_NOT_NEEDED_IN_A_CELL = re.compile(r" \(.*| on .*|^the system's ")
_LINES_AROUND_NOTES = 9
"""The heading, the legend, the closing lines, the blank lines between them, and the shell's next prompt."""


def print_cards(cards: Sequence[CardSupport], catalog: Catalog, every_build: bool, sources: bool) -> None:
    """Print what runs on one card, or on several side by side."""
    if len(cards) == 1:
        lines = _print_one(cards[0], catalog)
        if not every_build:
            _print_notes(cards[0], room=shutil.get_terminal_size().lines - lines - _LINES_AROUND_NOTES)
    else:
        _print_side_by_side(cards, catalog)
    if every_build:
        _print_every_build(cards, _Citations(sources))

    output.print_stdout()
    origin = describe_origin(catalog.origin)
    output.print_stdout(f"From the {origin}. Only `gpudoctor install` tests a real card.", "dim")
    if not every_build:
        output.print_stdout("Add -v for every build and note, or --sources for their sources too.", "dim")
    elif not sources:
        output.print_stdout("Add --sources to see where each fact comes from.", "dim")


def _print_one(card: CardSupport, catalog: Catalog) -> int:
    """Print the card's name and its grid of frameworks by systems, and return the grid's height."""
    facts = filter(None, (_chip(card), _memory(card, catalog)))
    output.print_stdout(f"{card.name}: {', '.join(facts)}", "bold")
    output.print_stdout()
    systems = list(dict.fromkeys(support.os for support in card.support))
    rows = [["", *(SYSTEM_TITLES[system] for system in systems)]]
    for framework in dict.fromkeys(support.framework for support in card.support):
        rows.append([framework, *(_cell(card, framework, system) for system in systems)])
    lines = print_grid(rows)
    _print_legend(rows)
    return lines


def _print_side_by_side(cards: Sequence[CardSupport], catalog: Catalog) -> None:
    rows = [
        ["", "", *(card.name for card in cards)],
        ["chip", "", *(card.generation or "not in the data" for card in cards)],
        ["memory", "", *(_memory(card, catalog) or "not known" for card in cards)],
    ]
    supports = [support for card in cards for support in card.support]
    systems = [system for system in SYSTEM_TITLES if any(support.os == system for support in supports)]
    for framework in dict.fromkeys(support.framework for support in supports):
        for system in systems:
            rows.append(
                [framework, SYSTEM_TITLES[system], *(_cell(card, framework, system) for card in cards)]
            )
    print_grid(rows, label_columns=2)
    _print_legend(rows)


def _chip(card: CardSupport) -> str:
    if not card.sources:
        return "its architecture is not in the database, so all this is guesswork"
    facts = [card.generation, card.arch]
    if card.integrated:
        facts.append("integrated")
    return ", ".join(filter(None, facts))


def _memory(card: CardSupport, catalog: Catalog) -> str:
    if card.integrated:
        return "shared memory"
    sizes = memory_sizes_gib(read_fit_data(catalog.directory / "bench"), card.name)
    if not sizes:
        return ""
    return f"{' or '.join(f'{size:g}' for size in sizes)} GiB"


def _cell(card: CardSupport, framework: str, system: str) -> str:
    """Return the release and the platform of a framework's best build, such as `2.15.0 ROCm 10.2`."""
    for support in card.support:
        if (support.framework, support.os) != (framework, system):
            continue
        if not support.ways:
            return "no"
        best = support.ways[0]
        platform = _NOT_NEEDED_IN_A_CELL.sub("", best.name.partition(" for ")[2])
        cell = f"{best.release} {platform or views.BACKEND_TITLES[best.backend]}"
        if best.risk:
            return f"{cell} !"
        if best.confidence in _UNCONFIRMED:
            return f"{cell} ?"
        return cell
    return NOT_APPLICABLE  # the card is not found in such a computer


def _print_legend(rows: Sequence[Sequence[str]]) -> None:
    endings = {cell[-1:] for row in rows[1:] for cell in row}
    used = [text for mark, text in _LEGEND.items() if mark in endings]
    if used:
        output.print_stdout("    ".join(used), "dim")


def _print_notes(card: CardSupport, room: int) -> None:
    """Print what a buyer should know about the first framework, as far as there are lines for it."""
    notes = _notes(card)
    if not notes:
        return
    output.print_stdout()
    output.print_stdout(f"Good to know for {card.support[0].framework}:", "bold")
    columns = shutil.get_terminal_size().columns
    for number, note in enumerate(notes):
        rows = Rows((Row("  -", note, "dim", len("  - ")),))
        room -= views.height(rows, columns)
        is_last = number == len(notes) - 1
        lines_to_keep = 0 if is_last else 1
        if number and room < lines_to_keep:
            output.print_stdout(f"  and {len(notes) - number} more; -v shows them", "dim")
            return
        output.print_stdout(rows)


def _notes(card: CardSupport) -> list[str]:
    """Return each remark once, with the systems that it is about unless it is about all of them."""
    supports = [support for support in card.support if support.framework == card.support[0].framework]
    systems_by_remark: dict[str, list[str]] = {}
    for support in supports:
        for remark in _remarks(support):
            systems_by_remark.setdefault(remark, []).append(SYSTEM_TITLES[support.os])
    notes = []
    if card.last_driver:
        notes.append(f"NVIDIA's last driver for this card is branch {card.last_driver}.")
    for remark, systems in systems_by_remark.items():
        if len(systems) == len(supports):
            notes.append(remark)
        else:
            notes.append(f"{', '.join(systems)}: {remark}")
    return notes


def _remarks(support: Support) -> list[str]:
    remarks = list(support.ruled_out)
    for route in support.ways[:1]:
        remarks += _route_details(route)
    for route in support.ways[1:]:
        if route.risk:
            remarks.append(f"{route.name} is tried only if you agree. Risk: {route.risk}.")
    return list(dict.fromkeys(remarks))


def _route_details(route: RouteSummary) -> Iterator[str]:
    if route.risk:
        yield f"Risk: {route.risk}."
    for need in route.needs:
        yield f"Needs {need}."
    if route.env:
        yield f"gpudoctor sets {' '.join(map('='.join, route.env.items()))}."
    yield from route.notes


class _Citations:
    """Numbers sources in the order in which they are first cited, if they are wanted."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self.numbers: dict[str, int] = {}

    def cite(self, sources: Iterable[str]) -> str:
        """Return a space and the sources' numbers in brackets, or nothing."""
        if not self._wanted:
            return ""
        cited = [self.numbers.setdefault(source, len(self.numbers) + 1) for source in sources]
        if not cited:
            return ""
        return f" [{', '.join(map(str, sorted(cited)))}]"


def _print_every_build(cards: Sequence[CardSupport], citations: _Citations) -> None:
    for card in cards:
        output.print_stdout()
        output.print_stdout(f"{card.name}: {_chip(card)}{citations.cite(card.sources)}", "bold")
        if card.products:
            output.print_stdout(f"Cards with this kind of chip: {', '.join(card.products)}")
        if card.last_driver:
            output.print_stdout(f"NVIDIA's last driver for this card is branch {card.last_driver}.")
        for support in card.support:
            output.print_stdout()
            output.print_stdout(f"{support.framework} on {SYSTEM_TITLES[support.os]}", "bold")
            output.print_stdout(views.labelled(_build_rows(support, citations), width=len("  1. ")))
    if citations.numbers:
        output.print_stdout()
        output.print_stdout("Sources", "bold")
        references = [(f"[{number}]", source) for source, number in citations.numbers.items()]
        output.print_stdout(views.labelled(references, width=len("[100] ")))


def _build_rows(support: Support, citations: _Citations) -> list[tuple[str, str]]:
    rows = []
    for number, route in enumerate(support.ways, 1):
        rows.append((f"  {number}.", _route_summary(route) + citations.cite(route.sources)))
        rows += [("", detail) for detail in _route_details(route)]
    if not rows:
        rows.append(("", "No build uses this GPU."))
    if support.ruled_out:
        rows.append(("", f"The card maker's own builds do not fit. {' '.join(support.ruled_out)}"))
    return rows


def _route_summary(route: RouteSummary) -> str:
    releases = route.name
    if route.oldest_release != route.release:
        releases += f", or older releases from {route.oldest_release}"
    pythons = " to ".join(dict.fromkeys(route.python[:1] + route.python[-1:]))
    return f"{releases}; Python {pythons}; {_EVIDENCE[route.confidence]}"

"""Prints the result of `gpudoctor compare`."""

import itertools
import shutil
import textwrap
from collections.abc import Sequence

from gpudoctor.cli.output import print_stdout
from gpudoctor.model.record import Record
from gpudoctor.report.compare import Difference, Outlier, ReportComparison, has_usual_value
from gpudoctor.report.compare.sources import DamagedReport
from gpudoctor.report.compare.wording import contrast, fold
from gpudoctor.text import format_quantity, strip_escapes

_WIDEST_FIELD = 30
_NARROWEST_TERMINAL = 40
_COLUMN_GAP = "  "


class _ListLimits(Record):
    """How many items each kind of list shows. None is no limit."""

    groups: int | None = None
    fields: int | None = None
    values: int | None = None
    ranges: int | None = None


_DEFAULT_LIMITS = _ListLimits(groups=20, fields=8, values=4, ranges=8)


def print_comparison(result: ReportComparison, show_all: bool) -> None:
    """Print two reports side by side, or the outliers among more; then those that could not be read."""
    limits = _ListLimits() if show_all else _DEFAULT_LIMITS
    if not result.differences:
        print_stdout(f"No difference that matters between the {len(result.reports)} reports.", "bold green")
    elif len(result.reports) == 2:
        _print_side_by_side(result)
    else:
        _print_outliers(result, limits)
        _print_varied_fields(result.differences, limits)
    if result.damaged:
        _print_damaged(result.damaged, limits)


def _print_side_by_side(result: ReportComparison) -> None:
    rows = [["", *result.reports]]
    for difference in result.differences:
        value_by_report = {}
        for variant in difference.values:
            for name in variant.reports:
                value_by_report[name] = variant.value
        values = [value_by_report[name] for name in result.reports]
        rows.append([difference.field, *contrast(values)])
    _print_table(rows, header_style="bold")
    print_stdout()
    print_stdout(f"{format_quantity(len(result.differences), 'difference')}.", "bold")


def _print_outliers(result: ReportComparison, limits: _ListLimits) -> None:
    names: set[str] = set()
    for outlier in result.odd:
        names.update(outlier.reports)
    if not names:
        summary = "none stands out"
    elif len(names) == 1:
        summary = "1 differs from the rest"
    else:
        summary = f"{len(names)} differ from the rest"
    print_stdout(f"Of {len(result.reports)} reports, {summary}.", "bold")

    usual = {difference.field: difference.values[0].value for difference in result.differences}
    for outlier in result.odd[: limits.groups]:
        _print_outlier(outlier, usual, limits)
    _print_omitted(len(result.odd), limits.groups, "group")


def _print_outlier(outlier: Outlier, usual: dict[str, str | None], limits: _ListLimits) -> None:
    title = fold(outlier.reports, limits.ranges)
    if len(outlier.reports) > 1:
        title += f" ({len(outlier.reports)} reports)"
    rows = []
    for field, value in outlier.fields.items():
        rows.append([field, *contrast([value, usual[field]])])
    print_stdout()
    _print_table([[title]], header_style="bold")
    _print_table([["", "here", "usually"], *rows[: limits.fields]], indent=2, header_style="dim")
    _print_omitted(len(rows), limits.fields, "field")


def _print_varied_fields(differences: Sequence[Difference], limits: _ListLimits) -> None:
    varied = list(filter(_is_varied, differences))
    if not varied:
        return
    print_stdout()
    print_stdout("These have no one usual value:", "bold")
    for difference in varied[: limits.groups]:
        variants = difference.values[: limits.values]
        texts = contrast([variant.value for variant in variants])
        rows = []
        for text, variant in zip(texts, variants, strict=True):
            rows.append([text, fold(variant.reports, limits.values)])
        print_stdout(difference.field)
        _print_table(rows, indent=2)
        _print_omitted(len(difference.values), limits.values, "value")
    _print_omitted(len(varied), limits.groups, "field")


def _is_varied(difference: Difference) -> bool:
    is_tie = len(difference.values[0].reports) == len(difference.values[1].reports)
    return is_tie or not has_usual_value(difference)


def _print_damaged(damaged: Sequence[DamagedReport], limits: _ListLimits) -> None:
    names_by_problem: dict[str, list[str]] = {}
    for report in damaged:
        names_by_problem.setdefault(report.problem, []).append(report.name)
    print_stdout()
    print_stdout(f"Left out, {len(damaged)} that could not be read:", "bold red")
    for problem, names in itertools.islice(names_by_problem.items(), limits.groups):
        _print_table([[f"{fold(names, limits.groups)}: {problem}"]], indent=2)
    _print_omitted(len(names_by_problem), limits.groups, "problem")


def _print_omitted(count: int, limit: int | None, noun: str) -> None:
    if limit is not None and count > limit:
        print_stdout(f"  and {format_quantity(count - limit, f'more {noun}')}; --all shows them", "dim")


def _print_table(rows: Sequence[Sequence[str]], indent: int = 0, header_style: str = "") -> None:
    """Print cells that wrap in their columns. A long first cell gets a line of its own."""
    table = [list(map(strip_escapes, row)) for row in rows]
    widths = _column_widths(table, indent)
    style = header_style
    for cells in table:
        if len(cells) > 1 and len(cells[0]) > widths[0]:
            _print_table([cells[:1]], indent)
            cells[0] = ""
        wrapped = []
        for cell, width in zip(cells, widths, strict=True):
            wrapped.append(textwrap.wrap(cell, width, break_on_hyphens=False))
        for line in itertools.zip_longest(*wrapped, fillvalue=""):
            text = _COLUMN_GAP.join(map(str.ljust, line, widths))
            print_stdout((" " * indent + text).rstrip(), style)
        style = ""


def _column_widths(table: list[list[str]], indent: int) -> list[int]:
    """Fit the columns to the terminal: cap the first, and then narrow the widest of the others in steps."""
    widths = []
    for column in zip(*table, strict=True):
        widths.append(max(1, *map(len, column)))
    terminal_width = max(shutil.get_terminal_size().columns, _NARROWEST_TERMINAL)
    available = terminal_width - indent - len(_COLUMN_GAP) * (len(widths) - 1)
    flexible = range(len(widths))
    if len(widths) > 1 and sum(widths) > available:
        widths[0] = min(widths[0], _WIDEST_FIELD, available // 2)
        flexible = range(1, len(widths))
    while sum(widths) > available:
        widest = max(flexible, key=widths.__getitem__)
        step = 1 + (sum(widths) - available) // 4
        widths[widest] = max(widths[widest] - step, 1)
    return widths

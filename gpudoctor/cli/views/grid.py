"""A table of short texts that is split into several where the terminal is too narrow for it."""

from collections.abc import Sequence

from gpudoctor.cli import output
from gpudoctor.text import strip_escapes

NOT_APPLICABLE = "-"
"""A row that has no other cells than these is left out."""
_GAP = "  "


def print_grid(rows: Sequence[Sequence[str]], label_columns: int = 1) -> int:
    """Print the rows, of which the first is the heading, and return how many lines that took at most.

    The first `label_columns` columns are repeated in each part of a table that had to be split.
    """
    rows = [[strip_escapes(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    parts = _columns_of_each_part(widths, label_columns, output.columns())
    for number, columns in enumerate(parts):
        if number:
            output.print_stdout()
        for position, row in enumerate(rows):
            if all(row[column] == NOT_APPLICABLE for column in columns[label_columns:]):
                continue
            line = _GAP.join(row[column].ljust(widths[column]) for column in columns)
            output.print_stdout(line.rstrip(), "" if position else "bold")
    return len(parts) * (len(rows) + 1) - 1


def _columns_of_each_part(widths: Sequence[int], label_columns: int, screen_width: int) -> list[list[int]]:
    labels = list(range(label_columns))
    parts = [labels.copy()]
    for column in range(label_columns, len(widths)):
        current = parts[-1]
        width = sum(widths[each] + len(_GAP) for each in current) + widths[column]
        if width > screen_width and current != labels:
            parts.append([*labels, column])
        else:
            current.append(column)
    return parts

"""Short ways to write many nodes' names, and long values that differ a little."""

import re
from collections.abc import Sequence

_LONGEST_WHOLE_VALUE = 48
_MIN_COMMON_ITEMS = {":": 2, " ": 12}
"""By separator: with fewer items in common, too little would be left out."""


def fold(names: Sequence[str], max_ranges: int | None = None) -> str:
    """Write names as Slurm does: `node[001-003,007]`. Those beyond `max_ranges` are only counted."""
    ranges_left = len(names) if max_ranges is None else max_ranges
    parts = []
    names_shown = 0
    for (prefix, suffix, width), numbers in _numbers_by_pattern(names).items():
        runs = _consecutive_runs(numbers)[:ranges_left]
        if not runs:
            break
        count = sum(map(len, runs))
        ranges = ",".join(_format_run(run, width) for run in runs)
        if width == 0:
            parts.append(prefix)
        elif count == 1:
            parts.append(f"{prefix}{ranges}{suffix}")
        else:
            parts.append(f"{prefix}[{ranges}]{suffix}")
        ranges_left -= len(runs)
        names_shown += count
    text = ", ".join(parts)
    if names_shown < len(names):
        text += f" and {len(names) - names_shown} more"
    return text


def contrast(values: Sequence[str | None]) -> list[str]:
    """Return each value's text. Of long lists, such as a processor's flags or a path, only what is not in all."""
    texts = list(map(_one_line, values))
    if None in values or max(map(len, texts)) <= _LONGEST_WHOLE_VALUE:
        return texts
    separator = " "
    if all(text.startswith(("/", "~")) for text in texts):
        separator = ":"
    rows = [text.split(separator) for text in texts]
    common = set(rows[0]).intersection(*rows)
    remainders = []
    for row in rows:
        remainders.append(tuple(item for item in row if item not in common))
    differ_only_in_order = len(set(remainders)) < len(remainders)
    if len(common) < _MIN_COMMON_ITEMS[separator] or differ_only_in_order:
        return texts
    return [_format_remainder(remainder, separator) for remainder in remainders]


def _format_remainder(items: Sequence[str], separator: str) -> str:
    if not items:
        return "... and no more"
    return f"... with {separator.join(items)}"


def _numbers_by_pattern(names: Sequence[str]) -> dict[tuple[str, str, int], list[int]]:
    """Group names by what stands before and after their last number, and by its width."""
    numbers: dict[tuple[str, str, int], list[int]] = {}
    for name in names:
        found = re.fullmatch(r"(.*\D|)([0-9]{1,9})(\D*)", name)
        if found:
            prefix, digits, suffix = found.groups()
            numbers.setdefault((prefix, suffix, len(digits)), []).append(int(digits))
        else:
            numbers.setdefault((name, "", 0), []).append(0)
    return numbers


def _consecutive_runs(numbers: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] + 1 == number:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs


def _format_run(run: list[int], width: int) -> str:
    if len(run) == 1:
        return f"{run[0]:0{width}}"
    return f"{run[0]:0{width}}-{run[-1]:0{width}}"


def _one_line(value: str | None) -> str:
    if value is None:
        return "(none)"
    return value.replace("\n", "; ").replace("\r", "\\r")

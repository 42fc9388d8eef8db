"""The sweep as a chart: bars go left where the CPU wins, and right where the device does."""

import math
from collections.abc import Iterator, Sequence

from gpudoctor.bench.formatting import format_count, format_ratio
from gpudoctor.bench.results import SweepPoint

_LABELS_WIDTH = 18
_RATIO_WIDTH = 7
_MAX_BAR_WIDTH = 23
_MIN_BAR_WIDTH = 4
_MIN_FULL_SCALE = 4
"""The least ratio that a full bar stands for. Otherwise a tie would fill the chart."""


def lines(points: Sequence[SweepPoint], device: str, columns: int, encoding: str) -> Iterator[str]:
    """Yield the chart's lines. Lengths are logarithmic, so that twice as fast and half as fast look alike."""
    block, axis = _drawing_characters(encoding)
    available = (columns - _LABELS_WIDTH - 1) // 2 - _RATIO_WIDTH
    bar_width = max(min(available, _MAX_BAR_WIDTH), _MIN_BAR_WIDTH)
    side_width = bar_width + _RATIO_WIDTH
    lengths = [abs(math.log(point.speedup)) for point in points]
    full_length = max(math.log(_MIN_FULL_SCALE), *lengths)

    yield f"{'parameters':>10} {'batch':>6} {'CPU faster ':>{side_width}}{axis} {device} faster"
    for point, length in zip(points, lengths, strict=True):
        bar = block * round(length / full_length * bar_width)
        left = right = ""
        if point.speedup > 1:
            right = f"{bar} {format_ratio(point.speedup)}"
        else:
            left = f"{format_ratio(1 / point.speedup)} {bar}"
        yield f"{format_count(point.parameters):>10} {point.batch:>6} {left:>{side_width}}{axis}{right}"


def _drawing_characters(encoding: str) -> tuple[str, str]:
    """Return the characters for a bar and for the axis that this encoding can write."""
    try:
        "█│".encode(encoding)
    except (UnicodeError, LookupError):
        return "#", "|"
    return "█", "│"

"""Numbers and lists as people read them."""

from collections.abc import Sequence


def format_number(value: float, digits: int = 3) -> str:
    """Return the value with about that many significant digits, and never with an exponent."""
    if value >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    decimals = max(digits - 1 - exponent, 0)
    return f"{value:.{decimals}f}"


def format_ratio(ratio: float) -> str:
    return f"{format_number(ratio, 2)}x"


def format_speedup(speedup: float) -> str:
    """Return a phrase such as `3.0x slower`, which is easier to read than a speed-up of 0.33."""
    ratio = format_ratio(max(speedup, 1 / speedup))
    if ratio == format_ratio(1):
        return "as fast"
    if speedup > 1:
        return f"{ratio} faster"
    return f"{ratio} slower"


def format_percent(share: float) -> str:
    if share < 0.01:
        return "under 1%"
    return f"{share:.0%}"


def format_flops(tflops: float) -> str:
    if tflops < 1:
        return f"{format_number(tflops * 1000)} GFLOPS"
    return f"{format_number(tflops)} TFLOPS"


def format_count(value: int) -> str:
    """Return a count as `714`, `34k`, `8.4M` or `1.2B`."""
    if value >= 1e9:
        return f"{value / 1e9:.1f}B"
    if value >= 1e6:
        return f"{value / 1e6:.1f}M"
    if value >= 1e3:
        return f"{value / 1e3:.0f}k"
    return str(value)


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{int(seconds // 60)} min {int(seconds % 60)} s"


def format_list(names: Sequence[str]) -> str:
    """Return one or more names as `a, b and c`."""
    *others, last = names
    if not others:
        return last
    return f"{', '.join(others)} and {last}"

"""Turns two readings of a console into the text that was written between them."""

from collections.abc import Sequence


def written_since(before: Sequence[str], after: Sequence[str]) -> str:
    """Return the text of the new rows.

    The screen may have scrolled, so what is old is the longest end of `before` that `after` starts with.
    """
    old_rows = len(before)
    while before[len(before) - old_rows :] != after[:old_rows]:
        old_rows -= 1
    text = ""
    for row in after[old_rows:]:
        was_wrapped = bool(row[-1:].strip())  # it is full to its last column
        text += row if was_wrapped else f"{row.rstrip()}\n"
    return text

"""Notices the operations that a backend runs on the CPU. Vulkan, MPS, XPU and DirectML all warn of them."""

from __future__ import annotations

import contextlib
import re
import warnings
from typing import Iterator

from ..proving import count_bridge_fallbacks

_FALLBACK = re.compile(
    r"fall(s|ing)? ?back\b.*\bCPU|Silent fallback|runs on the CPU", re.IGNORECASE | re.DOTALL
)
_OPERATOR = re.compile(r"\w+::\w+(\.\w+)?")
_LOG_PREFIX = re.compile(r"^\w+ \[[A-Z ]+\]: ")
_MAX_NAME_LENGTH = 120


def find_operation(warning: str) -> str | None:
    """Return the operation that a warning says has run on the CPU, or None for any other warning.

    If the warning names no operator, its first sentence is the name.
    """
    if not _FALLBACK.search(warning):
        return None
    operator = _OPERATOR.search(warning)
    if operator:
        return operator[0]
    first_sentence = _LOG_PREFIX.sub("", warning).partition(". ")[0]
    return first_sentence[:_MAX_NAME_LENGTH]


@contextlib.contextmanager
def collect() -> Iterator[set[str]]:
    """Yield a set that, after the block, holds the operations that ran on the CPU during it."""
    operations: set[str] = set()

    def record_warning(message: object, *args: object, **kwargs: object) -> None:
        operation = find_operation(str(message))
        if operation:
            operations.add(operation)

    counts_before = count_bridge_fallbacks()
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = record_warning
        yield operations
    operations.update(count_bridge_fallbacks() - counts_before)

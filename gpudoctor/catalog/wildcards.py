"""The shell-style patterns that the database uses for names."""

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase

_WILDCARDS = frozenset("*?[")


def matches_any(name: str | None, patterns: Iterable[str]) -> bool:
    """Return whether a name fits one of the database's shell-style patterns."""
    return _matches_any(name or "", tuple(patterns))


@functools.lru_cache(maxsize=4096)  # a plan asks the same few hundred questions for every build
def _matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    return any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    """Match as `fnmatchcase` does. Most patterns are a name or a prefix, and need no regular expression."""
    if _WILDCARDS.isdisjoint(pattern):
        return name == pattern
    prefix = pattern.removesuffix("*")
    if _WILDCARDS.isdisjoint(prefix):
        return name.startswith(prefix)
    return fnmatchcase(name, pattern)

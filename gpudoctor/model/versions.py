"""Version strings of drivers, kernels and packages, which follow no one standard."""

import functools
import re

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


@functools.cache
def numbers(text: str) -> tuple[int, ...]:
    """Return the first dotted run of digits: `6.17.0-8-generic` gives (6, 17, 0). Empty if there is none."""
    found = re.search(r"\d{1,9}(\.\d{1,9})*", text)
    if found is None:
        return ()
    return tuple(map(int, found[0].split(".")))


def series(text: str) -> str:
    """Return the major and minor number: `2.9.1+cu128` gives `2.9`."""
    return ".".join(map(str, numbers(text)[:2]))


@functools.cache
def within(text: str, specifier: str) -> bool:
    """Return whether the numbers of `text` satisfy a PEP 440 specifier. Suffixes such as `.dev1` are ignored."""
    release = ".".join(map(str, numbers(text)))
    return bool(release) and SpecifierSet(specifier).contains(release)


def satisfies(version: str, specifier: SpecifierSet) -> bool:
    """Return whether a whole version matches by PEP 440, pre-releases included. False if it is malformed."""
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def is_same_version(recorded: str, installed: str) -> bool:
    """Compare a recorded version with the installed one. PyPI's is recorded without its `+cu130`."""
    return recorded in (installed, installed.partition("+")[0])

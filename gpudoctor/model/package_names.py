"""The names of packages. `packaging.utils` does the same, but is too slow to import for `check`."""

import re

_SEPARATORS = re.compile(r"[-_.]+")


def canonical_name(name: str) -> str:
    """Return a package's name as PEP 503 normalises it."""
    return _SEPARATORS.sub("-", name).lower()

"""Follows requirements through the installed distributions."""

from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from gpudoctor.environment.distributions import Distribution
from gpudoctor.environment.metadata import canonical_name


def without_hashes(line: str) -> str:
    return line.partition(" --hash")[0]


def requirement_in(line: str) -> Requirement | None:
    """Return the requirement on a line of a requirements file, or None if the line is an option or a path."""
    try:
        return Requirement(without_hashes(line))
    except InvalidRequirement:
        return None


def needed_by(lines: Iterable[str], installed: dict[str, Distribution]) -> list[str]:
    """Return the installed packages that some lines of a requirements file name, and all that those need."""
    pending = list(filter(None, map(requirement_in, lines)))
    seen: dict[tuple[str, str], None] = {}
    while pending:
        requirement = pending.pop(0)
        name = canonical_name(requirement.name)
        for extra in ("", *sorted(requirement.extras)):
            if name in installed and (name, extra) not in seen:
                seen[name, extra] = None
                pending += installed[name].requires(extra, installed)
    return list(dict.fromkeys(name for name, _ in seen))

"""Follows requirements through the installed distributions."""

from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from gpudoctor.environment.distributions import Distribution
from gpudoctor.environment.metadata import canonical_name


def needed_by(lines: Iterable[str], installed: dict[str, Distribution]) -> list[str]:
    """Return the installed packages that some lines of a requirements file name, and all that those need."""
    pending = []
    for line in lines:
        try:
            pending.append(Requirement(line.partition(" --hash")[0]))
        except InvalidRequirement:
            continue  # an option or a path
    seen: dict[tuple[str, str], None] = {}
    while pending:
        requirement = pending.pop(0)
        name = canonical_name(requirement.name)
        for extra in ("", *sorted(requirement.extras)):
            if name in installed and (name, extra) not in seen:
                seen[name, extra] = None
                pending += installed[name].requires(extra, installed)
    return list(dict.fromkeys(name for name, _ in seen))

"""Selects the claims that `db verify` checks, and those whose wheels it opens."""

from collections.abc import Callable
from typing import Literal
from urllib.parse import urlsplit

from gpudoctor.catalog import Catalog, builds
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.db.verify.claims import BuildClaim
from gpudoctor.index.settings import PYPI
from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers


class VerifyScope(Record):
    """What to check. Empty means everything."""

    lines: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    contents: Literal["none", "ends", "all"] = "ends"
    """Which wheels are opened: `ends` takes the first and the last release of each span."""

    def includes_index(self, index: str) -> bool:
        """Tell whether this index may be asked."""
        return not self.indexes or any(_is_under(index, text) for text in self.indexes)

    def select_claims(self, catalog: Catalog) -> list[BuildClaim]:
        """Return the claims in scope. Raises UsageError for an option that matches nothing."""
        claims = _every_claim(catalog)
        claims = _narrow(claims, "--framework", self.frameworks, lambda c: c.build.framework.name, _is_named)
        claims = _narrow(claims, "--line", self.lines, lambda c: c.build.line.name, _is_named)
        return _narrow(claims, "--index", self.indexes, lambda c: c.index, _is_under)

    def positions_to_open(self, claims: list[BuildClaim]) -> set[int]:
        """Return the positions of the claims whose wheels are to be opened."""
        if self.contents == "none":
            return set()
        if self.contents == "all":
            return set(range(len(claims)))
        by_span: dict[tuple[int, str, str], list[int]] = {}
        for position, claim in enumerate(claims):
            by_span.setdefault((id(claim.build.span), claim.platform, claim.index), []).append(position)
        ends = set()
        for positions in by_span.values():
            positions.sort(key=lambda position: numbers(claims[position].build.release))
            ends.update([positions[0], positions[-1]])
        return ends


def _every_claim(catalog: Catalog) -> list[BuildClaim]:
    """Return a claim for each build, platform and index, in the order of the lines."""
    claims = []
    for platform, build in builds.every_build(catalog):
        claims.append(BuildClaim(build, platform, build.line.index))
        if build.on_pypi and build.line.index != PYPI:
            claims.append(BuildClaim(build, platform, PYPI))
    line_order = {line.name: position for position, line in enumerate(catalog.db.line)}
    return sorted(claims, key=lambda claim: line_order[claim.build.line.name])


def _narrow(
    claims: list[BuildClaim],
    option: str,
    patterns: tuple[str, ...],
    name_of: Callable[[BuildClaim], str],
    matches: Callable[[str, str], bool],
) -> list[BuildClaim]:
    if not patterns:
        return claims
    names = list(dict.fromkeys(map(name_of, claims)))
    selected = set()
    for pattern in patterns:
        matching = [name for name in names if matches(name, pattern)]
        if not matching:
            choices = dict.fromkeys(urlsplit(name).netloc or name for name in names)
            raise UsageError(
                f"{option} {pattern} matches nothing to check.", f"There are: {', '.join(choices)}."
            )
        selected.update(matching)
    return [claim for claim in claims if name_of(claim) in selected]


def _is_named(name: str, pattern: str) -> bool:
    return matches_any(name, [pattern])


def _is_under(index: str, host_or_url: str) -> bool:
    if host_or_url.lower() == "pypi":
        host_or_url = "pypi.org"
    start = host_or_url.rpartition("://")[2].rstrip("/")
    return f"{index.partition('://')[2]}/".startswith(f"{start}/")

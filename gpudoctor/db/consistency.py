"""Checks that the tables agree with each other. An error would break a command; a warning is probably a typo."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import every_build, pythons_within
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.schema import Claim, Database, Entry, Line, Override, Quirk
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.db.overlays import product_key


def errors(catalog: Catalog) -> Iterator[str]:
    """Yield what would break a command, such as a name that is used and never defined."""
    db = catalog.db
    for key in sorted(_cited_sources(db) - db.sources.keys()):
        yield f"a claim cites `{key}`, which is not in [sources]"
    yield from _duplicate_names(db)
    for arch in db.arch:
        if arch.vendor not in catalog.vendors:
            yield f"the arch `{arch.name}` names the unknown vendor `{arch.vendor}`"
    for line in db.line:
        yield from _line_errors(line, catalog)
    for name in ("vulkan", "cpu"):
        if name not in catalog.routes:
            yield f"the route `{name}` is missing"
    for name, remedy in db.remedy.items():
        if "other" not in remedy.commands:
            yield f"`remedy.{name}` has no `other`"
    yield from _undefined_frameworks(catalog)
    yield from _release_errors(catalog)


def _duplicate_names(db: Database) -> Iterator[str]:
    for table in ("vendor", "arch", "framework", "route", "line"):
        counts = collections.Counter(entry.name for entry in getattr(db, table))
        for name, count in counts.items():
            if count > 1:
                yield f"the {table} `{name}` is defined twice"


def _line_errors(line: Line, catalog: Catalog) -> Iterator[str]:
    if line.route not in catalog.routes:
        yield f"the line `{line.name}` names the unknown route `{line.route}`"
    for name in line.preload:
        if name not in catalog.db.preload_sets:
            yield f"the line `{line.name}` names the unknown set of libraries `{name}`"
    for span in line.span:
        for name in span.targets:
            if name.startswith("@") and name[1:] not in catalog.db.target_sets:
                yield f"the line `{line.name}` names the unknown set of targets `{name}`"


def _undefined_frameworks(catalog: Catalog) -> Iterator[str]:
    db = catalog.db
    named = {entry.framework for entry in db.series}
    named.update(route.framework for route in db.route)
    for front_end in db.front_end:
        named.update(front_end.frameworks)
    for name in sorted(named - frameworks_by_name(catalog).keys()):
        yield f"the framework `{name}` is not defined"


def _release_errors(catalog: Catalog) -> Iterator[str]:
    if not all(entry.releases for entry in catalog.db.series):
        yield "a series has no releases"
    for framework in frameworks_by_name(catalog).values():
        releases: list[dict[str, str]] = []
        for entry in framework.series:
            releases += entry.releases
        if not releases:
            yield f"the framework `{framework.name}` has no series"
        packages = {framework.name}.union(*releases)
        for release in releases:
            missing = packages - release.keys()
            if missing:
                versions = " ".join(map(" ".join, release.items()))
                yield f"the release {versions} lacks {min(missing)}"


def warnings(catalog: Catalog) -> Iterator[str]:
    """Yield what is harmless but probably not meant. The catalog must have no errors."""
    # With overlays, `selection.unused_overlay_entries` tells the user's unused entries from the data's own.
    # The user's entries may also leave a source uncited, and have their own dates.
    has_overlays = bool(catalog.origin.overlays)
    if not has_overlays:
        yield from unused_entries(catalog)
    yield from _unused_spans(catalog)
    yield from _build_warnings(catalog)
    if not has_overlays:
        yield from _cards_in_two_archs(catalog.db)
        yield from _claim_warnings(catalog)


def _unused_spans(catalog: Catalog) -> Iterator[str]:
    used = {id(build.span) for _, build in every_build(catalog)}
    for line in catalog.db.line:
        for span in line.span:
            if id(span) not in used:
                yield f"the span `{span.release}` of the line `{line.name}` fits no release of a [[series]]"


def _build_warnings(catalog: Catalog) -> Iterator[str]:
    counts: collections.Counter[tuple[str, str, str]] = collections.Counter()
    python_bounds = set()
    for platform, build in every_build(catalog):
        counts[build.line.name, build.release, platform] += 1
        python_bounds.add(build.python)
    for (name, release, platform), count in counts.items():
        if count > 1:
            yield f"{release} is listed twice on the line `{name}` for {platform}"
    for bound in sorted(python_bounds):
        if not pythons_within(bound):
            yield f"no Python is `{bound}`"


def _claim_warnings(catalog: Catalog) -> Iterator[str]:
    db = catalog.db
    for key in sorted(db.sources.keys() - _cited_sources(db)):
        yield f"no claim cites the source `{key}`"
    latest = max(claim.checked for claim in _claims(db))
    if latest > catalog.origin.date:
        yield f"a claim was checked on {latest}, after the date in edition.toml"


def unused_entries(catalog: Catalog) -> Iterator[str]:
    """Yield the quirks and overrides that name something unknown, and so never apply."""
    db = catalog.db
    entries: tuple[Quirk | Override, ...] = (*db.quirk, *db.override)
    arch_patterns: list[str] = []
    line_patterns: list[str] = []
    framework_patterns: list[str] = []
    for entry in entries:
        arch_patterns += entry.archs
        line_patterns += entry.lines
    for rule in db.capability:
        arch_patterns += rule.archs
    for quirk in db.quirk:
        framework_patterns += quirk.frameworks
    yield from _unmatched_patterns(arch_patterns, catalog.archs, "arch")
    yield from _unmatched_patterns(line_patterns, [line.name for line in db.line], "line")
    yield from _unmatched_patterns(framework_patterns, frameworks_by_name(catalog), "framework")
    for override in db.override:
        if override.runs_as not in catalog.archs:
            yield f"an override runs as `{override.runs_as}`, which is not an architecture such as gfx1030"


def _unmatched_patterns(patterns: Iterable[str], names: Collection[str], kind: str) -> Iterator[str]:
    for pattern in dict.fromkeys(patterns):
        if not any(matches_any(name, [pattern]) for name in names):
            yield f"a quirk or an override is for `{pattern}`, which fits no {kind}"


def _cards_in_two_archs(db: Database) -> Iterator[str]:
    id_ranges = []
    for arch in db.arch:
        for ids in arch.pci:
            id_ranges.append((arch.vendor, ids[:4], ids[-4:], arch.name))
    for earlier, later in itertools.pairwise(sorted(id_ranges)):
        vendor, _, last_id, name = earlier
        later_vendor, later_first_id, _, later_name = later
        if vendor == later_vendor and last_id >= later_first_id:
            yield f"the PCI device {later_first_id} belongs to both `{name}` and `{later_name}`"

    owners: dict[str, str] = {}
    for arch in db.arch:
        for product in arch.products:
            owner = owners.setdefault(product_key(product), arch.name)
            if owner != arch.name:
                yield f"the product {product!r} belongs to both `{owner}` and `{arch.name}`"


def _claims(value: object) -> Iterator[Claim]:
    """Yield every claim in a value, at any depth."""
    if isinstance(value, Claim):
        yield value
    elif isinstance(value, Entry):
        yield from _claims(msgspec.structs.astuple(value))
    elif isinstance(value, dict):
        yield from _claims(tuple(value.values()))
    elif isinstance(value, tuple):
        for item in value:
            if not isinstance(item, str):  # most are, and a call for each is slow
                yield from _claims(item)


def _cited_sources(db: Database) -> set[str]:
    cited: set[str] = set()
    for claim in _claims(db):
        cited.update(claim.sources)
    return cited

"""Lays a user's own `[[addon]]` entries over the add-ons. An entry fully replaces the one of the same name."""

import datetime
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.addons import Addon, Addons
from gpudoctor.catalog.tables import DataError, Tables, read_file
from gpudoctor.db import policy

_OWN_SOURCE = "own"


def apply(addons: Addons, path: Path) -> Addons:
    """Return the add-ons with one overlay file's entries. Raises DataError."""
    entries = read_file(path).get("addon", [])
    saved = datetime.date.fromtimestamp(path.stat().st_mtime)
    claim = {"sources": [_OWN_SOURCE], "checked": saved, "confidence": "reported"}
    by_name = {addon.name: addon for addon in addons.addon}
    try:
        for entry in msgspec.convert(entries, list[Tables]):
            if entry.get("remove") is True:
                by_name.pop(str(entry.get("name")), None)
                continue
            sources = [{"claim": claim} | each for each in msgspec.convert(entry.get("source"), list[Tables])]
            addon = msgspec.convert(entry | {"source": sources}, Addon)
            by_name[addon.name] = addon
    except msgspec.ValidationError as error:
        raise DataError(f"an [[addon]] with its [[addon.source]] is malformed: {error}") from None
    sources_cited = addons.sources | {_OWN_SOURCE: "your own entry"}
    return replace(addons, sources=sources_cited, addon=tuple(by_name.values()))


def new_hosts(addons: Addons, catalog: Catalog, agreed: Collection[str]) -> list[str]:
    """Check overlaid add-ons, and return the hosts that the user has not agreed to. Raises DataError."""
    policy.check_addon_values(addons, catalog.db.preload_sets)
    known = {source.url for addon in catalog.addons.addon for source in addon.source}
    hosts = set()
    for addon in addons.addon:
        for source in addon.source:
            if source.url not in known:
                hosts.add(urlsplit(source.url).netloc.lower())
    return sorted(hosts - set(agreed))

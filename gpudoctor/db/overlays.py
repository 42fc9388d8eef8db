"""Lays a user's own entries over the database's tables. docs/database.md gives the rules."""

import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpudoctor.catalog.tables import DataError, Tables, check_format, read_file
from gpudoctor.model.versions import numbers, within

_IDENTIFYING_KEYS = (("name",), ("text",), ("major",), ("archs", "runs_as"))
_DIRECTIVES = ("remove", "replace")
_APPENDED_LISTS = ("series", "releases", "framework", "front_end")
"""In other lists the first entry that fits wins, so the user's go first."""
_PCI_RANGE = re.compile(r"[0-9a-f]{4}(-[0-9a-f]{4})?")


def read_overlay(path: Path) -> Tables:
    """Read an overlay file's tables. Raises DataError."""
    if not path.is_file():
        raise DataError("it is not a file")
    tables = read_file(path)
    if tables:  # a new file, or one whose lines are all comments, says nothing
        check_format(tables)
    # `addon_overlays.py` reads the add-ons.
    return {key: _normalize(value, (key,)) for key, value in tables.items() if key not in ("format", "addon")}


def _normalize(value: Any, keys: tuple[str, ...]) -> Any:
    """Respell what can mean only one thing as the data does. Validation comes after, and so sees what is used."""
    if isinstance(value, dict) and len(keys) < 3:
        return {key: _normalize(inner, (*keys, key)) for key, inner in value.items()}
    if isinstance(value, list) and len(keys) < 3:
        items = []
        for item in value:
            items.append(item if isinstance(item, list) else _normalize(item, keys))
        return items
    if keys[:2] == ("quirk", "env") and type(value) is int:
        return str(value)
    if keys == ("quirk", "text") and isinstance(value, str):
        return " ".join(value.split())
    if keys == ("arch", "pci") and isinstance(value, str):
        return value.lower().replace("0x", "")
    return value


def apply(base: Tables, overlay: Tables, path: Path, unused: list[str] | None = None) -> Tables:
    """Return new tables with the overlay applied, and add its entries that have no effect to `unused`.

    Raises DataError.
    """
    unknown = overlay.keys() - base.keys()
    if unknown:
        raise DataError(f"`{min(unknown)}` is not a table that an overlay can hold")
    source = "own-" + re.sub(r"\W", "-", path.stem, flags=re.ASCII)
    saved = datetime.date.fromtimestamp(path.stat().st_mtime)
    merger = _Merger(default_claim={"sources": [source], "checked": saved, "confidence": "reported"})
    try:
        merged = merger.merge_table(base, overlay, base, "")
        merged["arch"] = _reassign_cards(base["arch"], merged["arch"])
        merged["sources"] = merged["sources"] | {source: f"your own entry in {path.name}"}
        merged["series"] = _sorted_series(merged["series"])
        merged["line"] = _reassign_releases(base["line"], merged["line"], merged["series"])
    except DataError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise DataError(f"an entry lacks a key or has a malformed value ({error})") from None
    if unused is not None:
        for entry in merger.not_found:
            unused.append(f"{path.name} removes {entry}, which is not in the data")
    return merged


class _Merger:
    """Merges tables. `sample` is always some entry of the same kind, and `prefix` its dotted path for errors."""

    def __init__(self, default_claim: Tables) -> None:
        self._default_claim = default_claim
        self.not_found: list[str] = []

    def merge_table(self, old: Tables, new: Tables, sample: Tables, prefix: str) -> Tables:
        """Return `old` with the keys of `new` merged in."""
        _check_directives(new, prefix)
        merged = {} if new.get("replace") else dict(old)
        given = {key: value for key, value in new.items() if key not in _DIRECTIVES}
        if "claim" in sample and "claim" not in given and _states_facts(given):
            given["claim"] = self._default_claim
        for key, value in given.items():
            merged[key] = self._merge_value(key, merged.get(key), value, sample, prefix)
        return merged

    def _merge_value(self, key: str, old: Any, new: Any, sample: Tables, prefix: str) -> Any:
        inner_sample = sample.get(key)
        _check_shape(key, new, inner_sample, prefix)
        if isinstance(new, dict):
            return self.merge_table(old or {}, new, _sample_table(key, sample), f"{prefix}{key}.")
        if _is_table_list(new):
            sample_entry = inner_sample[0] if inner_sample else {}
            return self._merge_entries(key, old or [], new, sample_entry, f"{prefix}{key}")
        if isinstance(new, list) and isinstance(old, list):
            return old + [item for item in new if item not in old]
        return new

    def _merge_entries(
        self, key: str, old: list[Tables], new: list[Tables], sample: Tables, header: str
    ) -> list[Tables]:
        kept = list(old)
        added: list[Tables] = []
        for entry in new:
            _check_spelling(key, entry, old)
            found = _find_same_entry(key, entry, (added, kept))
            is_removal = entry.get("remove") is True
            if found:
                entries, position = found
                if is_removal:
                    del entries[position]
                else:
                    entries[position] = self.merge_table(entries[position], entry, sample, f"{header}.")
            elif is_removal:
                self._note_not_found(key, entry, header)
            else:
                added.append(self.merge_table({}, entry, sample, f"{header}."))
        if key in _APPENDED_LISTS:
            return kept + added
        return added + kept

    def _note_not_found(self, key: str, entry: Tables, header: str) -> None:
        """Note a removal that matches nothing. It is no error, since later data may have dropped the entry too."""
        identity = _identity(key, entry)
        if not identity:
            raise DataError(f"a [[{header}]] with `remove` must say which it is, by its name or text")
        self.not_found.append(f"the {key} `{identity[0]}`")


def _check_directives(table: Tables, prefix: str) -> None:
    if table.get("remove") is True:
        raise DataError(f"`{prefix}remove` is not in an entry of a list, such as a [[line]]")
    malformed = [key for key in _DIRECTIVES if not isinstance(table.get(key, False), bool)]
    if malformed:
        raise DataError(f"write `{malformed[0]}` as true or false, without quotes")


def _check_shape(key: str, value: Any, sample: Any, prefix: str) -> None:
    if not isinstance(sample, dict | list) or type(value) is type(sample):
        return
    if isinstance(sample, dict):
        raise DataError(f"write `{key}` as a table")
    if _is_table_list(sample):
        raise DataError(f"write `{key}` as [[{prefix}{key}]]")
    raise DataError(f"write `{key}` as {key} = [...]")


def _check_spelling(key: str, entry: Tables, known: list[Tables]) -> None:
    """Refuse a name that differs from a known one only by case or spaces."""
    name = entry.get("name")
    names = [other["name"] for other in known if "name" in other]
    if not isinstance(name, str) or name in names:
        return
    spelling = {other.lower(): other for other in names}.get(name.strip().lower())
    if spelling:
        raise DataError(f"the {key} {name!r} is spelled {spelling!r}")


def _states_facts(table: Tables) -> bool:
    """Tell whether a table says anything besides holding entries, which have claims of their own."""
    return "releases" in table or not all(map(_is_table_list, table.values()))


def _sample_table(key: str, parent_sample: Tables) -> Any:
    if key == "claim":
        return {}
    if parent_sample.get(key):
        return parent_sample[key]
    # A new entry of a table such as [remedy] is like its neighbours.
    for neighbour in parent_sample.values():
        if isinstance(neighbour, dict) and "claim" in neighbour:
            return neighbour
    return {}


def _is_table_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _find_same_entry(
    key: str, entry: Tables, lists: Sequence[list[Tables]]
) -> tuple[list[Tables], int] | None:
    """Return the list and the position of the first entry with the same identity."""
    identity = _identity(key, entry)
    if not identity:
        return None
    for entries in lists:
        for position, other in enumerate(entries):
            if _identity(key, other) == identity:
                return entries, position
    return None


def _identity(key: str, entry: Tables) -> Sequence[object]:
    """Return the values that tell an entry from the others in its list. Empty if it has none."""
    if key == "series":
        return _framework(entry), _release_numbers(entry, entry["releases"][0])[:2]
    if key == "releases":
        return [_version({}, entry)]
    if key == "span":
        return _release_bound(entry), sorted(entry["platforms"])
    for names in _IDENTIFYING_KEYS:
        if entry.keys() >= set(names):
            return [_without_order(entry[name]) for name in names]
    return []


def _without_order(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value


def _release_bound(span: Tables) -> str:
    bound: str = span.get("release", "")
    return bound


def _framework(series: Tables) -> str:
    framework: str = series.get("framework", "torch")
    return framework


def _version(series: Tables, release: Tables) -> str:
    version: str = release.get(_framework(series)) or next(iter(release.values()))
    return version


def _release_numbers(series: Tables, release: Tables) -> tuple[int, ...]:
    return numbers(_version(series, release))


def _sorted_series(every_series: list[Tables]) -> list[Tables]:
    """Return the series, and the releases in each, oldest first within each framework."""
    frameworks = list(dict.fromkeys(map(_framework, every_series)))

    def with_sorted_releases(series: Tables) -> Tables:
        releases = sorted(series["releases"], key=lambda release: _release_numbers(series, release))
        return series | {"releases": releases}

    def order(series: Tables) -> tuple[int, tuple[int, ...]]:
        return frameworks.index(_framework(series)), _release_numbers(series, series["releases"][0])

    return sorted(map(with_sorted_releases, every_series), key=order)


def _reassign_cards(base_archs: list[Tables], archs: list[Tables]) -> list[Tables]:
    """Take each card that an overlay gives to one architecture away from the one that had it."""
    base_by_name = {arch["name"]: arch for arch in base_archs}
    result = list(archs)
    for owner in archs:
        before = base_by_name.get(owner.get("name"), {})
        # Validation reports the malformed IDs.
        ids = list(filter(_PCI_RANGE.fullmatch, _added_items("pci", owner, before)))
        products = _added_items("products", owner, before)
        if not (ids or products):
            continue
        for position, arch in enumerate(result):
            if arch.get("name") != owner.get("name"):
                result[position] = _without_cards(arch, owner, ids, products)
    return result


def _added_items(key: str, after: Tables, before: Tables) -> list[str]:
    return [item for item in after.get(key, ()) if item not in before.get(key, ())]


def _without_cards(arch: Tables, owner: Tables, ids: list[str], products: list[str]) -> Tables:
    id_ranges = arch.get("pci", [])
    if arch.get("vendor") == owner.get("vendor"):
        for taken in ids:
            id_ranges = list(_subtract_ids(id_ranges, taken))
    taken_names = set(map(product_key, products))
    names = [product for product in arch.get("products", ()) if product_key(product) not in taken_names]
    return arch | {"pci": id_ranges, "products": names}


def _subtract_ids(id_ranges: list[str], taken: str) -> Iterator[str]:
    """Yield what is left of ranges of PCI IDs, such as `73a0-73bf`, without the range `taken`."""
    taken_first, taken_last = _parse_ids(taken)
    for first, last in map(_parse_ids, id_ranges):
        below = (first, min(last, taken_first - 1))
        above = (max(first, taken_last + 1), last)
        for low, high in (below, above):
            if low == high:
                yield f"{low:04x}"
            elif low < high:
                yield f"{low:04x}-{high:04x}"


def _parse_ids(id_range: str) -> tuple[int, int]:
    return int(id_range[:4], 16), int(id_range[-4:], 16)


def product_key(product: str) -> str:
    """Return a product's name without case, spaces or punctuation."""
    return re.sub(r"\W", "", product.lower())


def _reassign_releases(
    base_lines: list[Tables], lines: list[Tables], every_series: list[Tables]
) -> list[Tables]:
    """Take the releases of each span that an overlay adds away from the line's other spans."""
    versions = []
    for series in every_series:
        for release in series["releases"]:
            versions.append(_version(series, release))
    untouched = set(map(id, base_lines))
    result = []
    for line in lines:
        spans: list[Tables] = []
        if id(line) not in untouched:
            for span in line.get("span", ()):
                spans += _subtract_spans(span, spans, versions)
        result.append(line | {"span": spans} if spans else line)
    return result


def _subtract_spans(span: Tables, earlier: list[Tables], versions: list[str]) -> list[Tables]:
    """Return what is left of a span after the earlier ones. It splits where its platforms lose different releases."""
    own = [version for version in versions if within(version, _release_bound(span))]
    platforms_by_taken: dict[tuple[str, ...], list[str]] = {}
    for platform in span["platforms"]:
        taken = tuple(version for version in own if _is_covered(version, platform, earlier))
        if not taken or len(taken) < len(own):
            platforms_by_taken.setdefault(taken, []).append(platform)

    remainder = []
    for taken, platforms in platforms_by_taken.items():
        exclusions = [f"!={version}" for version in taken]
        bound = ",".join(filter(None, [_release_bound(span), *exclusions]))
        remainder.append(span | {"platforms": platforms, "release": bound})
    return remainder


def _is_covered(version: str, platform: str, spans: list[Tables]) -> bool:
    return any(platform in span["platforms"] and within(version, _release_bound(span)) for span in spans)

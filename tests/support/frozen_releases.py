"""A copy of `compat_db` without the releases that came after `frozen_releases.toml` was written.

Tests of logic name exact builds, and must not fail because the database learns of a newer one. Only the lists of
releases and builds are frozen. Every other table, key and entry comes from the live data, except for the quirks,
overrides and sources that only concern builds which are left out.
"""

import fnmatch
import shutil
from pathlib import Path

import tomli
import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import Version

_FROZEN = tomli.loads(Path(__file__).with_suffix(".toml").read_text())
RELEASES = _FROZEN["releases"]
NEWEST_BY_ROUTE = _FROZEN["newest"]


def write_frozen_copy(source, destination):
    """Copy a database, leaving out the releases and builds that are not listed. Return the copy's path."""
    shutil.copytree(source, destination)
    texts = {path: path.read_text(encoding="utf-8") for path in destination.glob("*.toml")}
    files = {path: tomli.loads(text) for path, text in texts.items()}
    _freeze(files.values())
    changed = [path for path, text in texts.items() if files[path] != tomli.loads(text)]

    # Some tests edit these files as text. tomlkit keeps their layout, but is too slow to use on all of them.
    for path in changed:
        files[path] = tomlkit.parse(texts[path])
    _freeze(files.values())
    for path in changed:
        path.write_text(tomlkit.dumps(files[path]), encoding="utf-8")
    return destination


def _freeze(files):
    """Remove from the tables of all files, in place, the builds that are not listed."""
    framework_of_route = {
        route["name"]: route.get("framework", "torch") for route in _entries(files, "route")
    }
    for series in _entries(files, "series"):
        _freeze_series(series)
    for tables in files:
        _keep(tables.get("series", []), lambda series: series["releases"])
        _keep(tables.get("line", []), _is_listed)
    for line in _entries(files, "line"):
        if line["route"] in NEWEST_BY_ROUTE:
            _freeze_line(line, framework_of_route[line["route"]])
    _remove_unused(files)


def _remove_unused(files):
    """Remove what is now of no use, and `db verify` would warn of."""
    line_names = [line["name"] for line in _entries(files, "line")]
    for table in ("quirk", "override"):
        for entry in _entries(files, table):
            _keep(entry.get("lines", []), lambda pattern: fnmatch.filter(line_names, pattern))
        for tables in files:
            _keep(tables.get(table, []), lambda entry: entry.get("lines") != [])

    cited = set(_cited_sources(list(files)))
    for tables in files:
        for key in set(tables.get("sources", ())) - cited:
            del tables["sources"][key]


def _entries(files, table):
    for tables in files:
        yield from tables.get(table, ())


def _cited_sources(value):
    if isinstance(value, dict):
        if "claim" in value:
            yield from value["claim"]["sources"]
        yield from _cited_sources(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _cited_sources(item)


def _freeze_series(series):
    framework = series.get("framework", "torch")
    if framework in RELEASES:
        _keep(series["releases"], lambda release: release[framework] in RELEASES[framework])


def _is_listed(line):
    return line["route"] not in NEWEST_BY_ROUTE or line["name"] in NEWEST_BY_ROUTE[line["route"]]


def _freeze_line(line, framework):
    """End a line at its listed release, though it may since have gained builds of other listed ones."""
    newest = Version(NEWEST_BY_ROUTE[line["route"]][line["name"]])

    def releases_in(span):
        return list(SpecifierSet(span.get("release", "")).filter(map(Version, RELEASES[framework])))

    for span in line["span"]:
        if any(release > newest for release in releases_in(span)):
            span["release"] = f"{span.get('release', '')},<={newest}".lstrip(",")
    _keep(line["span"], releases_in)


def _keep(items, condition):
    """Filter a list in place, which works on tomlkit's arrays too."""
    for position in reversed(range(len(items))):
        if not condition(items[position]):
            del items[position]

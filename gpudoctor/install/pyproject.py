"""The change that keeps `uv sync` and `poetry install` from replacing a proven build, as a diff."""

import contextlib
import difflib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from tomlkit.exceptions import TOMLKitError

from gpudoctor.catalog import Catalog
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.environment.receipt import Receipt, read_receipt
from gpudoctor.environment.workspace import Workspace
from gpudoctor.install.projects.needs import with_marker
from gpudoctor.model.versions import satisfies
from gpudoctor.resolve.vendor_indexes import index_names, vendor_indexes
from gpudoctor.system import storage

_TOOLS = ("poetry", "uv")
_THIS_SYSTEM = f"sys_platform == '{sys.platform}'"
_OTHER_SYSTEMS = f"sys_platform != '{sys.platform}'"


def save_pyproject_diff(
    directory: Path, workspace: Workspace, frameworks: Iterable[str], catalog: Catalog
) -> str | None:
    """Return the diff for the frameworks just installed, and save it in the workspace for `patch`."""
    receipts = []
    for framework in frameworks:
        receipt = read_receipt(workspace, framework)
        if receipt:
            receipts.append(receipt)
    diff = pyproject_diff(directory, catalog, *receipts)
    if diff:
        storage.write(workspace.project_diff, diff.encode())
    return diff


def pyproject_diff(directory: Path, catalog: Catalog, *receipts: Receipt) -> str | None:
    """Return the diff that makes a uv or Poetry project ask for the proven builds. The file is not touched.

    Returns None if the directory holds no such project, or if it needs no change.
    """
    try:
        before = (directory / "pyproject.toml").read_bytes().decode()
        document: Any = tomlkit.parse(before)
    except (OSError, UnicodeDecodeError, TOMLKitError):
        return None
    tool = _tool_in_use(directory, document)
    if tool is None:
        return None
    for receipt in receipts:
        _add_build(document, receipt, tool, catalog)
    return _unified_diff(before, tomlkit.dumps(document)) or None


def _tool_in_use(directory: Path, document: Any) -> str | None:
    for tool in _TOOLS:
        if (directory / f"{tool}.lock").exists():
            return tool
    for tool in _TOOLS:
        if tool in document.get("tool", {}):
            return tool
    return None


def _unified_diff(before: str, after: str) -> str:
    old_lines = before.splitlines(keepends=True)
    new_lines = after.splitlines(keepends=True)
    diff = ""
    for line in difflib.unified_diff(old_lines, new_lines, "a/pyproject.toml", "b/pyproject.toml"):
        diff += line
        if not line.endswith("\n"):
            diff += "\n\\ No newline at end of file\n"
    return diff


def _add_build(document: Any, receipt: Receipt, tool: str, catalog: Catalog) -> None:
    indexes = vendor_indexes(receipt.candidate, catalog)
    requirements = []
    package_urls = {}
    for requirement in map(Requirement, receipt.candidate["requirements"]):
        name = canonical_name(requirement.name)
        if name in receipt.packages:
            requirements.append(requirement)
            if name in indexes:
                package_urls[requirement.name] = indexes[name]
    names = index_names(receipt.framework, package_urls)
    sources = {package: names[url] for package, url in package_urls.items()}

    project = document.get("project")
    project_lists_dependencies = project is not None and "dependencies" not in project.get("dynamic", ())
    kept_ranges = []
    if project_lists_dependencies:
        dependencies = project.setdefault("dependencies", tomlkit.array().multiline(True))
        kept_ranges = _set_requirements(dependencies, requirements, receipt.packages, tool)
    if tool == "poetry":
        poetry = _table(document, "tool", "poetry")
        _set_poetry_dependencies(poetry, requirements, sources, only_sources=project_lists_dependencies)
        for url, index in names.items():
            _add_index(poetry, "source", {"name": index, "url": url, "priority": "explicit"})
    else:
        _limit_optional_pins(document, receipt.packages)
        _set_uv_sources(document, names, sources)
        _limit_uv_sources(document, [each.name for each in requirements if each.name not in sources])
        _set_uv_constraints(document, kept_ranges)


def _set_requirements(
    dependencies: Any, requirements: list[Requirement], versions: dict[str, str], tool: str
) -> list[Requirement]:
    """Make the project allow the proven versions on this system, and leave all else as the team wrote it.

    Returns the requirements for which the team's own range stays.
    """
    missing = {canonical_name(requirement.name): requirement for requirement in requirements}
    kept_ranges = []
    for position, text in enumerate(list(dependencies)):
        with contextlib.suppress(InvalidRequirement):
            theirs = Requirement(text)
            name = canonical_name(theirs.name)
            if name not in missing or not (theirs.marker is None or theirs.marker.evaluate()):
                continue
            proven = missing.pop(name)
            if theirs.url is None and theirs.specifier == proven.specifier:
                continue
            if theirs.url is None and satisfies(versions[name], theirs.specifier):
                kept_ranges.append(proven)
            elif tool == "uv" and str(theirs.marker) != str(Marker(_THIS_SYSTEM)):
                # The build's index is named for this system only, so the others could not find its version.
                dependencies[position] = _on_other_systems(theirs)
                missing[name] = proven
            else:
                proven.marker = theirs.marker
                dependencies[position] = str(proven)
    for requirement in missing.values():
        dependencies.append(f"{requirement}; {_THIS_SYSTEM}")
    return kept_ranges


def _limit_optional_pins(document: Any, versions: dict[str, str]) -> None:
    """Limit to the other systems each extra's or group's pin on another build: uv resolves them all at once."""
    extras = document.get("project", {}).get("optional-dependencies", {})
    for dependencies in (*extras.values(), *document.get("dependency-groups", {}).values()):
        for position, text in enumerate(list(dependencies)):
            if not isinstance(text, str):  # it includes another group
                continue
            try:
                theirs = Requirement(text)
            except InvalidRequirement:
                continue
            version = versions.get(canonical_name(theirs.name))
            if version is None or _OTHER_SYSTEMS.replace("'", '"') in str(theirs.marker):
                continue
            if theirs.url or not satisfies(version, theirs.specifier):
                dependencies[position] = _on_other_systems(theirs)


def _on_other_systems(requirement: Requirement) -> str:
    marker = requirement.marker
    requirement.marker = None
    return str(Requirement(with_marker(str(requirement), marker, _OTHER_SYSTEMS))).replace('"', "'")


def _set_uv_sources(document: Any, names: dict[str, str], sources: dict[str, str]) -> None:
    for url, index in names.items():
        _add_index(_table(document, "tool", "uv"), "index", {"name": index, "url": url, "explicit": True})
    for package, index in sources.items():
        table = _table(document, "tool", "uv", "sources")
        ours = {"index": index, "marker": _THIS_SYSTEM}
        theirs = table.get(package, [])
        entries = [*_for_other_systems(theirs if isinstance(theirs, list) else [theirs]), ours]
        if entries == [ours]:
            table[package] = _inline_table(ours)
        else:
            table[package] = _array_of_tables(entries)


def _limit_uv_sources(document: Any, packages: list[str]) -> None:
    """Limit the team's sources to the other systems, for packages whose proven build is PyPI's."""
    table = document.get("tool", {}).get("uv", {}).get("sources", {})
    for package in packages:
        if package not in table:
            continue
        theirs = table[package] if isinstance(table[package], list) else [table[package]]
        entries = _for_other_systems(theirs)
        if not entries:
            del table[package]
        elif entries != theirs:
            table[package] = _array_of_tables(entries)


def _array_of_tables(entries: list[dict[str, Any]]) -> Any:
    array = tomlkit.array().multiline(True)
    array.extend(map(_inline_table, entries))
    return array


def _for_other_systems(sources: list[Any]) -> list[dict[str, Any]]:
    """Return a package's sources, limited to the other systems: uv refuses two that could both apply."""
    remaining = []
    for source in map(dict, sources):
        marker = source.get("marker")
        if marker == _THIS_SYSTEM:
            continue
        if marker is None:
            source["marker"] = _OTHER_SYSTEMS
        elif _OTHER_SYSTEMS not in marker:
            source["marker"] = f"({marker}) and {_OTHER_SYSTEMS}"
        remaining.append(source)
    return remaining


def _set_uv_constraints(document: Any, requirements: list[Requirement]) -> None:
    """Hold each package at its proven version on this system, within the team's range."""
    for requirement in requirements:
        if not requirement.specifier:
            continue
        empty = tomlkit.array().multiline(True)
        constraints = _table(document, "tool", "uv").setdefault("constraint-dependencies", empty)
        ours = f"{requirement.name}{requirement.specifier}; {_THIS_SYSTEM}"
        for text in list(constraints):
            is_an_earlier_pin = text.startswith(f"{requirement.name}==") and text.endswith(_THIS_SYSTEM)
            if is_an_earlier_pin and text != ours:
                constraints.remove(text)
        if ours not in constraints:
            constraints.append(ours)


def _set_poetry_dependencies(
    poetry: Any, requirements: list[Requirement], sources: dict[str, str], only_sources: bool
) -> None:
    """Fill Poetry's own table. Beside a [project] table, it only adds each package's source."""
    for requirement in requirements:
        entry: dict[str, Any] = {}
        if not only_sources:
            entry = _poetry_version(poetry.get("dependencies", {}).get(requirement.name), requirement)
            if requirement.extras:
                entry["extras"] = sorted(requirement.extras)
        if requirement.name in sources:
            entry["source"] = sources[requirement.name]
        if entry:
            _table(poetry, "dependencies")[requirement.name] = _inline_table(entry)


def _poetry_version(theirs: Any, proven: Requirement) -> dict[str, Any]:
    """Return the team's entry if its range allows the proven version, and else one with that version."""
    from poetry.core.constraints.version import parse_constraint

    version = str(proven.specifier).removeprefix("==") or "*"
    entry = dict(theirs) if isinstance(theirs, dict) else {}
    if isinstance(theirs, str):
        entry["version"] = theirs
    with contextlib.suppress(KeyError, ValueError):
        if parse_constraint(entry["version"]).allows_all(parse_constraint(version)):
            return entry
    for key in ("url", "path", "git"):
        entry.pop(key, None)
    return entry | {"version": version}


def _add_index(tool: Any, key: str, fields: dict[str, Any]) -> None:
    indexes = tool.setdefault(key, tomlkit.aot())
    for entry in indexes:
        if entry.get("name") == fields["name"]:
            entry.update(fields)
            return
    indexes.append(fields)


def _table(parent: Any, *keys: str) -> Any:
    """Return a nested table, and create it if it is missing."""
    for key in keys:
        if key not in parent:
            parent[key] = tomlkit.table()
        parent = parent[key]
    return parent


def _inline_table(fields: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(fields)
    return table

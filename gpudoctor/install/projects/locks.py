"""Reads lock files: uv.lock, through uv itself, and the standard pylock.toml."""

import re
from pathlib import Path

from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker, UndefinedEnvironmentName

from gpudoctor.catalog import Catalog
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install.projects.needs import (
    LARGEST_LOCK_BYTES,
    ProjectNeeds,
    Selection,
    convert,
    malformed,
    read_text_file,
    read_toml_file,
)
from gpudoctor.install.projects.pyproject import read_uv_settings
from gpudoctor.install.projects.sources import DependencySource, direct_requirement
from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.resolve.uv_errors import UvError
from gpudoctor.resolve.uv_lock import export_lock


class _LockedLocation(Record, rename="kebab"):
    url: str | None = None
    path: str | None = None
    commit_id: str | None = None
    subdirectory: str | None = None
    editable: bool = False


class _LockedPackage(Record):
    name: str
    version: str | None = None
    marker: str = ""
    vcs: _LockedLocation | None = None
    directory: _LockedLocation | None = None
    archive: _LockedLocation | None = None


class _Pylock(Record, rename="kebab"):
    packages: tuple[_LockedPackage, ...]
    default_groups: tuple[str, ...] = ()


def read_lock_file(path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return the exact versions in a uv.lock, without the project itself."""
    pyproject = path.with_name("pyproject.toml")
    if path.name != "uv.lock":
        raise UsageError(
            f"gpudoctor does not read {path.name}.", "Name the project's pyproject.toml or pixi.toml instead."
        )
    read_text_file(path, LARGEST_LOCK_BYTES)  # for its errors, which are plainer than uv's
    needs = read_uv_settings(pyproject, selection, catalog)
    directory = path.resolve().parent
    try:
        exported = export_lock(directory, selection.extras, selection.groups)
    except UvError as error:
        raise malformed(path, error) from None
    lines = [_with_absolute_path(line, directory) for line in exported]
    # An override replaces the locked requirement too, but not a constraint.
    overridden = {_package_name(line) for line in needs.overrides}
    constraints = [line for line in lines if _package_name(line) in overridden]
    return replace(needs, lines=lines, constraints=constraints)


def _package_name(requirement: str) -> str:
    return canonical_name(re.split(r"[^\w.-]", requirement.strip())[0])


def _with_absolute_path(line: str, directory: Path) -> str:
    """uv writes the workspace's members, and other local packages, relative to the project."""
    option = "-e " if line.startswith("-e ") else ""
    location, semicolon, marker = line.removeprefix(option).partition(" ; ")
    if not location.startswith("."):
        return line
    url = (directory / location).resolve().as_uri()
    return option + url + semicolon + marker


def read_pylock(path: Path, selection: Selection) -> ProjectNeeds:
    """Return the exact versions that a pylock.toml has for the machine, with the selected extras and groups."""
    lock = convert(read_toml_file(path, LARGEST_LOCK_BYTES), _Pylock, path)
    markers: dict[str, str | frozenset[str]] = {
        **selection.markers,
        "extras": frozenset(selection.extras),
        "dependency_groups": frozenset((*lock.default_groups, *selection.groups)),
    }
    needs = ProjectNeeds()
    for package in lock.packages:
        try:
            is_needed = not package.marker or Marker(package.marker).evaluate(markers, context="lock_file")
        except (InvalidMarker, UndefinedEnvironmentName) as error:
            raise malformed(path, error) from None
        if is_needed:
            needs.lines.append(_locked_requirement(package, path.parent))
    return needs


def _locked_requirement(package: _LockedPackage, directory: Path) -> str:
    source = DependencySource()
    location = package.directory or package.archive
    if package.vcs:
        vcs = package.vcs
        source = DependencySource(git=vcs.url, rev=vcs.commit_id, subdirectory=vcs.subdirectory)
    elif location:
        source = DependencySource(url=location.url, path=location.path, editable=location.editable)
    direct = direct_requirement(package.name, (), source, directory)
    if direct:
        return direct
    return f"{package.name}=={package.version}" if package.version else package.name

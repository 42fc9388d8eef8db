"""Chooses the data that commands use, where there is an update or an overlay.

Validation takes longer than all of `check`, so a pass is cached until a file that it depended on changes. An
upgrade of gpudoctor is such a change.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from gpudoctor import __version__
from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Database
from gpudoctor.catalog.tables import (
    DataError,
    NewerFormatError,
    Origin,
    Tables,
    read_edition,
    read_file,
    read_tables,
)
from gpudoctor.db import overlays, trust
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.system import paths, storage
from gpudoctor.system.file_stamps import file_stamp


class CurrentUpdate(Record):
    """The update in use."""

    folder: Annotated[str, msgspec.Meta(pattern=r"^data-\w+$")]
    source: str
    hosts: tuple[str, ...]
    """Of its indexes. The user has agreed to each."""


def current() -> CurrentUpdate | None:
    """Return the record of the update in use, if there is one."""
    return storage.load(paths.current_update(), CurrentUpdate)


def choose() -> tuple[Path, Origin]:
    """Return the update if it is valid and not the older, else the bundled data.

    An update that has become unusable is not fatal: the origin says why it was ignored.
    """
    bundled = paths.bundled()
    bundled_date = read_edition(bundled).date
    try:
        update = current()
        if update:
            directory = paths.updates() / update.folder
            date = read_edition(directory).date
            if date >= bundled_date:
                inputs = [paths.current_update(), *directory.rglob("*.toml")]
                _validate_once(inputs, lambda: _validate_update(directory, update))
                return directory, Origin(date, update.source)
    except (DataError, GpuDoctorError, OSError) as error:
        return bundled, Origin(bundled_date, set_aside=str(error))
    return bundled, Origin(bundled_date)


def with_overlays(directory: Path, origin: Origin, files: list[Path]) -> Catalog:
    """Return the data with the overlay files applied. Raises GpuDoctorError if one cannot be used."""
    origin = msgspec.structs.replace(origin, overlays=tuple(map(str, files)))
    inputs = [*directory.glob("*.toml"), *files, paths.trusted_hosts()]
    _validate_once(inputs, lambda: _validate_overlays(directory, origin, files))
    tables = _apply_overlays(read_tables(directory), files)
    catalog = Catalog(msgspec.convert(tables, Database), origin, directory)
    for path in files:
        if "addon" in read_file(path):
            from gpudoctor.db import addon_overlays

            catalog.addons = addon_overlays.apply(catalog.addons, path)
    return catalog


def unused_overlay_entries(catalog: Catalog) -> list[str]:
    """Describe the user's own entries that have no effect, which are probably typos."""
    from gpudoctor.db.consistency import unused_entries

    if not catalog.origin.overlays:
        return []
    unused: list[str] = []
    tables = read_tables(catalog.directory)
    _apply_overlays(tables, map(Path, catalog.origin.overlays), unused)
    base = msgspec.convert(tables, Database)
    # Leave out the data's own quirks, which are unused too once the user has removed their line.
    users_own = msgspec.structs.replace(
        catalog.db,
        quirk=tuple(quirk for quirk in catalog.db.quirk if quirk not in base.quirk),
        override=tuple(override for override in catalog.db.override if override not in base.override),
    )
    unused += unused_entries(Catalog(users_own, catalog.origin, catalog.directory))
    return unused


def _apply_overlays(tables: Tables, files: Iterable[Path], unused: list[str] | None = None) -> Tables:
    for path in files:
        tables = overlays.apply(tables, overlays.read_overlay(path), path, unused)
    return tables


def _validate_once(inputs: Iterable[Path], validate: Callable[[], None]) -> None:
    """Call `validate`, unless it has passed before with the same files."""
    dependencies = sorted([*inputs, *paths.bundled().rglob("*.toml"), Path(__file__).with_name("policy.py")])
    stamps = [(str(path), file_stamp(path)) for path in dependencies]
    key = hashlib.sha256(ascii([__version__, *stamps]).encode()).hexdigest()[:32]
    marker = paths.validation_cache() / key
    if file_stamp(marker):
        return
    validate()
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _validate_update(directory: Path, update: CurrentUpdate) -> None:
    from gpudoctor.db import policy, validate

    tables, _ = validate.validate_directory(directory)
    new_hosts = policy.hosts(tables) - set(update.hosts)
    if new_hosts:
        raise DataError(f"it now names the index host {min(new_hosts)}, to which you have not agreed")


def _validate_overlays(directory: Path, origin: Origin, files: list[Path]) -> None:
    from gpudoctor.db import addon_overlays, policy, validate

    tables = read_tables(directory)
    addons = None
    agreed = policy.hosts(tables) | policy.hosts(validate.bundled_tables()) | trust.trusted()
    for path in files:
        try:
            overlay = overlays.read_overlay(path)
            tables = overlays.apply(tables, overlay, path)
            catalog = validate.validate_tables(tables, overlay, origin, directory)
            addons = addon_overlays.apply(addons or catalog.addons, path)
            new_addon_hosts = addon_overlays.new_hosts(addons, catalog, agreed)
        except DataError as error:
            advice = "Upgrade gpudoctor" if isinstance(error, NewerFormatError) else "Fix it"
            raise GpuDoctorError(
                f"Your database overlay {path} cannot be used: {error}.", f"{advice}, or move the file away."
            ) from None
        new = sorted({*policy.hosts(overlay), *new_addon_hosts} - agreed)
        if new:
            raise GpuDoctorError(
                f"Your database overlay {path} takes packages from a new host, {' and '.join(new)}.",
                f"If you trust it to run code on this machine: gpudoctor db trust {' '.join(new)}",
            )

"""Reads a directory of the database as plain tables, and says which edition it is."""

import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.text import decode

try:
    import tomli as toml  # its wheels are compiled, and parse in a third of the time
except ImportError:
    import tomllib as toml  # type: ignore[no-redef]

FORMAT = 1
EDITION = "edition.toml"

T = TypeVar("T")
Tables = dict[str, Any]


class DataError(ValueError):
    """Data that cannot be used. The caller knows whose it is, and so what to advise."""


class NewerFormatError(DataError):
    """Data for a later gpudoctor."""


class Edition(Record):
    """The content of `edition.toml`."""

    date: datetime.date


class Origin(Record):
    """Where a catalog's data came from."""

    date: datetime.date
    update: str | None = None
    """The URL or file of the update in use."""
    overlays: tuple[str, ...] = ()
    set_aside: str | None = None
    """Why an update that is newer than the bundled data is not in use."""


def damaged_database(path: Path, error: Exception) -> GpuDoctorError:
    """Return the error for a file or directory of the data in use that cannot be read."""
    return GpuDoctorError(f"The compatibility database is damaged ({path}): {error}", "Reinstall gpudoctor.")


def read_file(path: Path) -> Tables:
    """Return the tables of one TOML file, or raise DataError."""
    try:
        return toml.loads(decode(path.read_bytes()))
    except OSError as error:
        raise DataError(f"it cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not TOML: {error}") from None


def check_format(tables: Tables) -> None:
    """Raise DataError unless the tables declare a format that this gpudoctor reads."""
    number = tables.get("format")
    if type(number) is not int or number < 1:
        raise DataError(f"it must begin with the line `format = {FORMAT}`")
    if number > FORMAT:
        raise NewerFormatError(f"it has format {number}, and this gpudoctor reads format {FORMAT}")


def read_edition(directory: Path) -> Edition:
    """Return the edition of a directory's data, after checking its format."""
    try:
        tables = read_file(directory / EDITION)
        check_format(tables)
        return msgspec.convert(tables, Edition)
    except NewerFormatError as error:
        raise NewerFormatError(f"{EDITION}: {error}") from None
    except (DataError, msgspec.ValidationError) as error:
        raise DataError(f"{EDITION}: {error}") from None


def read_tables(directory: Path) -> Tables:
    """Merge a directory's TOML files, in the order of their names."""
    merged: Tables = {}
    for path in sorted(directory.glob("*.toml")):
        if path.name == EDITION:
            continue
        try:
            _merge(merged, read_file(path))
        except DataError as error:
            raise DataError(f"{path.name}: {error}") from None
    return merged


def _merge(merged: Tables, tables: Tables) -> None:
    for key, value in tables.items():
        if key not in merged:
            merged[key] = value
        elif type(merged[key]) is not type(value):
            raise DataError(f"`{key}` has another shape in an earlier file")
        elif isinstance(value, dict):
            merged[key] = merged[key] | value
        elif isinstance(value, list):
            merged[key] = merged[key] + value
        else:
            merged[key] = value


def read_checked(path: Path, shape: type[T], str_keys: bool = False) -> T:
    """Read a file or a directory of the data in use, and raise GpuDoctorError unless it has this shape."""
    try:
        tables = read_tables(path) if path.is_dir() else read_file(path)
        return msgspec.convert(tables, shape, str_keys=str_keys)
    except (DataError, msgspec.ValidationError) as error:
        raise damaged_database(path, error) from error

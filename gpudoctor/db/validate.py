"""Checks data that did not come with gpudoctor, before any command relies on it."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from gpudoctor.catalog import Catalog, builds, peaks, performance
from gpudoctor.catalog.addons import read_addons
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.driver_packages import read_driver_packages
from gpudoctor.catalog.error_signatures import read_errors
from gpudoctor.catalog.fixes import read_fixes
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.imports import read_imports
from gpudoctor.catalog.products import read_product_names
from gpudoctor.catalog.schema import Database
from gpudoctor.catalog.systems import read_systems
from gpudoctor.catalog.tables import DataError, Origin, Tables, read_edition, read_tables
from gpudoctor.db import consistency, policy
from gpudoctor.diagnose import diagnose
from gpudoctor.explain import conditions, placeholders
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.system import paths


def validate_errors(directory: Path) -> None:
    """Check the error signatures, and that `explain` knows every condition and placeholder that they name."""
    errors = read_errors(directory)
    try:
        for condition in sorted(errors.conditions):
            conditions.check_spelling(condition)
        for advice in errors.advice:
            for case in advice.cases:
                placeholders.check_spelling(case.title + case.fix)
    except ValueError as error:
        raise GpuDoctorError(
            f"The database of errors is damaged ({directory}): {error}", "Reinstall gpudoctor."
        ) from error


def validate_bench(directory: Path) -> None:
    """Check the data of `bench`, `fit` and `tune`, and that `tune` would set only the GPU libraries' switches."""
    peaks.read_peaks(directory)
    performance.read_fit_data(directory)
    for setting in performance.read_tune_data(directory).setting:
        if not policy.may_set(setting.name, setting.value):
            raise GpuDoctorError(
                f"bench/tune.toml sets {setting.name}={setting.value!r}; data may only set GPU libraries' switches"
            )


def validate_fixes(directory: Path) -> None:
    """Check the fixes for failed proofs, and that data may set each of their variables."""
    for fix in read_fixes(directory).fix:
        for name, value in fix.env.items():
            if not policy.may_set(name, value):
                raise GpuDoctorError(
                    f"A fix in {directory.name}/ sets {name}={value!r}, which data may not set."
                )


def validate_addons(directory: Path) -> None:
    """Check the add-ons, and that they download only from the places that came with gpudoctor."""
    addons = read_addons(directory)
    try:
        policy.check_addons(addons, read_addons(paths.bundled() / "addons"), bundled_tables()["preload_sets"])
    except DataError as error:
        raise GpuDoctorError(f"In {directory.name}/, {error}.") from None


SUBDIRECTORIES: dict[str, Callable[[Path], object]] = {
    "addons": validate_addons,
    "bench": validate_bench,
    "drivers": read_driver_packages,
    "errors": validate_errors,
    "fixes": validate_fixes,
    "names": read_product_names,
    "run": lambda directory: read_imports(directory / "imports.toml"),
    "systems": lambda directory: read_systems(directory / "requirements.toml"),
}
"""Each subdirectory of the database, and the loader that checks it."""
_OPTIONAL_SUBDIRECTORIES = ("drivers", "names")
"""An update that lacks one of these uses the bundled one."""


@functools.cache
def bundled_tables() -> Tables:
    """Return the top-level tables that came with gpudoctor."""
    return read_tables(paths.bundled())


def validate_directory(directory: Path) -> tuple[Tables, Catalog]:
    """Validate a whole database, and return its tables and its catalog. Raises DataError."""
    origin = Origin(read_edition(directory).date)
    tables = read_tables(directory)
    catalog = validate_tables(tables, tables, origin, directory)
    policy.check_downloaded_variables(tables)
    policy.check_subdirectories(directory, paths.bundled())
    unknown = {path.parent.name for path in directory.glob("*/*.toml")} - SUBDIRECTORIES.keys()
    if unknown:
        raise DataError(f"this gpudoctor does not know its folder {min(unknown)}/")
    for name, read in SUBDIRECTORIES.items():
        is_required = name not in _OPTIONAL_SUBDIRECTORIES and (paths.bundled() / name).exists()
        try:
            if (directory / name).exists() or is_required:
                read(directory / name)
        except GpuDoctorError as error:
            raise DataError(error.message.replace(str(directory), "").replace("(/", "(")) from None
    return tables, catalog


def validate_tables(tables: Tables, new: Tables, origin: Origin, directory: Path) -> Catalog:
    """Validate the merged top-level tables, and return their catalog. Raises DataError.

    `new` is the part of them that has not been validated before.
    """
    try:
        catalog = Catalog(msgspec.convert(tables, Database), origin, directory)
    except msgspec.ValidationError as error:
        raise DataError(_with_names(str(error), tables) + _advice(str(error))) from None
    policy.check_tables(new, bundled_tables())
    policy.check_remedies(tables, bundled_tables())
    missing_remedies = bundled_tables()["remedy"].keys() - catalog.db.remedy.keys()
    if missing_remedies:
        raise DataError(f"`remedy.{min(missing_remedies)}` is missing")
    inconsistency = next(consistency.errors(catalog), None)
    if inconsistency:
        raise DataError(inconsistency)
    try:
        _smoke_test(catalog)
    except Exception as error:  # whatever the checks above do not foresee
        raise DataError(f"gpudoctor cannot plan with it ({type(error).__name__}: {error})") from error
    return catalog


def _smoke_test(catalog: Catalog) -> None:
    """Diagnose and plan for one card of each vendor, to see that nothing raises."""
    for _, build in builds.every_build(catalog):
        build.title  # noqa: B018
    for arch in {arch.vendor: arch for arch in catalog.db.arch}.values():
        machine = describe([arch.name], None, Python("3.12"), catalog)
        diagnose(machine, catalog)
        for framework in frameworks_by_name(catalog):
            plan(machine, Request(framework=framework), catalog).as_json()


def _advice(message: str) -> str:
    """Say what the key takes, where msgspec's message does not."""
    if re.match(r"Expected `str.*`, got `(int|float|bool)`", message):
        return "; write the value in quotes"
    if ".pci[" in message:
        return '; write the device\'s half of the ID alone, such as "73df" for 1002:73df'
    keys = re.findall(r"\.(\w+)", message.rpartition(" - at `$")[2])
    expected = _schema_type(keys)
    if isinstance(expected, inspect.LiteralType):
        return f"; write one of {', '.join(map(str, expected.values))}"
    return ""


def _schema_type(keys: list[str]) -> inspect.Type | None:
    """Return the struct or the literal that the schema has under these keys, looking inside lists and unions."""
    current: Any = inspect.type_info(Database)
    for key in keys:
        field_types = {field.name: field.type for field in getattr(current, "fields", ())}
        current = field_types.get(key)
        while not isinstance(current, inspect.StructType | inspect.LiteralType | None):
            union_members = getattr(current, "types", [None])
            current = getattr(current, "item_type", None) or union_members[0]
    found: inspect.Type | None = current
    return found


def _with_names(message: str, tables: Tables) -> str:
    """Replace entries' positions by their names. msgspec counts across all files, which does not help."""

    def name_entry(match: re.Match[str]) -> str:
        table, position = match.groups()
        entry = tables[table][int(position)]
        if isinstance(entry, dict):
            name = entry.get("name") or entry.get("text")
            if name:
                return f"`{table}[{str(name)[:40]}]"
        return f"`{table}"

    return re.sub(r"`\$\.(\w+)\[(\d+)\]", name_entry, message).replace("`$.", "`")

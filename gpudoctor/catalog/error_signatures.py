"""The shape of `compat_db/errors`, and its loader. docs/error-rules.md describes the format."""

import fnmatch
import functools
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gpudoctor.catalog.patterns import Vocabulary
from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import DataError, Tables, read_file
from gpudoctor.model.errors import GpuDoctorError


class Fault(Entry):
    """One thing that can be wrong. Its key in the database is the code of its findings."""

    cause: str
    title: str
    about: str
    fix: str
    """FRAMEWORK stands for the one that the log is about."""
    severity: Literal["error", "warning", "info"] = "error"
    check: tuple[str, ...] = ()
    """The codes of those findings of `diagnose` that prove it."""
    check_if: tuple[str, ...] = ()
    """Conditions for that, where a code covers other faults too."""
    doubts: tuple[str, ...] = ()
    """Conditions of which any one makes it less likely."""
    unless: tuple[str, ...] = ()
    """Conditions of which any one rules it out, unless `diagnose` proves it."""

    def fix_for(self, framework: str) -> str:
        """Return the fix, worded for one framework."""
        return self.fix.replace("FRAMEWORK", framework)


class Suspect(Entry, array_like=True):
    """A fault that a message can mean."""

    weight: Annotated[int, msgspec.Meta(ge=0, le=9)]
    """0: only if `diagnose` proves it."""
    fault: str
    when: tuple[str, ...] = ()


class Signature(Entry):
    """One kind of error message, and the faults that it can mean."""

    name: str
    strength: Annotated[int, msgspec.Meta(ge=0, le=4)]
    """How far the message outranks others in the same log: 4 names its fault, 0 is mere noise."""
    claim: Claim
    patterns: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    """Words too common to search for, which count only as a whole line."""
    words: tuple[str, ...] = ()
    """Rules for wordings of the same kind that no pattern has."""
    suspects: tuple[Suspect, ...] = ()
    groups: tuple[str, ...] = ()
    unless: dict[str, tuple[str, ...]] = {}
    """By fault, conditions of which any one rules it out for this message."""
    optional: bool = False
    """Programs often print it and go on without the package that it is about."""


class AdviceCase(Entry):
    """A title and a fix that replace a fault's own. Either may be empty, and both may hold placeholders."""

    when: tuple[str, ...] = ()
    title: str = ""
    fix: str = ""


class Advice(Entry):
    """Better words for some faults, where more is known. The first case that fits is used."""

    faults: tuple[str, ...]
    """Codes of faults, or of the findings of `diagnose` that prove them."""
    cases: tuple[AdviceCase, ...]
    claim: Claim
    when: tuple[str, ...] = ()


class Program(Entry):
    """A package or an application with GPU code of its own. Its key is its name on PyPI, if it is there."""

    signs: tuple[str, ...]
    """Text that shows that a message or a frame is its own."""
    claim: Claim
    framework: str = ""
    """The framework that it always runs on."""
    standalone: bool = False
    """It uses no framework that gpudoctor installs."""
    fix: str = ""
    """For a standalone one, what to do where a framework would be installed again."""
    embeds: tuple[str, ...] = ()
    """The standalone programs whose messages it prints as its own."""
    for_torch: dict[str, str] = {}
    """By series of torch, the specifier of the releases that go with it."""


class SharedLibrary(Entry):
    """Where some shared libraries come from."""

    files: tuple[str, ...]
    source: str
    wheel: str | None = None
    debian: str | None = None


class SharedLibraries(Entry):
    """Shared libraries that one source describes."""

    entries: tuple[SharedLibrary, ...]
    claim: Claim


class Markers(Entry):
    """Text by which a log shows how its program fared."""

    started: tuple[str, ...] = ()
    gpu_in_use: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    follow_up: tuple[str, ...] = ()
    """In an exception that only says that something failed before."""


class Errors(Entry, dict=True):
    """The tables of `errors/*.toml`, merged."""

    fault: dict[str, Fault]
    group: dict[str, tuple[Suspect, ...]]
    """Lists of suspects that several signatures share."""
    words: dict[str, tuple[str, ...]]
    """Lists of terms that mean the same in a rule."""
    framework: dict[str, tuple[str, ...]]
    """By the name that `gpudoctor install` takes, the patterns by which a log shows that it is about it."""
    translation: dict[str, tuple[str, ...]]
    """By a system's message in English, the same in other languages."""
    signature: tuple[Signature, ...]
    advice: tuple[Advice, ...]
    program: dict[str, Program]
    libraries: tuple[SharedLibraries, ...]
    markers: Markers

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The terms that the signatures' rules use."""
        rules: list[str] = []
        for signature in self.signature:
            rules.extend(signature.words)
        return Vocabulary(self.words, rules)

    @property
    def conditions(self) -> set[str]:
        """Every condition that a fault, a signature or some advice names."""
        conditions: set[str] = set()
        for fault in self.fault.values():
            conditions.update(fault.doubts, fault.check_if, fault.unless)
        for advice in self.advice:
            conditions.update(advice.when, *(case.when for case in advice.cases))
        for signature in self.signature:
            conditions.update(*signature.unless.values())
            for suspect in self.suspects(signature):
                conditions.update(suspect.when)
        return conditions

    def library_of(self, file: str) -> SharedLibrary | None:
        """Return what is known of a shared library's origin."""
        for group in self.libraries:
            for library in group.entries:
                if any(fnmatch.fnmatchcase(file.lower(), pattern.lower()) for pattern in library.files):
                    return library
        return None

    def suspects(self, signature: Signature) -> list[Suspect]:
        """Return a signature's own suspects, then those of its groups."""
        suspects = list(signature.suspects)
        for name in signature.groups:
            suspects.extend(self.group[name])
        return suspects


def read_errors(directory: Path) -> Errors:
    """Merge a directory's TOML files, and check their shape and what they refer to."""
    merged: Tables = {table: {} for table in Errors.__struct_fields__}
    for table in ("signature", "advice", "libraries"):
        merged[table] = []
    for path in sorted(directory.glob("*.toml")):
        try:
            _merge(merged, read_file(path))
        except DataError as error:
            raise _damaged(path, error) from error
    try:
        errors = msgspec.convert(merged, Errors)
        _check_references(errors)
    except (ValueError, msgspec.ValidationError) as error:
        raise _damaged(directory, error) from error
    return errors


def _damaged(path: Path, error: Exception) -> GpuDoctorError:
    return GpuDoctorError(f"The database of errors is damaged ({path}): {error}", "Reinstall gpudoctor.")


def _merge(merged: Tables, tables: Tables) -> None:
    for key, value in tables.items():
        if key not in merged or type(value) is not type(merged[key]):
            raise DataError(f"unknown table `{key}`")
        if isinstance(value, list):
            merged[key] += value
            continue
        repeated = merged[key].keys() & value.keys()
        if repeated:
            raise DataError(f"the {key} `{min(repeated)}` is defined twice")
        merged[key] |= value


def _check_references(errors: Errors) -> None:
    if not errors.signature:
        raise DataError("it has no signatures")
    for signature in errors.signature:
        _check_signature(signature, errors)
    codes = set(errors.fault).union(*(fault.check for fault in errors.fault.values()))
    advised = {code for advice in errors.advice for code in advice.faults}
    if advised - codes:
        raise DataError(f"there is advice for the unknown fault `{min(advised - codes)}`")
    _ = errors.vocabulary  # building it checks the rules


def _check_signature(signature: Signature, errors: Errors) -> None:
    unknown_groups = set(signature.groups) - errors.group.keys()
    if unknown_groups:
        raise DataError(f"`{signature.name}` names the unknown group `{min(unknown_groups)}`")
    suspected = {suspect.fault for suspect in errors.suspects(signature)}
    unknown_faults = suspected - errors.fault.keys()
    if unknown_faults:
        raise DataError(f"`{signature.name}` names the unknown fault `{min(unknown_faults)}`")
    unsuspected = signature.unless.keys() - suspected
    if unsuspected:
        raise DataError(f"`{signature.name}` rules out `{min(unsuspected)}`, which it does not suspect")

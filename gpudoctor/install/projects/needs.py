"""What all readers of project files take and return."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.text import decode, format_size, hide_secrets

T = TypeVar("T")

LARGEST_FILE_BYTES = 2 << 20
LARGEST_LOCK_BYTES = 32 << 20


class Selection(Record):
    """Which optional parts of a project are wanted, and for which system."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    markers: dict[str, str] = {}
    """The values that markers such as `sys_platform` have on the machine that is planned for."""


class ProjectNeeds(Record):
    """A project's dependencies."""

    lines: list[str] = []
    """As in a requirements file."""
    constraints: list[str] = []
    package_indexes: dict[str, str] = {}
    """The one index that the project takes each of these packages from."""
    indexes: list[str] = []
    """Further indexes, for any package."""
    not_on_pypi: list[str] = []
    """conda's packages for which no package on PyPI is known."""
    overrides: list[str] = []
    """Requirements that replace what any package asks of these packages, as uv's `override-dependencies` do."""
    python: str = ""
    """The versions of Python that the project asks for, as a specifier."""
    name: str = ""
    version: str = ""
    is_complete: bool = True
    """False if only building the project tells its dependencies."""
    is_package: bool = True
    """False if the project is run from its directory, and cannot be installed itself."""


def read_text_file(path: Path, limit: int = LARGEST_FILE_BYTES) -> str:
    """Return the text of a file that lists requirements, or raise an error that says what is wrong with it."""
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"The file {path} cannot be read: {error.strerror}.", "Check its name.") from None
    if len(content) > limit:
        raise UsageError(
            f"{path} is larger than {format_size(limit)}, too large for a list of packages.",
            "Name the project's requirements.txt or pyproject.toml.",
        )
    text = decode(content)
    if "\0" in text or text.count("\ufffd") > len(text) // 4:
        raise UsageError(
            f"{path} is not a text file.", "Name the project's requirements.txt or pyproject.toml."
        )
    return text


def read_toml_file(path: Path, limit: int = LARGEST_FILE_BYTES) -> dict[str, Any]:
    """Return a TOML file's tables."""
    try:
        return tomli.loads(read_text_file(path, limit))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise malformed(path, error) from None


def convert(document: Any, shape: type[T], path: Path) -> T:
    """Check the shape of a file's content, and return it as a record."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise malformed(path, error) from None


def malformed(path: Path, problem: object) -> UsageError:
    """Return the error for a file that cannot be understood."""
    first_lines = " ".join(hide_secrets(str(problem)).split())[:300]
    return UsageError(f"{path} cannot be read: {first_lines}", "Correct the file, and run this again.")


def unknown_option(path: Path, kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for an extra or a group that a project does not have."""
    names = ", ".join(sorted(known))
    return UsageError(
        f"{path} has no {kind} named {name!r}.", f"It has: {names}." if names else "Leave it out."
    )


def with_marker(requirement: str, *markers: object) -> str:
    """Return a requirement that holds only where all of these markers do. Empty ones are left out."""
    conditions = [f"({marker})" for marker in markers if marker]
    if not conditions:
        return requirement
    return f"{requirement} ; {' and '.join(conditions)}"

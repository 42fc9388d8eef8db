"""Reads distributions' metadata, installed or inside a wheel, without importing any of them."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpudoctor.model.package_names import canonical_name as canonical_name
from gpudoctor.system import files

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[[^]]*\])?([\s(]*(?:[<>=!~][^;]*)?)(?:;\s*(.*))?")
DIRECTORY_SUFFIXES = (".dist-info", ".egg-info")
_NAME_AND_VERSION = re.compile(r"(.+?)-(\d[^-]*)")
_STRING_ASSIGNMENT = r"""^(\w+)\s*(?::[^=\n]*)?=\s*['"]([^'"\n]+)['"]"""


def header_values(metadata: str, field: str) -> list[str]:
    """Return the values of a field in the text of a METADATA file.

    The description after the headers is ignored. `email.parser` is too slow to import for `check`.
    """
    headers = metadata.replace("\r\n", "\n").partition("\n\n")[0]
    return re.findall(rf"^{field}:[ \t]*(.*\S)", headers, re.MULTILINE)


def declared_requirements(metadata: str) -> list[str]:
    """Return the `Requires-Dist` entries in the text of a METADATA file, unparsed."""
    return header_values(metadata, "Requires-Dist")


def parse_requirements(metadata: str) -> list["Requirement"]:
    """Return the valid `Requires-Dist` entries in the text of a METADATA file."""
    from packaging.requirements import InvalidRequirement, Requirement

    parsed = []
    for text in declared_requirements(metadata):
        with contextlib.suppress(InvalidRequirement):
            parsed.append(Requirement(text))
    return parsed


def parse_version_file(source: str) -> dict[str, str]:
    """Return the strings that the source of a package's `version.py` assigns, by variable."""
    return dict(re.findall(_STRING_ASSIGNMENT, source, re.MULTILINE))


def find_distributions(path: Iterable[Path]) -> dict[str, Path]:
    """Return each distribution's metadata directory, by name. The first on the path wins, as on import."""
    found: dict[str, Path] = {}
    for directory in path:
        try:
            entries = sorted(os.listdir(directory))
        except OSError:
            continue
        for entry in entries:
            # pip renames a distribution to `~orch` while it removes it.
            if entry.endswith(DIRECTORY_SUFFIXES) and not entry.startswith(("~", ".")):
                found.setdefault(name_of(entry), directory / entry)
    return found


def name_of(entry: str) -> str:
    """Return the package that the name of a metadata directory stands for."""
    return canonical_name(_name_and_version(entry)[0])


def version_of(info: Path) -> str:
    """Return the version in the name of a metadata directory."""
    return _name_and_version(info.name)[1]


def _name_and_version(entry: str) -> tuple[str, str]:
    stem = entry.rpartition(".")[0]
    match = _NAME_AND_VERSION.match(stem)
    if match is None:
        return stem, ""
    return match[1], match[2]


def build_version(name: str, info: Path) -> str:
    """Return the version in `version.py`, which keeps the suffix (`+cu130`) that PyPI's metadata drops."""
    declared = version_of(info)
    if "+" in declared:
        return declared
    reported = read_version_file(info.parent / name).get("__version__", "")
    if reported.startswith(declared):
        return reported
    return declared


def read_version_file(package: Path) -> dict[str, str]:
    """Return the strings that an installed package's `version.py` assigns, by variable."""
    return parse_version_file(files.read(package / "version.py"))


def read_metadata(info: Path) -> str:
    """Return the text of an installed distribution's METADATA file, or "" if it has none."""
    return files.read(info / "METADATA")


def requirements(info: Path) -> list["Requirement"]:
    """Return the requirements of an installed distribution."""
    return parse_requirements(read_metadata(info))


def pins(info: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each requirement's name, specifier and marker.

    Importing the full parser would make `check` a tenth slower.
    """
    for text in declared_requirements(read_metadata(info)):
        match = _REQUIREMENT.fullmatch(text)
        if match:
            name, specifier, marker = match.groups(default="")
            yield canonical_name(name), re.sub(r"[\s()]", "", specifier), marker

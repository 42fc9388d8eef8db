"""The distributions in one site-packages directory: their files, their owners, and what they require."""

import csv
import functools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from gpudoctor.environment import metadata
from gpudoctor.model.machine import Python
from gpudoctor.model.versions import series
from gpudoctor.system import files

_NAME = re.compile(r"[\w.-]+")
_METADATA_PATH = re.compile(r'site-packages/([^/"]+\.(?:egg|dist)-info)')
_PACKAGING_TOOLS = ("setuptools", "wheel")
"""Nearly every conda environment has them, and torch bounds setuptools, so unless they are marked they may change."""


def applies(requirement: Requirement, python: str, extra: str = "") -> bool:
    """Return whether a requirement's marker holds for a version of Python on this machine."""
    if requirement.marker is None:
        return True
    environment = {"python_version": series(python), "python_full_version": python, "extra": extra}
    try:
        return requirement.marker.evaluate(environment)
    except (UndefinedEnvironmentName, ValueError):
        return False


class Distribution:
    """One installed distribution. Its files are read on first use."""

    def __init__(self, name: str, info: Path, python: str) -> None:
        self.name = name
        self.info = info
        self.version = metadata.version_of(info)
        self._python = python

    @property
    def build_version(self) -> str:
        """Return the version with the suffix that PyPI's metadata leaves out."""
        return metadata.build_version(self.name, self.info)

    @functools.cached_property
    def conda_owned(self) -> bool:
        """Return whether conda installed it."""
        installer = files.read(self.info / "INSTALLER")
        if installer or self.name in _PACKAGING_TOOLS:
            return installer == "conda"
        return self.info.name in _in_conda_records(self.info.parent)

    @property
    def from_index(self) -> bool:
        """Return False for an editable install, or one from a path or a URL."""
        return not (self.info / "direct_url.json").exists()

    @functools.cached_property
    def _metadata(self) -> str:
        return metadata.read_metadata(self.info)

    @functools.cached_property
    def _declared(self) -> list[tuple[str, str]]:
        """Return each requirement's canonical name and its unparsed text."""
        declared = []
        for text in metadata.declared_requirements(self._metadata):
            name = _NAME.match(text)
            if name:
                declared.append((metadata.canonical_name(name[0]), text))
        return declared

    @property
    def extras(self) -> list[str]:
        """Return the names of the extras that it provides."""
        return metadata.header_values(self._metadata, "Provides-Extra")

    def requires(self, extra: str, among: Collection[str]) -> Iterator[Requirement]:
        """Yield its requirements on the packages in `among`.

        The others are not even parsed, because parsing is slow and environments are large.
        """
        for name, text in self._declared:
            if name not in among:
                continue
            requirement = _parse_requirement(text)
            if requirement and applies(requirement, self._python, extra):
                yield requirement

    @functools.cached_property
    def record(self) -> list[str]:
        """Return its files, relative to site-packages, without bytecode."""
        try:
            with (self.info / "RECORD").open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                return [row[0] for row in csv.reader(file) if row and not row[0].endswith(".pyc")]
        except (OSError, csv.Error):
            return []

    @functools.cached_property
    def intact(self) -> bool:
        """Return whether it has a RECORD, and every file listed there exists.

        conda's packages count as whole: their RECORD is that of a wheel which conda then split or pruned.
        """
        if self.conda_owned:
            return True
        base = str(self.info.parent)
        return bool(self.record) and all(os.path.lexists(f"{base}/{path}") for path in self.record)

    @property
    def compiled_modules(self) -> list[str]:
        """Return the top-level names under which it has extension modules."""
        modules = set()
        for path in self.record:
            top_level = path.split("/")[0]
            if path.endswith((".so", ".pyd")) and not top_level.endswith((".libs", "..")):
                modules.add(top_level.partition(".")[0])
        return sorted(modules)


@functools.cache
def _in_conda_records(site_packages: Path) -> frozenset[str]:
    """Return the metadata directories that conda's records name. An `.egg-info` has no other sign of its owner."""
    names: set[str] = set()
    for prefix in site_packages.parents[:3]:
        for record in prefix.glob("conda-meta/*.json"):
            names.update(_METADATA_PATH.findall(files.read(record)))
    return frozenset(names)


def read_distributions(site_packages: Path, python: str) -> dict[str, Distribution]:
    """Return the distributions in a directory, by name. Markers are evaluated for the version `python`."""
    found = metadata.find_distributions([site_packages])
    return {name: Distribution(name, info, python) for name, info in found.items()}


def installed_in(python: Python) -> dict[str, Distribution]:
    """Return the distributions in a Python's own site-packages, by name."""
    if not python.site_packages:
        return {}
    return read_distributions(Path(python.site_packages), python.version)


@functools.cache
def _parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None

"""Tells whether a project that was installed from its directory has changed or gone since."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from gpudoctor.environment.distributions import Distribution
from gpudoctor.index.settings import local_path
from gpudoctor.install.requirements_file import split_extras
from gpudoctor.model.record import Record
from gpudoctor.model.request import WITHOUT_DEPENDENCIES
from gpudoctor.system import files

_EDITABLE = "-e "
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_SUFFIXES = (".py", ".pyx", ".toml", ".cfg", ".c", ".cc", ".cpp", ".cu", ".h", ".rs")
_BUILD_OUTPUTS = ("build", "dist", "target", "node_modules", "__pycache__")
_DEPTH_ALWAYS_SEARCHED = 2
"""Below this, a directory with no source file is taken for data, and is not searched further."""


class LocalProject(Record):
    """A directory that is installed as a package."""

    directory: Path
    editable: bool


class _Origin(Record):
    url: str


def local_projects(lines: Iterable[str]) -> list[LocalProject]:
    """Return the directories among an application's requirements."""
    projects = []
    for line in lines:
        requirement = line.removeprefix(WITHOUT_DEPENDENCIES)
        url = requirement.removeprefix(_EDITABLE)
        directory = local_path(split_extras(url)[0])
        if directory and os.path.isdir(directory):
            projects.append(LocalProject(directory, editable=url != requirement))
    return projects


def source_stamps(project: LocalProject) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file whose change calls for installing the project again."""
    if project.editable:
        paths: Iterable[Path] = [project.directory / name for name in _BUILD_FILES]
    else:
        paths = _source_files(project.directory)
    stamps = []
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        stamps.append((str(path), status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _source_files(root: Path) -> Iterator[Path]:
    for parent, directories, names in os.walk(root):
        sources = [name for name in names if name.endswith(_SOURCE_SUFFIXES)]
        depth = len(Path(parent).relative_to(root).parts)
        is_an_environment = depth > 0 and ("pyvenv.cfg" in names or "conda-meta" in directories)
        is_data = depth >= _DEPTH_ALWAYS_SEARCHED and not sources
        if is_an_environment or is_data:
            directories.clear()
            continue
        directories[:] = [name for name in directories if not _is_generated(name)]
        for name in sources:
            yield Path(parent, name)


def _is_generated(directory_name: str) -> bool:
    return directory_name.startswith(".") or directory_name in _BUILD_OUTPUTS


def is_project_installed(project: LocalProject, installed: Iterable[Distribution]) -> bool:
    """Tell whether one of the distributions was installed from the project's directory."""
    for distribution in installed:
        try:
            origin = msgspec.json.decode(files.read(distribution.info / "direct_url.json"), type=_Origin)
        except msgspec.DecodeError:
            continue
        directory = local_path(origin.url)
        if directory and directory.resolve() == project.directory.resolve():
            return True
    return False

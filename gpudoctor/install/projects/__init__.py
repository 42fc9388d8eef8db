"""Reads what a project needs from the files of uv, Poetry, conda and pixi, as lines of a requirements file."""

import re
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.install.projects.needs import ProjectNeeds, Selection

PROJECT_FILES = ("pyproject.toml", "pixi.toml", "environment.yml", "environment.yaml", "pylock.toml")
"""The files that describe a directory's project, the most telling first."""


def is_project_file(path: Path) -> bool:
    """Tell whether a file has one of these formats, and not that of a requirements file."""
    return path.suffix.lower() in (".toml", ".lock", ".yml", ".yaml")


def read_project_file(path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return what a project file asks for. The name says its format."""
    from gpudoctor.install.projects import conda, locks, pyproject  # few installs need their libraries

    name = path.name.lower()
    if name.endswith((".yml", ".yaml")):
        return conda.read_environment_file(path, catalog)
    if name.endswith(".lock"):
        return locks.read_lock_file(path, selection, catalog)
    if re.fullmatch(r"pylock(\.[^.]+)?\.toml", name):
        return locks.read_pylock(path, selection)
    if name == "pixi.toml":
        return conda.read_pixi_manifest(path, selection, catalog)
    return pyproject.read_pyproject(path, selection, catalog)

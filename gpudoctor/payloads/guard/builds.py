"""Reads the guarded builds. Each is a dict with the fields of gpudoctor's `GuardedBuild` record.

Every path is found from this file's own place, so the environment may be moved or copied.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from . import say

DIRECTORY = os.path.dirname(os.path.abspath(__file__))
SITE_PACKAGES = os.path.dirname(DIRECTORY)


def installed_versions() -> dict[str, str]:
    """Return the version of each distribution in site-packages, by its normalised name."""
    versions = {}
    for entry in os.listdir(SITE_PACKAGES):
        stem, suffix = os.path.splitext(entry)
        if suffix == ".dist-info":
            name, _, version = stem.rpartition("-")
            versions[normalise_name(name)] = version
    return versions


def normalise_name(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def builds_in_place(installed: dict[str, str]) -> list[dict[str, Any]]:
    """Return the guarded builds that are still installed."""
    builds = []
    for filename in sorted(os.listdir(DIRECTORY)):
        module, suffix = os.path.splitext(filename)
        if suffix != ".json":
            continue
        build = _read(module)
        package = build["package"]
        if installed.get(package) == build["pins"][package]:
            builds.append(build)
        elif package not in installed:
            _mark_as_reported(module)  # The user has uninstalled it, so the next one is no surprise.
    return builds


def belongs_to_another_python() -> bool:
    """Return whether this Python is a venv that only borrows the guarded site-packages from its base."""
    if sys.prefix == sys.base_prefix:
        return False
    prefix = os.path.join(os.path.normcase(os.path.abspath(sys.prefix)), "")
    return not os.path.normcase(SITE_PACKAGES).startswith(prefix)


def report_replacement(module: str) -> None:
    """Say, once, that a module's build has been replaced by a tool that the guard cannot stop, such as uv."""
    build = _read(module)
    package = build["package"]
    guarded = build["pins"][package]
    current = installed_versions().get(package)
    if current not in (None, guarded) and _mark_as_reported(module):
        say(
            f"{package} {guarded}, which gpudoctor installed for this machine, has been replaced by {current}. "
            "`gpudoctor check` tells whether that can use the GPU, and `gpudoctor fix` installs a proven build. "
            "This is shown once."
        )


def _read(module: str) -> dict[str, Any]:
    with open(os.path.join(DIRECTORY, f"{module}.json"), "rb") as file:
        build: dict[str, Any] = json.load(file)
    return build


def _mark_as_reported(module: str) -> bool:
    """Return whether this call made the mark. Of several processes, only one does."""
    try:
        with open(os.path.join(DIRECTORY, f"{module}.reported"), "xb"):
            return True
    except OSError:
        return False

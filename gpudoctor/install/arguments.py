"""Sorts what is named on the command line: frameworks, other packages, project directories and files."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install import requirements_file
from gpudoctor.install.projects import is_project_file
from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.plan.requests import installable_names, is_managed, parse_requests
from gpudoctor.text import hide_secrets

_SHORT_NAME = 4
"""Names this short are one letter away from many real packages."""


class Arguments(Record):
    """The words of `install`, `export` or `download`, by their meaning."""

    frameworks: list[str] = []
    """The packages whose builds gpudoctor chooses: `torch==2.9.1`, `torchvision`, `keras[jax]`."""
    application: list[str] = []
    """Other packages, wheels and project directories, as lines of a requirements file."""
    files: list[str] = []
    """Requirements files and project files that were named without -r."""


def sort_arguments(words: Sequence[str], catalog: Catalog) -> Arguments:
    """Return the words by their meaning, or raise an error for one that has none."""
    arguments = Arguments()
    for word in words:
        if _is_list_of_packages(word):
            arguments.files.append(word)
        elif requirements_file.is_location(word):
            require_existing(word)
            arguments.application.append(word)
        elif is_managed(_package_name(word), catalog):
            arguments.frameworks.append(word)
        else:
            _refuse_misspelt_framework(word, catalog)
            arguments.application.append(word)
    parse_requests(arguments.frameworks, catalog)
    return arguments


def _is_list_of_packages(word: str) -> bool:
    path = Path(word)
    suffix = path.suffix.lower()
    if "://" in word or not (suffix in (".txt", ".in") or is_project_file(path)):
        return False
    may_be_a_package = suffix == ".yaml" or word.lower() == "flufl.lock"  # as ruamel.yaml is
    return os.path.exists(word) or not may_be_a_package


def require_existing(location: str) -> None:
    """Raise an error for a path that is missing. It may end in `[extras]`."""
    path = os.path.expanduser(requirements_file.split_extras(location)[0])
    if "://" not in location and not os.path.exists(path):
        raise UsageError(
            f"{path} does not exist.", f"Check its name. A relative path starts from {Path.cwd()}."
        )


def _package_name(word: str) -> str:
    try:
        return canonical_name(Requirement(word).name)
    except InvalidRequirement:
        raise UsageError(
            f"{hide_secrets(word)!r} is not a requirement.",
            "Write it as you would for pip, such as torch or 'torch==2.9.1'.",
        ) from None


def _refuse_misspelt_framework(word: str, catalog: Catalog) -> None:
    """Refuse a framework's name with a letter missing or two swapped. Anyone can publish under such a name."""
    name = _package_name(word)
    if name != canonical_name(word):  # with a version, the name is taken as meant
        return
    for known in installable_names(catalog):
        if len(known) > _SHORT_NAME and name in _misspellings(known):
            raise UsageError(
                f"{word} looks like a misspelling of {known}.",
                f"Write {known}. If you do mean the package {word}, write '{word}>=0'.",
            )


def _misspellings(name: str) -> set[str]:
    variants = set()
    for position in range(len(name)):
        before = name[:position]
        letter = name[position]
        after = name[position + 1 :]
        variants.add(before + after)
        variants.add(before + after[:1] + letter + after[1:])
    return variants

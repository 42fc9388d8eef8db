"""Which of a build's packages another tool must take from the vendor, given the build as a receipt holds it."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.catalog.schema import Line
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.index.settings import PYPI


def vendor_indexes(candidate: Mapping[str, Any], catalog: Catalog) -> dict[str, str]:
    """Return the index of each package that must come from the vendor. The rest come from PyPI."""
    requirements = list(map(Requirement, candidate["requirements"]))
    index = candidate["index_url"]
    lines = [line for line in catalog.db.line if line.route == candidate.get("route") and line.index == index]
    has_suffix = re.search(r"[+*]", str(requirements[0].specifier))
    is_published_without_suffix = any(line.local == "" or line.from_pypi for line in lines)
    if not (has_suffix or is_published_without_suffix):
        return {}  # it is PyPI's: the same build, or one that stood in for it
    reserved = list(catalog.db.vendor_only)
    framework = framework_of_package(canonical_name(requirements[0].name), catalog)
    if framework:
        reserved += framework.members
    for line in lines:
        reserved += _vendor_patterns(line)
    indexes = {}
    for requirement in requirements:
        name = canonical_name(requirement.name)
        url = candidate.get("indexes", {}).get(name, index)
        if matches_any(name, reserved) and url != PYPI:
            indexes[name] = url
    return indexes


def _vendor_patterns(line: Line) -> list[str]:
    """Return the names of a line's own packages, with a wildcard for the architecture."""
    listed = [*line.vendor_requires, *line.vendor_packages]
    for span in line.span:
        listed += span.vendor_packages
    return [re.split(r"[^\w.*-]", text.replace("{arch}", "*"))[0] for text in listed]


def index_names(framework: str, indexes: Mapping[str, str]) -> dict[str, str]:
    """Return what a pyproject.toml calls each of those indexes, by its URL."""
    names: dict[str, str] = {}
    for url in dict.fromkeys(indexes.values()):
        name = f"{framework}-build"
        if names:
            name += f"-{len(names) + 1}"
        names[url] = name
    return names

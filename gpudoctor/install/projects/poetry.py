"""Reads Poetry's tables. Its own library turns their carets and keys into ordinary requirements."""

from pathlib import Path
from typing import Any

from poetry.core.constraints.version import VersionConstraint
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.pyproject.toml import PyProjectTOML

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install.projects.needs import ProjectNeeds, Selection, malformed, unknown_option


class _ParsedPyproject(PyProjectTOML):
    """A file that has been read already. The library's own reader refuses a byte-order mark."""

    def __init__(self, path: Path, tables: dict[str, Any]) -> None:
        super().__init__(path)
        self._tables = tables

    @property
    def data(self) -> dict[str, Any]:
        return self._tables


def read_poetry(tables: dict[str, Any], path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return the dependencies of a Poetry project, with the selected extras and groups."""
    settings = tables["tool"]["poetry"]
    package = Factory.get_package("this-project", "0")
    try:
        Factory.configure_package(package, _ParsedPyproject(path, tables), path.resolve().parent)
    except Exception as error:  # it raises many kinds, and all mean that Poetry would refuse the file too
        raise malformed(path, error) from None
    dependencies = [dependency for dependency in package.requires if not dependency.is_optional()]
    extras = {str(name): members for name, members in package.extras.items()}
    for extra in map(canonical_name, selection.extras):
        if extra not in extras:
            raise unknown_option(path, "extra", extra, extras)
        dependencies += extras[extra]
    for group in selection.groups:
        if not package.has_dependency_group(group):
            raise unknown_option(path, "dependency group", group, package.dependency_group_names(True))
        dependencies += package.dependency_group(group).dependencies

    urls = {source["name"]: source.get("url") for source in settings.get("source", ())}
    project = tables.get("project", {})
    needs = ProjectNeeds(
        indexes=_primary_indexes(settings.get("source", []), package.all_requires, catalog),
        python=project.get("requires-python") or _python_bound(package.python_constraint),
        name=project.get("name") or str(settings.get("name", "")),
        version=project.get("version") or str(settings.get("version", "")),
        is_package=settings.get("package-mode", True),
    )
    for dependency in dependencies:
        needs.lines.append(dependency.to_pep_508(with_extras=False))
        url = urls.get(dependency.source_name)
        if url:
            needs.package_indexes[dependency.name] = url
    return needs


def _primary_indexes(
    sources: list[dict[str, Any]], dependencies: list[Dependency], catalog: Catalog
) -> list[str]:
    """Return the indexes that Poetry asks for any package. One that the project has for a framework gives way."""
    of_frameworks = {each.source_name for each in dependencies if framework_of_package(each.name, catalog)}
    urls = []
    for source in sources:
        is_primary = source.get("priority", "primary") in ("primary", "default") and not source.get(
            "secondary"
        )
        if is_primary and source.get("url") and source["name"] not in of_frameworks:
            urls.append(source["url"])
    return urls


def _python_bound(constraint: VersionConstraint) -> str:
    """Return Poetry's bound on Python as a specifier. A choice among ranges has none."""
    if constraint.is_any() or "||" in str(constraint):
        return ""
    return f"=={constraint}" if str(constraint)[0].isdigit() else str(constraint)

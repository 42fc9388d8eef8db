"""Reads a pyproject.toml: PEP 621's tables, dependency groups, uv's sources and Poetry's own tables."""

from pathlib import Path
from typing import Any

import dependency_groups
from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install.markers import marker_holds
from gpudoctor.install.projects.conda import pixi_needs
from gpudoctor.install.projects.needs import (
    ProjectNeeds,
    Selection,
    convert,
    malformed,
    read_toml_file,
    unknown_option,
    with_marker,
)
from gpudoctor.install.projects.sources import DependencySource, direct_requirement
from gpudoctor.model.record import Record

_UNNAMED = "this-project"


class _ProjectTable(Record, rename="kebab"):
    name: str = ""
    version: str = ""
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = {}
    dynamic: tuple[str, ...] = ()
    requires_python: str = ""


class _UvIndex(Record):
    url: str
    name: str = ""
    explicit: bool = False


class _UvWorkspace(Record):
    members: tuple[str, ...] = ()


class _UvTable(Record, rename="kebab"):
    sources: dict[str, DependencySource | list[DependencySource]] = {}
    index: tuple[_UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[str, ...] = ()
    dev_dependencies: tuple[str, ...] = ()
    workspace: _UvWorkspace = _UvWorkspace()
    package: bool | None = None

    def sources_of(self, package: str) -> list[DependencySource]:
        for name, sources in self.sources.items():
            if canonical_name(name) == package:
                return sources if isinstance(sources, list) else [sources]
        return []


class _ToolTables(Record):
    uv: _UvTable = _UvTable()
    poetry: dict[str, Any] = {}
    pixi: dict[str, Any] = {}


class _Pyproject(Record, rename="kebab"):
    project: _ProjectTable | None = None
    build_system: dict[str, Any] | None = None
    dependency_groups: dict[str, Any] = {}
    tool: _ToolTables = _ToolTables()


def read_pyproject(path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return the dependencies that a pyproject.toml states, with the selected extras and groups."""
    tables = read_toml_file(path)
    document = convert(tables, _Pyproject, path)
    poetry = document.tool.poetry
    if poetry.get("dependencies") or (selection.groups and "group" in poetry):
        from gpudoctor.install.projects.poetry import read_poetry  # its library is slow to import

        return read_poetry(tables, path, selection, catalog)
    project = document.project or _ProjectTable()
    is_built_by_a_script = document.project is None and _has_setup_script(path)
    is_dynamic = "dependencies" in project.dynamic or is_built_by_a_script
    if selection.extras and "optional-dependencies" in project.dynamic:
        is_dynamic = True
    texts = _group_lines(path, document, selection.groups)
    if not is_dynamic:
        own_extras = f"{project.name or _UNNAMED}[{','.join(selection.extras)}]"
        texts = [*project.dependencies, own_extras, *texts]
    needs = ProjectNeeds(
        constraints=list(document.tool.uv.constraint_dependencies),
        overrides=list(document.tool.uv.override_dependencies),
        python=project.requires_python,
        name=project.name,
        version=project.version,
        is_complete=not is_dynamic,
        is_package=_is_package(document, path),
    )
    for requirement in _without_self_references(path, project, texts, selection):
        _add_with_source(needs, requirement, path, document.tool.uv, selection)
    needs.indexes.extend(_general_indexes(document.tool.uv, catalog))
    if document.tool.pixi:
        from_pixi = pixi_needs(document.tool.pixi, path, replace(selection, groups=()), catalog, project.name)
        needs.lines.extend(from_pixi.lines)
        needs.not_on_pypi.extend(from_pixi.not_on_pypi)
        needs.package_indexes.update(from_pixi.package_indexes)
        needs = replace(needs, python=needs.python or from_pixi.python)
    return needs


def read_uv_settings(path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return what a uv project says besides its dependencies, for use with its lock file."""
    document = convert(read_toml_file(path), _Pyproject, path)
    uv = document.tool.uv
    needs = ProjectNeeds(
        indexes=_general_indexes(uv, catalog),
        overrides=list(uv.override_dependencies),
        python=document.project.requires_python if document.project else "",
    )
    for package in map(canonical_name, uv.sources):
        source = _source_in_force(uv.sources_of(package), selection, path)
        if source and source.index:
            needs.package_indexes[package] = _index_url(uv, source.index, path)
    return needs


def _has_setup_script(path: Path) -> bool:
    return path.with_name("setup.py").is_file() or path.with_name("setup.cfg").is_file()


def _is_package(document: _Pyproject, path: Path) -> bool:
    """Tell whether the project can be installed itself. As for uv, one with no build system is only run."""
    if document.tool.uv.package is not None:
        return document.tool.uv.package
    if document.tool.poetry.get("package-mode") is False:
        return False
    if document.build_system is not None or _has_setup_script(path):
        return True
    if document.project is None:
        return False
    module = canonical_name(document.project.name).replace("-", "_")
    return (path.parent / "src" / module).is_dir()


def _group_lines(path: Path, document: _Pyproject, groups: tuple[str, ...]) -> list[str]:
    table = dict(document.dependency_groups)
    if document.tool.uv.dev_dependencies:
        table["dev"] = [*table.get("dev", ()), *document.tool.uv.dev_dependencies]
    known = set(map(canonical_name, table))
    lines: list[str] = []
    for group in groups:
        if canonical_name(group) not in known:
            raise unknown_option(path, "dependency group", group, table)
        try:
            lines += dependency_groups.resolve(table, group)
        except (ValueError, LookupError, TypeError) as error:
            raise malformed(path, error) from None
    return lines


def _without_self_references(
    path: Path, project: _ProjectTable, texts: list[str], selection: Selection
) -> list[Requirement]:
    """Parse requirements, and put the extras' own in place of each `thisproject[extra]`."""
    extras = {canonical_name(name): lines for name, lines in project.optional_dependencies.items()}
    own_name = canonical_name(project.name or _UNNAMED)
    pending = [(text, "") for text in reversed(texts)]
    expanded = set()
    requirements = []
    while pending:
        text, marker = pending.pop()
        requirement = _parse(text, marker, path)
        if canonical_name(requirement.name) != own_name:
            requirements.append(requirement)
            continue
        for extra in sorted(map(canonical_name, requirement.extras)):
            if extra not in extras:
                raise unknown_option(path, "extra", extra, extras)
            if extra not in expanded and marker_holds(requirement.marker, selection.markers):
                expanded.add(extra)
                pending += [(line, str(requirement.marker or "")) for line in reversed(extras[extra])]
    return requirements


def _parse(text: str, inherited_marker: str, path: Path) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise malformed(path, f"{text!r}: {str(error).splitlines()[0]}") from None
    if not inherited_marker:
        return requirement
    own_marker = requirement.marker
    requirement.marker = None
    return Requirement(with_marker(str(requirement), own_marker, inherited_marker))


def _add_with_source(
    needs: ProjectNeeds, requirement: Requirement, path: Path, uv: _UvTable, selection: Selection
) -> None:
    name = canonical_name(requirement.name)
    source = _source_in_force(uv.sources_of(name), selection, path)
    if source is None:
        needs.lines.append(str(requirement))
        return
    if source.workspace:
        source = DependencySource(path=str(_workspace_member(name, path)), editable=True)
    if source.index:
        needs.package_indexes[name] = _index_url(uv, source.index, path)
    extras = tuple(sorted(requirement.extras))
    direct = direct_requirement(name, extras, source, path.parent, requirement.marker)
    needs.lines.append(direct or str(requirement))


def _source_in_force(
    sources: list[DependencySource], selection: Selection, path: Path
) -> DependencySource | None:
    """Return the source whose marker, extra and group hold."""
    for source in sources:
        try:
            is_for_this_machine = not source.marker or Marker(source.marker).evaluate(selection.markers)
        except InvalidMarker as error:
            raise malformed(path, error) from None
        is_selected = _is_selected(source.extra, selection.extras) and _is_selected(
            source.group, selection.groups
        )
        if is_for_this_machine and is_selected:
            return source
    return None


def _is_selected(name: str | None, selected: tuple[str, ...]) -> bool:
    return name is None or canonical_name(name) in map(canonical_name, selected)


def _index_url(uv: _UvTable, name: str, path: Path) -> str:
    for index in uv.index:
        if index.name == name:
            return index.url
    raise malformed(path, f"a source names the index {name!r}, which [[tool.uv.index]] does not have")


def _general_indexes(uv: _UvTable, catalog: Catalog) -> list[str]:
    """Return the indexes that any package may come from. One that the project has for a framework gives way."""
    of_frameworks: set[str | None] = set()
    for package in map(canonical_name, uv.sources):
        if framework_of_package(package, catalog):
            of_frameworks.update(source.index for source in uv.sources_of(package))
    urls = [index.url for index in uv.index if not index.explicit and index.name not in of_frameworks]
    urls += uv.extra_index_url
    if uv.index_url:
        urls.append(uv.index_url)
    return urls


def _workspace_member(name: str, path: Path) -> Path:
    """Return the directory of a package in the uv workspace that this project belongs to."""
    for root in path.resolve().parents:
        if not (root / "pyproject.toml").is_file():
            continue
        members = [root]
        for pattern in _read_shape(root).tool.uv.workspace.members:
            members += root.glob(pattern)
        for member in members:
            project = _read_shape(member).project if (member / "pyproject.toml").is_file() else None
            if project and canonical_name(project.name) == name:
                return member
    raise malformed(path, f"it takes {name} from the workspace, which has no such member")


def _read_shape(directory: Path) -> _Pyproject:
    path = directory / "pyproject.toml"
    return convert(read_toml_file(path), _Pyproject, path)

"""Reads conda's environment.yml and pixi's manifest, and translates their packages into PyPI's."""

import functools
import re
import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install import requirements_file
from gpudoctor.install.projects.needs import (
    ProjectNeeds,
    Selection,
    convert,
    malformed,
    read_text_file,
    read_toml_file,
    unknown_option,
)
from gpudoctor.install.projects.sources import DependencySource, direct_requirement
from gpudoctor.model.record import Record

_MATCH_SPEC = re.compile(r"(?:\S+::)?(?P<name>[\w.-]+)\s*(?P<rest>.*)")
_VERSION_AND_BUILD = re.compile(r"(?P<version>[=<>!~]*[^=\s]+(?:,[=<>!~]*[^=\s,]+)*)(?:[= ](?P<build>\S+))?")
_OPTION_WITH_PATH = re.compile(r"(?P<name>-[erc]|--editable|--requirement|--constraint)[ =]+(?P<value>.+)")
_PIXI_PLATFORMS = {"linux": "linux", "win32": "win", "darwin": "osx"}


class _CondaNames(Record):
    settled_elsewhere: tuple[str, ...]
    pypi_name: dict[str, str]


class _PipSection(Record):
    pip: tuple[str, ...] | None = None


class _EnvironmentFile(Record):
    dependencies: tuple[str | _PipSection, ...]


class _CondaDependency(Record):
    version: str = ""


class _PixiEnvironment(Record):
    features: tuple[str, ...] = ()


class _PixiDependencies(Record, rename="kebab"):
    dependencies: dict[str, str | _CondaDependency] = {}
    pypi_dependencies: dict[str, str | DependencySource] = {}
    target: dict[str, "_PixiDependencies"] = {}
    feature: dict[str, "_PixiDependencies"] = {}
    environments: dict[str, tuple[str, ...] | _PixiEnvironment] = {}

    @property
    def default_features(self) -> tuple[str, ...]:
        default = self.environments.get("default", ())
        return default.features if isinstance(default, _PixiEnvironment) else default


def read_environment_file(path: Path, catalog: Catalog) -> ProjectNeeds:
    """Return the Python packages of an environment.yml, and the lines of its `pip` section."""
    import yaml

    try:
        document = yaml.safe_load(read_text_file(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise malformed(path, error) from None
    if document is None:
        raise malformed(path, "it is empty")
    needs = ProjectNeeds()
    for entry in convert(document, _EnvironmentFile, path).dependencies:
        if isinstance(entry, _PipSection):
            needs.lines.extend(_with_absolute_path(line, path.parent) for line in entry.pip or ())
            continue
        spec = _MATCH_SPEC.fullmatch(entry.strip())
        if spec is None:
            raise malformed(path, f"{entry!r} is not a conda package")
        _add_conda_package(needs, spec["name"], spec["rest"], catalog)
        if spec["name"] == "python":
            needs = replace(needs, python=_parse_bound(spec["rest"])[0])
    return needs


def _with_absolute_path(line: str, directory: Path) -> str:
    """conda runs pip in the file's own directory, so a relative path starts from there."""
    option = _OPTION_WITH_PATH.fullmatch(line.strip())
    if option is None:
        is_path = not line.startswith("-") and requirements_file.is_location(line)
        if not is_path:
            return line
        location, semicolon, marker = line.partition("; ")
        return requirements_file.absolute_url(location.strip(), directory) + semicolon + marker
    value = option["value"].strip("\"'")
    if option["name"] in ("-e", "--editable"):
        return f"-e {shlex.quote(requirements_file.absolute_url(value, directory))}"
    if "://" in value:
        return line
    return f"{option['name']} {shlex.quote(value.removeprefix('file:'))}"  # found beside the file


def read_pixi_manifest(path: Path, selection: Selection, catalog: Catalog) -> ProjectNeeds:
    """Return the Python packages of a pixi.toml. Each selected group names one of its features."""
    return pixi_needs(read_toml_file(path), path, selection, catalog)


def pixi_needs(
    tables: dict[str, Any], path: Path, selection: Selection, catalog: Catalog, own_name: str = ""
) -> ProjectNeeds:
    """Return what pixi's tables ask for on the machine's system, without the project named `own_name`."""
    manifest = convert(tables, _PixiDependencies, path)
    features = [manifest]
    for name in selection.groups or manifest.default_features:
        if name not in manifest.feature:
            raise unknown_option(path, "feature", name, manifest.feature)
        features.append(manifest.feature[name])
    needs = ProjectNeeds()
    for feature in features:
        for table in _tables_for_system(feature, selection):
            for name, version in table.dependencies.items():
                bound = getattr(version, "version", str(version))
                _add_conda_package(needs, name, bound, catalog)
                if name == "python":
                    needs = replace(needs, python=_parse_bound(bound)[0])
            for name, source in table.pypi_dependencies.items():
                if canonical_name(name) != canonical_name(own_name):
                    _add_pypi_package(needs, name, source, path.parent)
    return needs


def _tables_for_system(feature: _PixiDependencies, selection: Selection) -> list[_PixiDependencies]:
    system = _PIXI_PLATFORMS.get(selection.markers.get("sys_platform", ""), "linux")
    is_arm = selection.markers.get("platform_machine", "").lower() in ("aarch64", "arm64")
    names = {system, f"{system}-aarch64", f"{system}-arm64"} if is_arm else {system, f"{system}-64"}
    if system != "win":
        names.add("unix")
    return [feature, *(table for name, table in feature.target.items() if name in names)]


def _add_pypi_package(
    needs: ProjectNeeds, name: str, source: str | DependencySource, directory: Path
) -> None:
    if isinstance(source, str):
        source = DependencySource(version=source)
    if source.index:
        needs.package_indexes[canonical_name(name)] = source.index
    label = f"{name}[{','.join(source.extras)}]" if source.extras else name
    from_an_index = label + _as_specifier(source.version, bare_is_exact=True)
    needs.lines.append(direct_requirement(name, source.extras, source, directory) or from_an_index)


def _add_conda_package(needs: ProjectNeeds, name: str, version_and_build: str, catalog: Catalog) -> None:
    name = canonical_name(name) if not name.startswith("_") else name
    specifier, build = _parse_bound(version_and_build)
    names = _conda_names()
    if name in names.pypi_name:
        pypi_name = names.pypi_name[name]
    elif matches_any(name, names.settled_elsewhere):
        return
    elif _is_known_on_pypi(name, catalog) or "py" in build:
        pypi_name = name
    else:
        if not build:  # with one, it is a library that conda added by itself
            needs.not_on_pypi.append(name)
        return
    needs.lines.append(pypi_name + specifier)


def _parse_bound(version_and_build: str) -> tuple[str, str]:
    """Return what follows a conda package's name as pip's specifier, and conda's build string."""
    without_options = version_and_build.partition("[")[0]
    compact = re.sub(r"\s*([,|])\s*|(?<=[=<>~])\s+", r"\1", without_options.strip())
    parts = _VERSION_AND_BUILD.match(compact)
    if parts is None:
        return "", ""
    return _as_specifier(parts["version"], bare_is_exact=False), parts["build"] or ""


def _as_specifier(version: str, bare_is_exact: bool) -> str:
    """Return conda's bound as pip writes it. `=1.2` means any 1.2, and pip has no `|`."""
    if "|" in version:
        return ""
    clauses = []
    for clause in version.replace(" ", "").split(","):
        number = clause.lstrip("=<>!~")
        operator = clause.removesuffix(number)
        release = number.rstrip("*").rstrip(".")
        if not release:
            continue
        is_series = number.endswith("*") or (operator in ("", "=") and not bare_is_exact)
        if operator in ("", "=", "==", "!=") and is_series and re.fullmatch(r"[\d.]+", release):
            release += ".*"
        clauses.append(("==" if operator in ("", "=") else operator) + release)
    return ",".join(clauses)


def _is_known_on_pypi(name: str, catalog: Catalog) -> bool:
    return name in _packages_behind_imports(catalog) or framework_of_package(name, catalog) is not None


@functools.cache
def _packages_behind_imports(catalog: Catalog) -> frozenset[str]:
    names = set(catalog.imports.same_name)
    for packages in catalog.imports.other_name.values():
        names.update(packages)
    return frozenset(map(canonical_name, names))


@functools.cache
def _conda_names() -> _CondaNames:
    return msgspec.toml.decode(Path(__file__).with_name("conda.toml").read_bytes(), type=_CondaNames)

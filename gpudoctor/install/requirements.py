"""Reads an application's requirements, and separates the frameworks' lines from the application's own."""

import copy
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, framework_of_package, frameworks_by_name
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.index.settings import local_path
from gpudoctor.install import projects, requirements_file
from gpudoctor.install.markers import marker_holds, marker_values
from gpudoctor.install.projects.needs import ProjectNeeds, Selection, malformed, read_text_file
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import System
from gpudoctor.model.record import Record
from gpudoctor.model.request import WITHOUT_DEPENDENCIES, Constraint, Project
from gpudoctor.text import hide_secrets

_WHEEL_NAME = re.compile(r"([\w.]+)-[^-]+-.+\.whl")
_LONGEST_QUOTE = 200
_MOST_LINES = 10_000
_MOST_FILES = 200
_PATCH_RELEASES = 30
PROJECT_INDEX = "--index"
"""The key in `Requirements.options` for a project's own indexes. As in uv, the first that has a package supplies it."""
PYTHON_SERIES = tuple(f"3.{minor}" for minor in range(8, 31))


class Requirements(Record):
    """What an application needs, sorted by who installs it."""

    lines: list[str] = []
    """The application's own requirements, with absolute paths, as uv reads them."""
    constraints: list[str] = []
    frameworks: list[str] = []
    """The frameworks that it names."""
    incidental: dict[str, list[str]] = {}
    """By framework, the lines that name it only as programs of other frameworks do."""
    front_ends: list[str] = []
    companions: list[str] = []
    limits: list[Constraint] = []
    """Its bounds on the frameworks and their companions."""
    options: dict[str, list[str]] = {}
    """The values of `--index-url` and its like; a flag has an empty one."""
    left_out: list[str] = []
    """Lines that belong to another machine's build."""
    package_indexes: dict[str, str] = {}
    """The one index that the application takes each of these packages from."""
    origins: dict[str, str] = {}
    """The file and line that asks for each of the application's packages."""
    not_on_pypi: list[str] = []
    """conda's packages for which no package on PyPI is known."""
    overrides: list[str] = []
    """Requirements that replace what any package asks of these packages."""
    other_pythons: dict[str, str] = {}
    """By project file, the versions of Python that it asks for, if the target's is not among them."""
    unsupported_pythons: list[str] = []
    """The series of Python that the project files rule out, unless they rule out the target's too."""
    projects: list[Project] = []


class RequirementsReader:
    """Collects requirements in `requirements`, from files, projects and single lines."""

    def __init__(
        self,
        python_version: str,
        catalog: Catalog,
        start: Requirements | None = None,
        on_read: Callable[[Path], None] = lambda path: None,
        system: System | None = None,
    ) -> None:
        """Begin with a copy of `start`. `on_read` is called with each file. Markers are those of `system`."""
        self._markers = marker_values(python_version, system)
        self._catalog = catalog
        self._on_read = on_read
        self._projects_read: set[tuple[Path, tuple[str, ...]]] = set()
        self._files_read = 0
        self.requirements = copy.deepcopy(start or Requirements())

    def read_any(self, path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> None:
        """Add a requirements file, or the dependencies in a project file, without the project itself."""
        if path.is_dir():
            path = _project_file_in(path)
        if not projects.is_project_file(path):
            self.read(path)
            return
        needs = self._read_project_file(path, extras, groups)
        if not needs.is_complete:
            raise _unlisted_dependencies(path)
        self._add_project_needs(needs, path)

    def read_listed_dependencies(self, path: Path) -> None:
        """Add those dependencies that a project file lists, even if building the project would tell more."""
        self._add_project_needs(self._read_project_file(path, (), ()), path)

    def read(self, path: Path, is_constraint: bool = False, parents: tuple[Path, ...] = ()) -> None:
        """Add a requirements or constraints file. `parents` are the files that include it."""
        self._on_read(path)
        if path.resolve() in parents:
            raise UsageError(
                f"{path} includes itself.",
                "Remove the -r or -c line that makes the files include each other.",
            )
        self._files_read += 1
        if self._files_read > _MOST_FILES:
            raise UsageError(
                f"More than {_MOST_FILES} files are included, up to {path}.", "Merge some of them."
            )
        lines = list(requirements_file.logical_lines(read_text_file(path)))
        if len(lines) > _MOST_LINES:
            raise UsageError(
                f"{path} has more than {_MOST_LINES:,} requirements.",
                "Check that it is the file that you meant.",
            )
        for number, line in lines:
            self._add_line(line, path, f"line {number}", is_constraint, parents)

    def add(self, line: str, origin: str, is_constraint: bool = False) -> None:
        """Add one requirement, which `origin` states. Raises ValueError if it is malformed."""
        text, hashes = requirements_file.split_hashes(line)
        if requirements_file.is_location(text):
            self._add_location(text, hashes, origin, is_constraint)
        else:
            self._add_named(text, hashes, origin, is_constraint)

    def add_project(
        self,
        location: str,
        editable: bool,
        extras: Sequence[str] = (),
        groups: Sequence[str] = (),
        origin: str = "",
    ) -> None:
        """Add a project's directory or URL, which may end in `[extras]`.

        A project that lists its dependencies has them read here, and is itself installed without any. Its own
        choice of a torch build could otherwise not give way to the card's.
        """
        url, extras_in_brackets = requirements_file.split_extras(requirements_file.absolute_url(location))
        extras = (*extras_in_brackets, *extras)
        option = "-e " if editable else ""
        directory = local_path(url)
        pyproject = directory / "pyproject.toml" if directory else None
        if pyproject and pyproject.is_file():
            if (pyproject, extras) in self._projects_read:
                return
            self._projects_read.add((pyproject, extras))
            needs = self._read_project_file(pyproject, extras, groups)
            self._add_project_needs(needs, pyproject)
            if needs.is_complete:
                self._add_project_itself(needs, pyproject.parent, option + url)
                project = Project(url, origin, canonical_name(needs.name), needs.version)
                self.requirements.projects.append(project)
                return
        self.requirements.projects.append(Project(url, origin))
        self.requirements.lines.append(option + url + (f"[{','.join(extras)}]" if extras else ""))

    def _add_project_itself(self, needs: ProjectNeeds, directory: Path, line: str) -> None:
        listing = directory / "requirements.txt"
        if needs.is_package:
            self.requirements.lines.append(WITHOUT_DEPENDENCIES + line)
        elif not needs.lines and listing.is_file():  # its pyproject.toml only names it, or sets up tools
            self.read(listing)

    def _read_project_file(self, path: Path, extras: Sequence[str], groups: Sequence[str]) -> ProjectNeeds:
        self._on_read(path)
        selection = Selection(tuple(extras), tuple(groups), self._markers)
        return projects.read_project_file(path, selection, self._catalog)

    def _add_project_needs(self, needs: ProjectNeeds, path: Path) -> None:
        for line in needs.lines:
            for _, logical_line in requirements_file.logical_lines(line):
                self._add_line(logical_line, path, "", is_constraint=False, parents=())
        for line in needs.constraints:
            self._add_line(line, path, "", is_constraint=True, parents=())
        for url in needs.indexes:
            self._add_option(PROJECT_INDEX, url, path, ())
        for package, url in needs.package_indexes.items():
            if self._is_chosen_for_the_card(package, url):
                self.requirements.left_out.append(f"{package} from {hide_secrets(url)}")
            elif package in self.requirements.origins:
                self.requirements.package_indexes[package] = url
        self.requirements.not_on_pypi.extend(needs.not_on_pypi)
        for line in needs.overrides:
            self._add_override(line, path)
        if _allows_series(needs.python, self._markers["python_version"]):
            ruled_out = [each for each in PYTHON_SERIES if not _allows_series(needs.python, each)]
            self.requirements.unsupported_pythons.extend(ruled_out)
        else:
            self.requirements.other_pythons[path.name] = needs.python

    def _add_override(self, line: str, path: Path) -> None:
        """Keep a project's override, unless it would replace part of the build that is chosen for the card."""
        try:
            name = canonical_name(Requirement(line).name)
        except InvalidRequirement as error:
            raise malformed(path, describe_malformed(line, error)) from None
        if framework_of_package(name, self._catalog) or self._belongs_to_a_build(name):
            self.requirements.left_out.append(f"the override of {name}")
        else:
            self.requirements.overrides.append(line)

    def _is_chosen_for_the_card(self, package: str, index: str) -> bool:
        is_part_of_a_build = framework_of_package(package, self._catalog) or self._belongs_to_a_build(package)
        return bool(is_part_of_a_build) or urlsplit(index).hostname in _vendor_hosts(self._catalog)

    def _add_line(
        self, line: str, path: Path, position: str, is_constraint: bool, parents: tuple[Path, ...]
    ) -> None:
        origin = ", ".join(filter(None, (path.name, position)))
        try:
            if line.startswith("-"):
                for option, value in self._options_in(line):
                    self._add_option(option, value, path, parents, origin)
            else:
                self.add(line, origin, is_constraint)
        except ValueError as error:
            place = ", ".join(filter(None, (str(path), position)))
            raise UsageError(
                f"{place}: cannot read {describe_malformed(line, error)}", "Correct that line."
            ) from None

    def _options_in(self, line: str) -> Iterable[tuple[str, str]]:
        """Return a line's options, if it applies. uv writes a marker after an editable project."""
        options, semicolon, marker = line.partition(" ; ")
        if not (semicolon and line.startswith("-e ")):
            return requirements_file.parse_options(line)
        if marker_holds(Marker(marker), self._markers):
            return requirements_file.parse_options(options)
        return ()

    def _add_location(self, text: str, hashes: str, origin: str, is_constraint: bool) -> None:
        location, semicolon, marker = text.partition("; ")
        location = location.strip()
        if semicolon and not marker_holds(Marker(marker), self._markers):
            return
        url = requirements_file.absolute_url(location)
        wheel = _WHEEL_NAME.fullmatch(requirements_file.file_name(location))
        if wheel:
            self._add_named(f"{wheel[1]} @ {url}", hashes, origin, is_constraint)
        elif _is_local_directory(url) and not is_constraint:
            self.add_project(url, editable=False, origin=origin)
        else:
            self._keep(url + hashes, is_constraint)

    def _add_named(self, text: str, hashes: str, origin: str, is_constraint: bool) -> None:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise ValueError(str(error)) from None
        if not marker_holds(requirement.marker, self._markers):
            return
        name = canonical_name(requirement.name)
        framework = framework_of_package(name, self._catalog)
        if framework:
            self._add_framework_limit(requirement, framework, origin.partition(", line")[0])
            if not is_constraint:
                self._add_framework(name, text + hashes, framework)
        elif self._belongs_to_a_build(name):
            self.requirements.left_out.append(name)
            if not is_constraint:
                self.requirements.frameworks.extend(self._frameworks_with_plugin(name))
        elif is_constraint:
            self.requirements.constraints.append(text + hashes)
        else:
            self.requirements.lines.append(text + hashes)
            self.requirements.origins.setdefault(name, origin)
            if name in self._catalog.front_ends:
                self.requirements.front_ends.append(name)

    def _keep(self, line: str, is_constraint: bool) -> None:
        if is_constraint:
            self.requirements.constraints.append(line)
        else:
            self.requirements.lines.append(line)

    def _add_framework(self, package: str, line: str, framework: FrameworkInfo) -> None:
        if package in framework.framework.incidental:
            self.requirements.incidental.setdefault(framework.name, []).append(line)
        else:
            self.requirements.frameworks.append(framework.name)
        if package in framework.companions:
            self.requirements.companions.append(package)

    def _add_framework_limit(self, requirement: Requirement, framework: FrameworkInfo, origin: str) -> None:
        """Keep the version that is wanted of a framework's package, but not the place that it comes from."""
        name = canonical_name(requirement.name)
        specifier = str(requirement.specifier)
        file_name = requirements_file.file_name(requirement.url or "")
        if file_name.endswith(".whl"):
            specifier = f"=={parse_wheel_filename(file_name)[1]}"
        elif requirement.url:
            self.requirements.left_out.append(f"{name} @ {hide_secrets(requirement.url)}")
        if specifier:
            limit = Constraint(framework.key_of(name) or name, specifier, origin, soft=True)
            self.requirements.limits.append(limit)

    def _belongs_to_a_build(self, name: str) -> bool:
        database = self._catalog.db
        is_runtime = matches_any(name, (*database.runtime_packages, *database.vendor_only))
        return is_runtime or bool(self._frameworks_with_plugin(name))

    def _frameworks_with_plugin(self, name: str) -> list[str]:
        frameworks = frameworks_by_name(self._catalog).values()
        return [framework.name for framework in frameworks if framework.is_plugin(name)]

    def _add_option(
        self, option: str, value: str, path: Path, parents: tuple[Path, ...], origin: str = ""
    ) -> None:
        if option in ("--requirement", "--constraint"):
            if "://" in value:
                raise ValueError("download the file that it names, and include that")
            self.read(path.parent / value, option == "--constraint", (*parents, path.resolve()))
        elif option == "--editable":
            self.add_project(value, editable=True, origin=origin)
        elif urlsplit(value).hostname in _vendor_hosts(self._catalog):
            self.requirements.left_out.append(f"{option} {hide_secrets(value)}")
        else:
            if option == "--find-links" and (path.parent / value).exists():
                value = str(path.parent / value)
            self.requirements.options.setdefault(option, []).append(value)


def read_requirements(paths: Iterable[str | Path], python_version: str, catalog: Catalog) -> Requirements:
    """Read requirements files as pip would on a version of Python, and project files too."""
    reader = RequirementsReader(python_version, catalog)
    for path in paths:
        reader.read_any(Path(path))
    return reader.requirements


def _allows_series(specifier: str, python_series: str) -> bool:
    """Tell whether a bound allows some release of a series such as 3.11. One that cannot be read does."""
    try:
        bound = SpecifierSet(specifier)
    except InvalidSpecifier:
        return True
    return any(bound.contains(f"{python_series}.{patch}") for patch in range(_PATCH_RELEASES))


def _unlisted_dependencies(path: Path) -> UsageError:
    return UsageError(
        f"{path} does not list the project's dependencies; they are known only after building the project.",
        f"Name its folder instead: gpudoctor install {shlex.quote(os.path.join(path.parent, ''))}",
    )


def _project_file_in(directory: Path) -> Path:
    for name in ("requirements.txt", *projects.PROJECT_FILES):
        if (directory / name).is_file():
            return directory / name
    if (directory / "setup.py").is_file():
        raise _unlisted_dependencies(directory / "setup.py")
    raise UsageError(
        f"{directory} has no pyproject.toml, setup.py, requirements.txt or environment.yml.",
        "Name the project's own folder, or its list of packages with -r FILE.",
    )


def _is_local_directory(url: str) -> bool:
    path = local_path(requirements_file.split_extras(url)[0])
    return path is not None and path.is_dir()


def describe_malformed(line: str, error: ValueError) -> str:
    """Quote a line that `RequirementsReader.add` refused, without its logins, and say why."""
    cause = str(error).partition("\n")[0]
    return f"{hide_secrets(line)[:_LONGEST_QUOTE]!r}: {cause}"


def _vendor_hosts(catalog: Catalog) -> set[str | None]:
    hosts: set[str | None] = set(catalog.db.other_vendor_hosts)
    for line in catalog.db.line:
        for url in (line.index, *line.other_indexes):
            hosts.add(urlsplit(url).hostname)
    return hosts - {"pypi.org"}

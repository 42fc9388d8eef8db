"""Drives uv, which does all resolving and unpacking. It never runs in the user's environment or project."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from uv import find_uv_bin

from gpudoctor.environment.workspace import DIRECTORY_NAME, file_in_use_error
from gpudoctor.index.client import Source
from gpudoctor.index.settings import local_path
from gpudoctor.index.sources import Sources
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.model.request import WITHOUT_DEPENDENCIES
from gpudoctor.resolve.uv_errors import UvError, mentions_the_cache, storage_problem
from gpudoctor.resolve.uv_settings import (
    find_links_variable,
    index_table,
    login_variables,
    uv_configuration,
    uv_environment,
)
from gpudoctor.system import process
from gpudoctor.system.host import wheel_cpu
from gpudoctor.text import decode, strip_escapes

PROJECT_NAME = "the-install"
"""What uv's messages call the request itself."""

_ONLY_AS_WHEELS = ("numpy", "rocm")
"""PyPI's `rocm` is not AMD's, and building it would run a stranger's code."""
_WITH_PKG_RESOURCES = "setuptools<82"
_COMPILE_FLAGS = (
    "--output-file=compiled.txt",
    "--build-constraints=build.txt",
    "--annotation-style=line",
    "--no-strip-extras",
    "--no-header",
    "--only-binary=rocm",
    "--quiet",
)
_SIZE = r"([\d.]+) ?([KMG]i)?B"
_PROGRESS_BAR = re.compile(rf"([\w.-]+) +-+ +{_SIZE}/{_SIZE}")
_UNITS = {"": 1, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}
_FILE_IN_USE = re.compile(
    r"failed to (?:remove|rename) [^\n]*`([^`]+)`.*\(os error (?:5|32)\)", re.DOTALL | re.IGNORECASE
)
"""Windows' "access is denied" and "being used by another process"."""
_URL_WITH_LOGIN = re.compile(r"(?<=://)[^/\s]+@\S+")
_KEPT_CHARACTERS = 8_000_000
"""A failed build's log follows uv's own words, and can be this long."""


class UvRequest(Record):
    """One `uv pip install`."""

    requirements: tuple[str, ...]
    pinned_sources: dict[str, Source] = {}
    """The one source that each of these packages may come from."""
    constraints: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    """The build's packages that exist only as source. No other is built, so no compiler is needed."""
    excluded: tuple[str, ...] = ()
    application: tuple[str, ...] = ()
    """Lines of a requirements file. As with pip, these may be built from source."""
    application_sources: dict[str, Source] = {}
    """The one source that the application takes each of these packages from."""
    build_settings: tuple[str, ...] = ()
    """Each as `PACKAGE:KEY=VALUE`. Unlike CMAKE_ARGS, uv keeps the wheels of different settings apart in its cache."""


class CompileOptions(Record):
    """How `Uv.compile` departs from an install."""

    links: Path
    """One more directory of wheels."""
    preferred: dict[str, str]
    """The versions to keep if they can be kept."""
    declared: dict[str, tuple[str, ...]]
    """Requirements that count in place of those in a package's own metadata."""
    build_constraints: tuple[str, ...]
    lowest: bool = False
    from_cache: bool = False


class ForeignPlatform(Record):
    """A Python and a platform to resolve for, in place of those that uv runs on."""

    python_version: str
    triple: str
    """As uv names it."""
    macos: str | None = None


class Uv:
    """uv, with one install's sources. It runs in `scratch`, where its input files are written."""

    def __init__(self, sources: Sources, scratch: Path, platform: ForeignPlatform | None = None) -> None:
        self.sources = sources
        self.scratch = scratch
        self._platform = platform

    def venv(self, python: str, directory: Path, *options: str) -> None:
        """Create a virtual environment."""
        try:
            self._run(["venv", "--no-project", "--python", python, *options, directory])
        except UvError as error:
            raise GpuDoctorError(
                f"Cannot make an environment in {directory}: {error}", "Check its permissions and free space."
            ) from None

    def download_python(self, version: str) -> Path:
        """Download a Python into uv's own collection, and return its interpreter. Nothing is put on the PATH."""
        wanted = version
        if sys.platform == "darwin":
            # Under Rosetta, uv would fetch a Python for the processor that it takes itself to run on.
            wanted = f"cpython-{version}-macos-{wheel_cpu()}-none"
        try:
            self._run(
                ["python", "install", "--no-bin", "--no-registry", wanted], {"UV_PYTHON_DOWNLOADS": "manual"}
            )
            output = self._run(["python", "find", "--managed-python", "--system", "--no-project", wanted])
        except UvError as error:
            raise GpuDoctorError(
                f"Cannot download Python {version}: {error}",
                f"Install Python {version} another way, or set UV_PYTHON_INSTALL_MIRROR, and run this again.",
            ) from None
        return _path_on_last_line(output)

    def cache_directory(self) -> Path:
        return _path_on_last_line(self._run(["cache", "dir"]))

    def would_install(self, python: Path, request: UvRequest, from_cache: bool = False) -> dict[str, str]:
        """Return the version of each package that the request would add or replace."""
        options = ["--dry-run", "--output-format", "json"]
        if from_cache:
            options.append("--offline")
        versions = _versions_added(self._install(python, request, options))
        if _projects(request):
            versions |= _versions_added(self._install_projects(python, request, options))
        return versions

    def compile(self, python: Path, request: UvRequest, options: CompileOptions) -> str:
        """Return every package that a request needs, each on one line with the packages that need it."""
        arguments, variables = self._write_request(request)
        compiled = self.scratch / "compiled.txt"  # uv keeps the versions that it finds in its output file
        preferred = [f"{name}=={version}" for name, version in options.preferred.items()]
        compiled.write_text("\n".join(preferred), encoding="utf-8")
        (self.scratch / "build.txt").write_text("\n".join(options.build_constraints), encoding="utf-8")
        links = [*(source.url for source in self.sources.links), options.links.as_uri()]
        variables["UV_FIND_LINKS"] = find_links_variable(links)
        declared = [{"name": name, "requires-dist": lines} for name, lines in options.declared.items()]
        flags = [*_COMPILE_FLAGS, f"--resolution={'lowest' if options.lowest else 'highest'}"]
        if options.from_cache:
            flags.append("--offline")
        self._run_building(
            ["pip", "compile", "--python", python, "pyproject.toml", *arguments, *flags],
            variables,
            settings={"dependency-metadata": declared},
        )
        return decode(compiled.read_bytes())

    def install(
        self,
        python: Path,
        request: UvRequest,
        on_download: Callable[[str, int, int], None],
        prefix: Path | None = None,
    ) -> None:
        """Install into a clone. `on_download` gets a package, its bytes so far, and its size.

        The clone is `python`'s own environment, or else `prefix`. Console scripts name `python` either way.
        """

        def read_progress(line: str) -> None:
            for package, done, done_unit, total, total_unit in _PROGRESS_BAR.findall(strip_escapes(line)):
                on_download(package, _to_bytes(done, done_unit), _to_bytes(total, total_unit))

        options = [f"--prefix={prefix}"] if prefix else []
        with _naming_files_in_use(prefix or python):
            self._install(python, request, options, read_progress)
            if _projects(request):
                self._install_projects(python, request, options)

    def build_in_place(self, python: Path, requirement: str, variables: Mapping[str, str]) -> None:
        """Build one package against what a clone holds, and install it there."""
        all_variables = dict(variables)
        text = _move_logins_to_variables(requirement, all_variables)
        (self.scratch / "compile.txt").write_text(text, encoding="utf-8")
        # uv's cache does not know which torch a wheel was built against, and would offer it to any other.
        options = ["--no-build-isolation", "--no-deps", "--no-cache", "--reinstall"]
        self._run(
            ["pip", "install", "--python", python, *options, "--requirements", "compile.txt"], all_variables
        )

    def uninstall(self, python: Path, packages: Iterable[str]) -> None:
        """Remove packages from a clone's interpreter."""
        with _naming_files_in_use(python):
            self._run(["pip", "uninstall", "--python", python, *packages])

    def _install(
        self,
        python: Path,
        request: UvRequest,
        options: list[str],
        on_line: Callable[[str], None] | None = None,
    ) -> str:
        arguments, variables = self._write_request(request, "--requirements")
        command: list[str | Path] = ["pip", "install", "--python", python, "--requirements", "pyproject.toml"]
        command += _directories_to_rebuild(request.application)
        return self._run_building(
            [*command, *arguments, *_build_options(request), *options], variables, on_line
        )

    def _write_request(
        self, request: UvRequest, *before_requirements: str
    ) -> tuple[list[str], dict[str, str]]:
        """Write a request's files. Return the arguments that name its lists, and the variables with its logins."""
        variables = self._write_project(request)
        arguments = []
        user_constraints = [f"-c {url}" for url in self.sources.settings.constraints]
        lists: dict[str, Sequence[str]] = {
            "constraints": [*request.constraints, *user_constraints],
            "requirements": [
                line for line in request.application if not line.startswith(WITHOUT_DEPENDENCIES)
            ],
            "excludes": request.excluded,
        }
        for option, lines in lists.items():
            if lines:
                text = _move_logins_to_variables("\n".join(lines), variables)
                (self.scratch / f"{option}.txt").write_text(text, encoding="utf-8")
                flags = before_requirements if option == "requirements" else (f"--{option}",)
                arguments += [*flags, f"{option}.txt"]
        return arguments, variables

    def _install_projects(self, python: Path, request: UvRequest, options: list[str]) -> str:
        """Install the projects whose dependencies the request lists itself."""
        (self.scratch / "projects.txt").write_text("\n".join(_projects(request)), encoding="utf-8")
        arguments = ["--no-deps", "--no-sources", "--requirements", "projects.txt", *options]
        arguments += _directories_to_rebuild(_projects(request))
        return self._run_building(["pip", "install", "--python", python, *arguments])

    def _write_project(self, request: UvRequest) -> dict[str, str]:
        """Write the request as a pyproject.toml, and return the variables that hold its indexes' logins.

        Only an explicit index keeps a vendor's packages off PyPI without shadowing the rest of PyPI.
        """
        index_names: dict[Source, str] = {}
        package_sources = {}
        for package, source in (request.application_sources | request.pinned_sources).items():
            name = index_names.setdefault(source, f"routed-{len(index_names)}")
            package_sources[package] = {"index": name}
        indexes = []
        logins: dict[str, str] = {}
        for source, name in index_names.items():
            indexes.append(index_table(source, name) | {"explicit": True})
            logins |= login_variables(source, name)
        project = {
            "project": {
                "name": PROJECT_NAME,
                "version": "0",
                "dependencies": [*request.requirements, *request.application_sources],
            },
            "tool": {"uv": {"index": indexes, "sources": package_sources}},
        }
        (self.scratch / "pyproject.toml").write_bytes(msgspec.toml.encode(project))
        return logins

    def _run_building(
        self,
        arguments: list[str | Path],
        variables: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> str:
        """Run a command that may build packages. If a setup.py needs an older setuptools, run it again with that."""
        try:
            return self._run(arguments, variables, on_line, settings)
        except UvError as error:
            if not error.needs_pkg_resources:
                raise
        (self.scratch / "old-build.txt").write_text(_WITH_PKG_RESOURCES, encoding="utf-8")
        return self._run([*arguments, "--build-constraints=old-build.txt"], variables, on_line, settings)

    def _run(
        self,
        arguments: list[str | Path],
        variables: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> str:
        configuration = self._configuration() | dict(settings or {})
        (self.scratch / "settings.toml").write_bytes(msgspec.toml.encode(configuration))
        environment = uv_environment(self.sources)
        if self._platform and self._platform.macos:
            environment["MACOSX_DEPLOYMENT_TARGET"] = self._platform.macos
        environment.update(variables or {})
        result = process.run(
            [find_uv_bin(), *arguments, "--config-file", "settings.toml", "--color", "never"],
            timeout=None,  # uv gives up on a stalled connection by itself
            env=environment,
            cwd=self.scratch,
            on_line=on_line,
            terminal=on_line is not None,
            kept_characters=_KEPT_CHARACTERS,
        )
        if result.code != 0:
            if arguments[0] != "cache":
                self._raise_if_cache_failed(result.output)
            raise UvError(result.output or f"uv ended with {result.ending}")
        return result.output

    def _raise_if_cache_failed(self, output: str) -> None:
        """Stop the install if uv could not write to its cache: no other build or index would do better."""
        problem = storage_problem(output)
        if problem is None:
            return
        cache = self.cache_directory()
        if str(cache) in output or mentions_the_cache(output):
            raise GpuDoctorError(
                f"The download cache {cache} {problem}. No package was changed.",
                "Set UV_CACHE_DIR to a writable folder with free space. `uv cache clean` frees space.",
            )

    def _configuration(self) -> dict[str, Any]:
        empty_directory = self.scratch / "no-index"
        empty_directory.mkdir(exist_ok=True)
        configuration = uv_configuration(self.sources, empty_directory)
        if self._platform:
            configuration["pip"] = {
                "python-version": self._platform.python_version,
                "python-platform": self._platform.triple,
            }
        return configuration


def _projects(request: UvRequest) -> list[str]:
    projects = [line for line in request.application if line.startswith(WITHOUT_DEPENDENCIES)]
    return [line.removeprefix(WITHOUT_DEPENDENCIES) for line in projects]


def _directories_to_rebuild(lines: Iterable[str]) -> list[str]:
    """Return the local directories among some requirements.

    uv rebuilds one only if it is named on the command line. Otherwise it misses edits of the source files.
    """
    urls = []
    for line in lines:
        path = local_path(line.partition("[")[0])
        if path and path.is_dir():
            urls.append(line)
    return urls


def _versions_added(dry_run_output: str) -> dict[str, str]:
    report = dry_run_output[dry_run_output.index("{\n") : dry_run_output.rindex("}") + 1]
    versions = {}
    for change in msgspec.json.decode(report)["changes"]:
        if change["action"] != "uninstalled":
            versions[change["name"]] = change.get("version", "")
    return versions


def _build_options(request: UvRequest) -> list[str]:
    """Return the options that say which packages are built from source, and which are installed again."""
    never_built = [":all:"]
    if request.application:
        of_the_build = (*request.pinned_sources, *_ONLY_AS_WHEELS)
        never_built = [name for name in of_the_build if name not in request.archives]
    values = {
        "--only-binary": tuple(never_built),
        "--no-binary": request.archives,
        "--config-settings-package": request.build_settings,
        "--reinstall-package": request.reinstall,
    }
    options = []
    for option, names in values.items():
        for name in names:
            options.append(f"{option}={name}")
    return options


def _move_logins_to_variables(text: str, variables: dict[str, str]) -> str:
    """Replace each URL that holds a login by a new entry in `variables`, so that no password is in a file."""

    def as_variable(url: re.Match[str]) -> str:
        name = f"GPUDOCTOR_URL_{len(variables)}"
        variables[name] = url[0]
        return f"${{{name}}}"

    return _URL_WITH_LOGIN.sub(as_variable, text)


def _path_on_last_line(output: str) -> Path:
    return Path(output.strip().rpartition("\n")[2])


def _to_bytes(number: str, unit: str) -> int:
    return int(float(number) * _UNITS[unit])


@contextlib.contextmanager
def _naming_files_in_use(in_clone: Path) -> Iterator[None]:
    """Report a file in use as that, and not as a build's failure.

    A clone's files are hard links, so Windows locks them together with the environment's.
    """
    try:
        yield
    except UvError as error:
        in_use = _FILE_IN_USE.search(error.log)
        workspaces = [directory for directory in in_clone.parents if directory.name == DIRECTORY_NAME]
        if sys.platform == "win32" and workspaces and in_use:
            raise file_in_use_error(workspaces[0].parent, f"{Path(in_use[1]).name} is in use") from error
        raise

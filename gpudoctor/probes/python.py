"""Finds the target Python and describes it."""

import contextlib
import functools
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.environment import guard, hook, metadata, receipt
from gpudoctor.environment.layout import interpreter_in, is_vacant
from gpudoctor.environment.recipes import default_environment, recipe_here
from gpudoctor.environment.workspace import DIRECTORY_NAME
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Python
from gpudoctor.model.record import Record
from gpudoctor.model.versions import series
from gpudoctor.probes import compiled, frameworks, packages
from gpudoctor.probes.children import ask_python
from gpudoctor.probes.runner import Probe, ProbeError, ask_child
from gpudoctor.system import files, host

_CPU_NAMES = {"amd64": "x86_64", "arm64": "aarch64"}
_VERSION = re.compile(r"(?:python)?(3\.\d{1,2}(?:\.\d{1,2})?)")


class MissingPythonError(UsageError):
    """--python names a version that this machine does not have."""

    def __init__(self, version: str) -> None:
        super().__init__(
            f"Python {version} was not found on this machine.",
            f"`gpudoctor install --python {version}` offers to download it. --python also takes a path.",
        )
        self.version = version


class InterpreterInfo(Record):
    """What `children/ask_python.py` found."""

    version: str
    implementation: str
    abi_flags: str
    executable: str
    prefix: str
    virtual: bool
    site_packages: str
    path: tuple[str, ...]
    stdlib: str = ""
    cpu: str | None = None
    uses_site: bool = True
    """False for an embedded Python that does not read site-packages."""


_asked_early: dict[Path, Probe[InterpreterInfo]] = {}


def locate(given: str | None) -> Path | None:
    """Return the target interpreter: the one given, the application's own, the active one or ./.venv's; else None.

    Raises UsageError if the one that is meant cannot be run.
    """
    if given is not None:
        if not given.strip():
            raise UsageError("--python is empty.", "Give it an interpreter or an environment's folder.")
        version = version_in(given)
        if version:
            return _with_version(version)
        path = Path(os.path.expanduser(given))
        if not os.path.lexists(path):
            path = Path(shutil.which(given) or path)
        return _runnable_interpreter(path, "--python")
    recipe = recipe_here()
    if recipe and recipe.existing_environment():  # its launcher uses that one, whichever is active now
        return _runnable_interpreter(default_environment(), recipe.name)
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable):
            return _runnable_interpreter(Path(os.environ[variable]), variable)
    if not is_vacant(default_environment()):
        return _runnable_interpreter(default_environment(), "the default environment")
    return None


def version_in(given: str) -> str | None:
    """Return the version that a value of --python such as `3.12` means, or None if it names a file or a program."""
    match = _VERSION.fullmatch(given.strip())
    if match is None or os.path.lexists(given) or shutil.which(given):
        return None
    return match[1]


def _with_version(version: str) -> Path:
    """Return the current environment's interpreter if it has this version, else another one that has."""
    from gpudoctor.probes import python_search

    wanted_series = series(version)
    paths = python_search.candidates([wanted_series])[wanted_series]
    with contextlib.suppress(UsageError):
        current = locate(None)
        if current:
            paths.insert(0, current)
    for path in paths:
        with contextlib.suppress(ProbeError, OSError):  # such as the shim of a version that is not active
            if f"{interpreter_info(path).version}.".startswith(f"{version}."):
                return path
    raise MissingPythonError(version)


def _runnable_interpreter(path: Path, origin: str) -> Path:
    """Return the absolute path of an interpreter, or of an environment's. `origin` is for the error."""
    if os.path.isdir(path):
        path = interpreter_in(path)
    # Not resolved: a venv's interpreter is a link to one outside it.
    interpreter = Path(os.path.abspath(path))
    if os.path.isfile(interpreter) and os.access(interpreter, os.X_OK):
        return interpreter
    if os.path.exists(interpreter):
        problem = "is not a program"
    elif os.path.islink(interpreter):
        problem = "is a link to a Python that has been removed"
    else:
        problem = "does not exist"
    raise UsageError(
        f"{interpreter} (from {origin}) {problem}.",
        "Point --python at an interpreter or an environment; `python3 -m venv DIR` makes a new one.",
    )


def own() -> Python:
    """Return the Python that a new environment would get: the one that gpudoctor runs on."""
    return Python(
        platform.python_version(),
        executable=getattr(sys, "_base_executable", sys.executable),
        implementation=sys.implementation.name,
        abi_flags=getattr(sys, "abiflags", ""),
        cpu=_cpu(ask_python.cpu()),
    )


def _cpu(name: str | None) -> str | None:
    if not name:
        return None
    return _CPU_NAMES.get(name.lower(), name.lower())


def interpreter_info(interpreter: Path) -> InterpreterInfo:
    """Start an interpreter, and return what it says of itself. Raises ProbeError or OSError."""
    return ask_child("ask_python.py", InterpreterInfo, (str(interpreter), "-B"))


def ask_early(given: str | None) -> None:
    """Let the target start while the command line is still loading. The next `probe` of it takes the answer."""
    if given and version_in(given):
        return
    with contextlib.suppress(UsageError):  # the command itself will say what is wrong
        located = locate(given)
        for interpreter in [located] if located else on_the_path():
            _asked_early[interpreter] = Probe("python", functools.partial(interpreter_info, interpreter))


def probe(interpreter: Path | None, catalog: Catalog) -> Python:
    """Describe an interpreter and its environment, or gpudoctor's own if there is none.

    Raises ProbeError or OSError if the interpreter does not answer.
    """
    if interpreter is None:
        return own()
    early = _asked_early.pop(interpreter, None)
    info = early.value() if early else interpreter_info(interpreter)
    prefix = Path(info.prefix)
    site_packages = Path(info.site_packages)

    found = metadata.find_distributions(map(Path, info.path))
    startup = hook.read_startup(site_packages)
    torch = packages.torch(found, bridged=startup is not None and startup.bridge)
    if torch:
        torch = compiled.linking(torch, found, catalog)
    kind = _kind(info)
    if torch and kind == "conda":
        torch = replace(torch, conda_owned=_is_from_conda(found["torch"]))
    versions = packages.versions(found)
    writable = None
    if os.path.isdir(info.site_packages):
        writable = os.access(info.site_packages, os.W_OK)
    python = Python(
        version=info.version,
        kind=kind,
        executable=info.executable or str(interpreter),
        prefix=info.prefix,
        site_packages=info.site_packages,
        implementation=info.implementation,
        abi_flags=info.abi_flags,
        cpu=_cpu(info.cpu),
        packages=versions,
        torch=torch,
        torch_pins=packages.torch_pins(found),
        startup=startup,
        extensions=compiled.extensions(found, catalog),
        damaged=compiled.damaged(found, catalog),
        externally_managed=not info.virtual and os.path.exists(f"{info.stdlib}/EXTERNALLY-MANAGED"),
        writable=writable,
        last_install=receipt.read_last_install(prefix),
        frameworks=frameworks.probe(found, prefix, site_packages, catalog),
        front_ends=frameworks.front_ends(found, site_packages, catalog),
        guard_fault=guard.find_fault(prefix, site_packages, versions),
    )
    if not os.path.exists(site_packages / hook.TUNED_FILE):
        return python
    from gpudoctor.environment import tuning

    return replace(python, tuned=tuning.describe_kept(python))


def _is_from_conda(metadata_directory: Path) -> bool:
    """pip and uv sign what they install, and the packages of conda's `pytorch` channel have no such file."""
    return files.read(metadata_directory / "INSTALLER") in ("conda", "")


def _kind(info: InterpreterInfo) -> Literal["venv", "conda", "system"]:
    if info.virtual:
        return "venv"
    if Path(info.prefix, "conda-meta").is_dir():
        return "conda"
    return "system"


def on_the_path() -> list[Path]:
    """Return the programs that `python` and `python3` run in a shell. They may be a version manager's shims."""
    names = ("python",) if sys.platform == "win32" else ("python", "python3")
    programs: dict[tuple[str, str], Path] = {}
    for name in names:
        found = shutil.which(name)
        if found:
            path = Path(os.path.abspath(found))
            programs.setdefault((str(path.parent), os.path.realpath(path)), path)
    return list(programs.values())


def probe_the_path(catalog: Catalog) -> Python | None:
    """Describe the Python that `python` runs, if the user works in it; else return None.

    One without a framework is skipped outside a notebook, because an install would not use it either.
    Raises ProbeError if it does not answer in time.
    """
    for interpreter in on_the_path():
        try:
            python = probe(interpreter, catalog)
        except ProbeError as error:
            if error.status == "timed-out":
                raise ProbeError(error.status, f"{interpreter}: {error}") from None
            continue  # a shim without a version, or Windows' link to its store
        except OSError:
            continue
        has_been_changed = Path(python.prefix or "", DIRECTORY_NAME).is_dir()
        is_in_use = python.installed or has_been_changed or host.notebook()
        if is_in_use and python.version.startswith("3."):
            return replace(python, on_path=True)
    return None


def other_site_directories(info: InterpreterInfo) -> list[str]:
    """Return the directories of packages that a Python reads besides its own, such as the user's and apt's."""
    others = []
    for directory in info.path:
        is_own = os.path.normcase(directory) == os.path.normcase(info.site_packages)
        if directory.endswith(("site-packages", "dist-packages")) and not is_own:
            others.append(directory)
    return others

"""The environment that an install goes into. A system Python gets a venv, unless the user says --system."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.environment import layout, transaction
from gpudoctor.environment.recipes import default_environment
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import Machine, Python, base_interpreter
from gpudoctor.model.versions import series
from gpudoctor.probes import python as python_probe
from gpudoctor.probes.runner import ProbeError
from gpudoctor.resolve.uv import Uv
from gpudoctor.system import process, storage

_ENSUREPIP_TIMEOUT_S = 300


class TargetEnvironment:
    """An environment that may not exist yet. `machine.python` follows it as it is created and changed."""

    def __init__(self, machine: Machine, workspace: Workspace, reporter: Reporter, catalog: Catalog) -> None:
        self.machine = machine
        self.workspace = workspace
        self._reporter = reporter
        self._catalog = catalog
        self._locks = contextlib.ExitStack()

    @property
    def location(self) -> Path:
        return self.workspace.prefix

    @property
    def exists(self) -> bool:
        return self.machine.python.prefix is not None

    @property
    def interpreter(self) -> Path:
        return Path(self.machine.python.executable or "")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the environment's lock: at once if it exists, and otherwise from when it is created."""
        with self._locks:
            if self.exists:
                self._lock()
            yield

    def download_python_if_needed(self, uv: Uv) -> None:
        """Download the planned version of Python if this machine lacks it."""
        python = self.machine.python
        if python.executable is not None:
            return
        self._reporter.step(f"Downloading Python {python.version}")
        downloaded = describe_python(uv.download_python(python.version), self._catalog)
        self.machine = replace(self.machine, python=base_interpreter(downloaded))

    def create_if_needed(self, uv: Uv) -> None:
        """Create the environment, and lock it, unless it exists. Call it inside `locked`."""
        if self.exists:
            return
        self._reporter.step(f"Creating {self.location}")
        created = _create_venv(self.machine.python, self.location, uv, self._catalog)
        self.machine = replace(self.machine, python=created)
        self._lock()

    def refresh(self) -> None:
        """Read the environment again, after it has been changed."""
        self.machine = replace(self.machine, python=describe_python(self.interpreter, self._catalog))

    def _lock(self) -> None:
        notice = self._locks.enter_context(transaction.exclusive_access(self.workspace))
        if notice:
            self._reporter.note(notice)


def describe_python(interpreter: Path | None, catalog: Catalog) -> Python:
    """Probe an interpreter and its environment, or raise an error that names it."""
    try:
        return python_probe.probe(interpreter, catalog)
    except (ProbeError, OSError) as error:
        raise GpuDoctorError(
            f"{interpreter} does not start as a Python: {error}", "Name another with --python."
        ) from None


def with_current_environment(machine: Machine, reporter: Reporter, catalog: Catalog) -> Machine:
    """Return the machine with its environment as it is now.

    A library caller's Machine may date from before another install, or from after one that was killed.
    """
    python = machine.python
    interpreter: Path | None
    if python.prefix is not None:
        interpreter = Path(python.executable or "")
    elif not layout.is_vacant(default_environment()):
        interpreter = python_probe.locate(str(default_environment()))
    else:
        return machine
    notice = transaction.recover_if_idle(Workspace(location_of(python)))
    if notice:
        reporter.note(notice)
    current = describe_python(interpreter, catalog)
    return replace(machine, python=replace(current, on_path=python.on_path))


def avoid_system_python(python: Python, catalog: Catalog) -> Python:
    """Return the Python to install into: for a system Python, the venv in this directory, or a new one."""
    if python.on_path:  # nobody chose it, so it does not decide the new environment's version
        if layout.is_vacant(default_environment()):
            return python_probe.own()
        return describe_python(python_probe.locate(str(default_environment())), catalog)
    if python.kind != "system":
        return python
    return default_environment_for(python, catalog)


def default_environment_for(python: Python, catalog: Catalog) -> Python:
    """Return ./.venv as it is or as this Python would make it. Raises UsageError if it has another version."""
    directory = default_environment()
    if layout.is_vacant(directory):
        return base_interpreter(python)
    existing = describe_python(python_probe.locate(str(directory)), catalog)
    if series(existing.version) == series(python.version) and existing.kind != "system":
        return existing
    problem = f"./{directory} already has Python {series(existing.version)}, not {series(python.version)}."
    if python.kind == "system":
        problem = f"{python.executable} is a system Python, which only --system changes, and {problem}"
    command = f"{python.executable} -m venv DIR"
    if python.executable is None:
        command = f"uv venv --python {python.version} DIR"
    raise UsageError(problem, f"Make an environment with `{command}`, then pass --python DIR.")


def location_of(python: Python) -> Path:
    """Return the directory of a Python's environment, or the one where a new environment would go."""
    if python.prefix:
        return Path(python.prefix)
    return default_environment().absolute()


def _create_venv(python: Python, directory: Path, uv: Uv, catalog: Catalog) -> Python:
    is_new = not os.path.lexists(directory)
    try:
        directory.mkdir(parents=True, exist_ok=layout.is_vacant(directory))
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot create {directory}: {error.strerror}.", "Run this in another folder, or pass --python."
        ) from None
    try:
        _create_venv_with_pip(python.executable or "", directory, uv)
        return describe_python(layout.interpreter_in(directory), catalog)
    except BaseException:
        if is_new:
            storage.remove_tree(directory)
        raise


def _create_venv_with_pip(executable: str, directory: Path, uv: Uv) -> None:
    """Create a venv with pip in it if possible, because otherwise `pip` would mean the system's."""
    try:
        uv.venv(executable, directory, "--allow-existing", "--seed")
    except GpuDoctorError:  # no source has pip, but most Pythons carry a copy
        uv.venv(executable, directory, "--allow-existing")
        interpreter = layout.interpreter_in(directory)
        process.run([interpreter, "-I", "-m", "ensurepip", "--default-pip"], timeout=_ENSUREPIP_TIMEOUT_S)

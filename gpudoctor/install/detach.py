"""Removes all that gpudoctor has put in an environment, and leaves the packages."""

from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.environment import transaction
from gpudoctor.environment.guard import GUARD_PACKAGE
from gpudoctor.environment.hook import HOOK_PACKAGE
from gpudoctor.environment.tuning import read_tuning
from gpudoctor.environment.workspace import Workspace
from gpudoctor.install.guard_repair import pip_file_changes, remove_constraint_files
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python, Startup
from gpudoctor.model.record import Record
from gpudoctor.system import storage


class Traces(Record):
    """What gpudoctor has in an environment."""

    to_remove: tuple[Path, ...] = ()
    to_edit: tuple[Path, ...] = ()
    """The user's pip files, in which an older gpudoctor has a setting."""
    warnings: tuple[str, ...] = ()
    """What will stop working without the start-up hook."""


def find_traces(python: Python, catalog: Catalog) -> Traces:
    """Return what `detach` would remove from a Python's environment."""
    if python.prefix is None:
        return Traces()
    prefix = Path(python.prefix)
    to_remove = _startup_files(python)
    to_edit = []
    for name, content in pip_file_changes(prefix, catalog).items():
        if content is None:
            to_remove.append(prefix / name)
        else:
            to_edit.append(prefix / name)
    if Workspace(prefix).folder.exists():
        to_remove.append(Workspace(prefix).folder)
    warnings = []
    for name, installed in python.installed.items():
        if installed.startup:
            warnings += _lost_with_the_hook(name, installed.startup)
    for name, framework in python.front_ends.items():
        warnings.append(f"{name} will no longer be told to use {framework}.")
    if read_tuning(python):
        warnings.append("The settings that `gpudoctor tune` kept will no longer apply.")
    return Traces(tuple(to_remove), tuple(to_edit), tuple(warnings))


def detach(python: Python, catalog: Catalog) -> None:
    """Remove the hook, the guard and the bookkeeping. If this is interrupted, running it again finishes it."""
    workspace = Workspace(Path(python.prefix or ""))
    try:
        with transaction.exclusive_access(workspace):
            remove_constraint_files(workspace.prefix, catalog)
            for path in _startup_files(python):
                _remove(path)
            transaction.delete_backups(workspace)
        _remove(workspace.folder)  # It holds the lock's file, which Windows cannot delete while it is open.
    except OSError as error:
        raise GpuDoctorError(
            f"{error.filename} cannot be removed: {error.strerror}. No package was changed.",
            "Close any Python that uses this environment and check its permissions, then run this again.",
        ) from None


def _startup_files(python: Python) -> list[Path]:
    """Return the files of the hook and the guard. Those that start them come before the code that they start."""
    site_packages = Path(python.site_packages or "")
    paths = []
    for suffix in (".pth", ".start", ""):
        paths += [site_packages / f"{package}{suffix}" for package in (HOOK_PACKAGE, GUARD_PACKAGE)]
    return [path for path in paths if path.exists()]


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    storage.remove_tree(path)
    if path.exists():
        path.rmdir()  # raises the error that says that something is left


def _lost_with_the_hook(framework: str, startup: Startup) -> list[str]:
    warnings = []
    if startup.bridge:
        warnings.append(f"{framework} will no longer reach the GPU as `cuda`: that needs the Vulkan bridge.")
    if startup.defaults:
        variables = " ".join(f"{name}={value}" for name, value in startup.defaults.items())
        warnings.append(f"{framework} runs with {variables}. You will have to set that yourself.")
    if startup.masks:
        warnings.append(
            f"{framework} will see your {' and '.join(startup.masks)} again. Unset that yourself."
        )
    if startup.preload:
        warnings.append(f"{framework} may no longer find its GPU libraries, which the hook loads for it.")
    if startup.switches:
        warnings.append(
            f"{framework} will lose the settings that it was proven with: {', '.join(startup.switches)}."
        )
    return warnings

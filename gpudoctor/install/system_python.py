"""Decides whether `--system` may change a Python that is not a virtual environment."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment.metadata import find_distributions
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Machine
from gpudoctor.probes import python as python_probe
from gpudoctor.probes.python import InterpreterInfo
from gpudoctor.system import host

_WITHOUT_THE_FLAG = "Leave out --system to install into ./.venv."


def is_disposable(machine: Machine) -> bool:
    """Return whether this is a container or a hosted notebook, where no operating system relies on Python."""
    return bool(machine.system.container) or host.notebook() in host.HOSTED_NOTEBOOKS


def is_protected(machine: Machine) -> bool:
    """Return whether the machine's Python belongs to a package manager (PEP 668), and must be left alone."""
    return machine.python.externally_managed and not is_disposable(machine)


def require_changeable(machine: Machine, frameworks: Iterable[str], catalog: Catalog) -> None:
    """Raise an error if installing these frameworks into the machine's Python would be harmful or useless."""
    python = machine.python
    if python.prefix is None:
        raise UsageError("--system found no Python to change.", "Name one with --python.")
    if python.kind != "system":
        return
    if is_protected(machine):
        raise GpuDoctorError(
            f"{python.executable} is externally managed: a package manager owns it, and other programs rely on it. "
            "gpudoctor changes such a Python only inside a container.",
            _WITHOUT_THE_FLAG,
        )
    if not Path(python.site_packages or "").is_relative_to(python.prefix):
        raise GpuDoctorError(
            f"{python.executable} keeps its packages in {python.site_packages}, outside {python.prefix}. "
            "gpudoctor cannot change that safely.",
            _WITHOUT_THE_FLAG,
        )
    info = python_probe.interpreter_info(Path(python.executable or ""))
    if not info.uses_site:
        raise GpuDoctorError(
            f"{python.executable} is an embedded Python that is set not to load installed packages.",
            "Add the line `import site` to the ._pth file beside it, then run this again.",
        )
    for framework in frameworks:
        _refuse_if_hidden(frameworks_by_name(catalog)[framework].framework.packages, info)


def _refuse_if_hidden(packages: Iterable[str], info: InterpreterInfo) -> None:
    """Refuse an install that Python would never import, because it finds another copy first."""
    path = [os.path.normcase(directory) for directory in info.path]
    own = os.path.normcase(info.site_packages)
    earlier = info.path[: path.index(own)] if own in path else ()
    directories = [Path(name) for name in python_probe.other_site_directories(info) if name in earlier]
    found = find_distributions(directories)
    hiding = [package for package in packages if package in found]
    if hiding:
        raise GpuDoctorError(
            f"The {hiding[0]} in {found[hiding[0]].parent} would hide one in {info.site_packages}.",
            f"Remove it with `{info.executable} -m pip uninstall {hiding[0]}`. Or leave out --system to use ./.venv.",
        )

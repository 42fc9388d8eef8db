"""Finds a Python of a wanted version on this machine."""

from collections.abc import Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Python, base_interpreter
from gpudoctor.model.versions import series
from gpudoctor.probes import python as python_probe
from gpudoctor.probes import python_search
from gpudoctor.probes.runner import ProbeError
from gpudoctor.system.host import wheel_cpu


def find(versions: Sequence[str], catalog: Catalog) -> Python | None:
    """Return a working CPython to make a new environment from, or None. Nothing is downloaded.

    `versions` are series such as "3.12", the most wanted first.
    """
    cpu = wheel_cpu()
    for version, paths in python_search.candidates(versions).items():
        for path in paths:
            try:
                python = python_probe.probe(path, catalog)
            except (ProbeError, OSError):
                continue  # a version manager's shim for a version that is not active
            if series(python.version) == version and _runs_ordinary_wheels(python, cpu):
                return base_interpreter(python)
    return None


def _runs_ordinary_wheels(python: Python, cpu: str) -> bool:
    """Return False for PyPy, a free-threaded or debug build, and an emulated interpreter."""
    is_native = not python.cpu or python.cpu == cpu
    return python.implementation == "cpython" and not python.abi_flags and is_native

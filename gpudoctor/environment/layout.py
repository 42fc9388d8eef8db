"""Where an environment and its interpreter are."""

import os
from pathlib import Path

DEFAULT_ENVIRONMENT = Path(".venv")

_PARTS_OF_A_VENV = frozenset(
    ["bin", "scripts", "lib", "lib64", "include", "pyvenv.cfg", ".gitignore", "cachedir.tag", ".lock"]
)


def interpreter_in(environment: Path) -> Path:
    """Return the path of an environment's interpreter, which need not exist."""
    for windows_name in ("Scripts/python.exe", "python.exe"):
        if (environment / windows_name).exists():
            return environment / windows_name
    return environment / "bin/python"


def is_vacant(directory: Path) -> bool:
    """Return whether a new environment can be made here without losing anything.

    The directory may be missing, empty, or what a kill left of a venv that was being made.
    """
    if not os.path.lexists(directory):
        return True
    try:
        names = {name.lower() for name in os.listdir(directory)}
    except OSError:
        return False
    is_complete = "pyvenv.cfg" in names and os.path.lexists(interpreter_in(directory))
    if is_complete or not names <= _PARTS_OF_A_VENV:
        return False
    for pattern in ("[lL]ib/site-packages/*", "lib/*/site-packages/*"):
        if any(not entry.name.startswith("_virtualenv") for entry in directory.glob(pattern)):
            return False
    return True

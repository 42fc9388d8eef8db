"""Paths and the command that activates an environment, as the user would type them."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path


def as_typed(path: Path) -> str:
    """Return a path as the user would type it here: relative if it is near, and quoted."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    if os.name == "nt":
        return subprocess.list2cmdline([path])
    return shlex.quote(str(path))


def activation_command(prefix: Path) -> str:
    """Return the command that activates a virtual environment."""
    if os.name == "nt":
        return as_typed(prefix / "Scripts/activate")
    return f"source {as_typed(prefix / 'bin/activate')}"


def is_activated(prefix: Path) -> bool:
    """Return whether `python` at the user's prompt runs this environment's interpreter."""
    python = shutil.which("python")
    if python is None:
        return False
    # Only the directory is resolved, because the interpreter is a link to the base Python.
    return Path(python).parent.resolve().is_relative_to(prefix.resolve())

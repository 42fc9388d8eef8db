"""Lists where this machine may keep a version of Python. It starts none of them.

uv and python-discovery both miss the versions of pyenv, asdf and mise that are not active.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpudoctor.system import files, process

_WINDOWS = sys.platform == "win32"
_MACOS_DIRECTORIES = ("/opt/homebrew/bin", "/usr/local/bin")
_MACOS_FRAMEWORK = Path("/Library/Frameworks/Python.framework/Versions")
_LAUNCHER_LINE = r"^\s*-(?:V:)?(\d+\.\d+)\S*\s+(?:\*\s+)?(.+?)(?: \*)?$"
r"""A line of `py -0p`, such as ` -V:3.12 *  C:\Python312\python.exe`."""


def candidates(versions: Sequence[str]) -> dict[str, list[Path]]:
    """Return, for each series such as "3.12", the programs that should be that Python, the likeliest first."""
    directories = list(_search_directories())
    registered = _from_launcher()
    found = {}
    for version in versions:
        paths = dict.fromkeys([*_executables(directories, version), *registered.get(version, ())])
        found[version] = [path for path in paths if os.path.isfile(path)]
    return found


def _executables(directories: list[Path], version: str) -> Iterator[Path]:
    """Yield where each directory would have this version of Python."""
    # On Windows every version is python.exe, and the library beside it tells which.
    library = f"python{version.replace('.', '')}.dll"
    for directory in directories:
        if not _WINDOWS:
            yield directory / f"python{version}"
        elif os.path.exists(directory / library):
            yield directory / "python.exe"


def _search_directories() -> Iterator[Path]:
    """Yield the directories on PATH, then those of version managers, installers and conda."""
    for directory in os.get_exec_path():
        if os.path.isabs(directory):
            yield Path(directory)
    if sys.platform == "darwin":
        yield from map(Path, _MACOS_DIRECTORIES)
    prefixes: list[Path] = []
    for root in _install_roots():
        prefixes += reversed(files.children(root))
    prefixes += map(Path, files.read(Path.home() / ".conda/environments.txt").splitlines())
    for prefix in prefixes:
        yield prefix if _WINDOWS else prefix / "bin"


def _install_roots() -> list[Path]:
    """Return the directories that hold one installed Python in each subdirectory."""
    home = Path.home()
    if _WINDOWS:
        data = _path_from("APPDATA", home)
        pyenv = home / ".pyenv/pyenv-win"
    else:
        data = _path_from("XDG_DATA_HOME", home / ".local/share")
        pyenv = home / ".pyenv"
    roots = [
        _path_from("PYENV_ROOT", pyenv) / "versions",
        _path_from("UV_PYTHON_INSTALL_DIR", data / "uv/python"),
        _path_from("MISE_DATA_DIR", data / "mise") / "installs/python",
        _path_from("ASDF_DATA_DIR", home / ".asdf") / "installs/python",
    ]
    if _WINDOWS:
        roots.append(_path_from("LOCALAPPDATA", home) / "Programs/Python")
    if sys.platform == "darwin":
        roots.append(_MACOS_FRAMEWORK)
    return roots


def _path_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _from_launcher() -> dict[str, list[Path]]:
    """Return the Pythons that Windows' `py` lists from the registry, by series."""
    launcher = shutil.which("py")
    if launcher is None:
        return {}
    output = process.run([launcher, "-0p"], timeout=10).output
    listed: dict[str, list[Path]] = {}
    for version, path in re.findall(_LAUNCHER_LINE, output, re.MULTILINE):
        listed.setdefault(version, []).append(Path(path))
    return listed

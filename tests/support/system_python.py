"""A system Python of the tests' own, which they may change."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from uv import find_uv_bin


def make_system_python(prefix):
    """Make a Python in `prefix` that links to this one's standard library, and return its `python3`."""
    name = "python{}.{}".format(*sys.version_info)
    library = prefix / "lib" / name
    (library / "site-packages").mkdir(parents=True)
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (library / entry.name).symlink_to(entry)
    for shared in Path(sys.base_prefix, "lib").glob("libpython3*.so*"):
        (prefix / "lib" / shared.name).symlink_to(shared)
    (prefix / "bin").mkdir()
    shutil.copy(sys._base_executable, prefix / "bin" / name)
    (prefix / "bin/python3").symlink_to(name)
    return prefix / "bin/python3"


def install_wheels(python, *wheels):
    """Install wheels into a system Python, without their dependencies."""
    command = [
        find_uv_bin(),
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-cache",
        "--link-mode=copy",
    ]
    subprocess.run([*command, "--python", python, *wheels], check=True)

"""Writes the files, device nodes and libraries of a simulated machine."""

import hashlib
import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(tempfile.gettempdir(), "gpudoctor-simulator")
"""Compiled libraries are kept here between runs."""
LIB = f"usr/lib/{platform.machine()}-linux-gnu"
VIDEO_GID = 44
RENDER_GID = 992


class Tree:
    """The machine's root directory. Names are relative to it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        CACHE.mkdir(mode=0o700, exist_ok=True)
        if CACHE.lstat().st_uid != os.getuid():
            sys.exit(f"{CACHE} belongs to another user, so its libraries cannot be trusted. Remove it.")

    def path(self, name: str) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def text(self, directory: str, **files: object) -> None:
        """Write one file for each keyword, as the kernel shows its attributes."""
        for name, value in files.items():
            self.path(f"{directory}/{name}").write_text(f"{value}\n")

    def link(self, name: str, target: str) -> None:
        path = self.path(name)
        (self.root / target).mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def device(self, name: str, mode: int = 0o666, group: int = 1, minor: int = 3) -> None:
        path = self.path(f"dev/{name}")
        os.mknod(path, stat.S_IFCHR, os.makedev(1, minor))  # every GPU node is really /dev/null
        os.chown(path, 1, group)  # uid and gid 1 appear as root inside
        path.chmod(mode)

    def hide(self, name: str) -> None:
        """Hide one of the host's files."""
        os.mknod(self.path(name), stat.S_IFCHR, 0)  # an overlay whiteout

    def program(self, name: str, source: str) -> None:
        shutil.copyfile(HERE / "bin" / source, self.path(name))
        self.path(name).chmod(0o755)

    def library(self, name: str, source: str, **defines: object) -> None:
        """Compile a C file in native/ with these macros, and add it as a shared library."""
        soname = f"{Path(name).name.split('.so')[0]}.so.1"
        flags = [f"-Wl,-soname,{soname}", *(f"-D{key}={value}" for key, value in defines.items())]
        file = HERE / "native" / source
        digest = hashlib.sha256(file.read_bytes() + repr(flags).encode()).hexdigest()[:16]
        built = CACHE / f"{digest}.so"
        if not built.exists():
            partial = built.with_suffix(f".{os.getpid()}")
            subprocess.run(["cc", "-shared", "-fPIC", *flags, file, "-o", partial, "-ldl"], check=True)
            partial.rename(built)
        shutil.copyfile(built, self.path(name))


def pci_directory(gpu: dict) -> str:
    return f"sys/devices/pci{gpu['slot'][:4]}:00/{gpu['slot']}"

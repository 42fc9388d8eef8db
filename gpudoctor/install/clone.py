"""A clone of the environment, in which uv installs and the proof runs."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.environment.distributions import Distribution, read_distributions
from gpudoctor.environment.layout import interpreter_in
from gpudoctor.environment.moves import link_or_copy
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python
from gpudoctor.probes import python as python_probe
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.resolve.uv import Uv
from gpudoctor.system import files, mounts, storage

_LARGEST_COPY = 1 << 20
_INHERITED_PACKAGES = "zz_gpudoctor_clone.pth"
"""It stays in the clone."""

_FileState = tuple[str, int, int, int]
"""A file's name, inode, size and time of modification."""


class Clone:
    """A copy of an environment, made of links. A relative path means the same in both."""

    def __init__(self, workspace: Workspace, python: Python, uv: Uv) -> None:
        self.root = workspace.stage
        self._uv = uv
        self._version = python.version
        self._original = Path(python.site_packages or "")
        self._written: set[str] = set()
        self.site_packages = self.root / self._original.relative_to(workspace.prefix)

        # Scripts and data go beside `lib`, which for Debian's Python in /usr is in /usr/local.
        self._venv = self.site_packages.parents[1 if sys.platform == "win32" else 2]
        self._script_interpreter = _interpreter_for_scripts(python)

        self._create_venv(python, workspace.prefix)
        self.python = interpreter_in(self._venv)
        self._uses_symlinks = _hard_links_would_copy(self._original, self.root)
        self._copy_site_packages()
        if python.kind == "system":
            self._inherit_packages(python)
        self._before = self._snapshot()
        self._old = read_distributions(self._original, python.version)
        # Intel's runtime, for one, lives in the environment's lib/, and torch finds it by a relative path.
        for distribution in self._old.values():
            self._copy_missing(_outside_site_packages(distribution))

    def install(self, resolution: Resolution, on_download: Callable[[str, int, int], None]) -> None:
        """Remove and install in the clone what a resolution says."""
        # The old files go first. Distributions share files (cuDNN for CUDA 12 and 13; the Tritons), and
        # removing one after the other has arrived would delete the new one's files.
        outgoing = {*resolution.removed, *resolution.replaced, *resolution.overwritten}
        if outgoing:
            self._uv.uninstall(self.python, outgoing)
        requirements = list(resolution.uv_request.requirements)
        for name in resolution.overwritten:
            requirements.append(f"{name}=={self._old[name].version}")
        # Without `reinstall`, which would also make uv distrust its cache.
        request = replace(resolution.uv_request, requirements=tuple(requirements), reinstall=())
        if self._script_interpreter:
            self._uv.install(self._script_interpreter, request, on_download, prefix=self._venv)
        else:
            self._uv.install(self.python, request, on_download)
        self._restore_shared_files(outgoing)
        if self._uses_symlinks:
            self._detach_build(resolution.candidate.build.package)

    def distributions(self) -> dict[str, Distribution]:
        """Return what is installed in the clone now."""
        return read_distributions(self.site_packages, self._version)

    def write(self, relative: str, content: bytes) -> None:
        """Add a file that lies outside site-packages."""
        storage.write(self.root / relative, content)
        self._written.add(relative)

    def changed_entries(self) -> set[str]:
        """Return what differs from the environment: site-packages' top-level entries, and files outside it.

        They no longer depend on the environment's files, and can be moved in their place.
        """
        changed = self._changed_names()
        if self._uses_symlinks:
            self._replace_symlinks(changed)
        site_packages = self.site_packages.relative_to(self.root)
        entries = {str(site_packages / name) for name in changed}
        for distribution in (*self._old.values(), *self.distributions().values()):
            if distribution.info.name in changed:
                entries.update(_other_files_in_prefix(distribution, site_packages))
        return entries | self._written

    def _create_venv(self, python: Python, prefix: Path) -> None:
        storage.remove_tree(self.root)
        flags = ["--relocatable"]  # so that its scripts find whichever python lies beside them
        configuration = files.read(prefix / "pyvenv.cfg")
        if re.search(r"include-system-site-packages\s*=\s*true", configuration, re.IGNORECASE):
            flags.append("--system-site-packages")
        self._uv.venv(python.executable or "", self._venv, *flags)

    def _copy_site_packages(self) -> None:
        venv_directory = self.site_packages.with_name("site-packages")
        storage.remove_tree(venv_directory)
        if venv_directory != self.site_packages:  # Debian's is called dist-packages
            venv_directory.symlink_to(self.site_packages.name)
        if not self._original.exists():
            self.site_packages.mkdir(parents=True)
            return
        source = Path(storage.long_path(self._original))
        destination = Path(storage.long_path(self.site_packages))
        link = _symlink if self._uses_symlinks else _link
        _link_tree(source, destination, link, ancestors=(os.path.realpath(source),))

    def _inherit_packages(self, python: Python) -> None:
        """Let the proof import what a system Python finds in its other directories."""
        info = python_probe.interpreter_info(Path(python.executable or ""))
        lines = [f"{directory}\n" for directory in python_probe.other_site_directories(info)]
        (self.site_packages / _INHERITED_PACKAGES).write_bytes(os.fsencode("".join(lines)))

    def _detach_build(self, package: str) -> None:
        """Give the build files of its own. One that resolves its path would load the environment's libraries."""
        changed = self._changed_names()
        of_the_build = {path.partition("/")[0] for path in self.distributions()[package].record}
        kept = (of_the_build & self._before.keys()) - changed
        self._replace_symlinks(changed | kept)
        for name in kept:
            self._before[name] = self._state_of(name)

    def _replace_symlinks(self, names: Iterable[str]) -> None:
        """Replace the symbolic links in these entries of site-packages by their files."""
        for name in names:
            entry = self.site_packages / name
            for path in (entry, *entry.rglob("*")):
                if path.is_symlink():
                    target = os.path.realpath(path)
                    path.unlink()
                    link_or_copy(target, str(path))

    def _restore_shared_files(self, removed: set[str]) -> None:
        """Bring back the files that went with a removed distribution, but that another one owns too."""
        lost: set[str] = set()
        for name in removed:
            lost.update(self._old[name].record)
        for name in self._old.keys() - removed:
            self._copy_missing(lost.intersection(self._old[name].record))

    def _copy_missing(self, recorded: Iterable[str]) -> None:
        """Give the clone those of the environment's files that it lacks. The paths are a RECORD's."""
        for path in recorded:
            source = Path(os.path.normpath(self._original / path))
            destination = Path(os.path.normpath(self.site_packages / path))
            is_missing = destination.is_relative_to(self.root) and not os.path.lexists(destination)
            if not (is_missing and source.is_file()):
                continue
            destination.parent.mkdir(parents=True, exist_ok=True)
            if source.stat().st_size > _LARGEST_COPY:
                _link(str(source), str(destination))
            else:  # an installer may rewrite a script in place, which would change a linked original
                shutil.copy2(source, destination)

    def _changed_names(self) -> set[str]:
        after = self._snapshot()
        names = self._before.keys() | after.keys()
        return {name for name in names if self._before.get(name) != after.get(name)}

    def _snapshot(self) -> dict[str, list[_FileState]]:
        names = os.listdir(self.site_packages)
        return {name: self._state_of(name) for name in names if name != "__pycache__"}

    def _state_of(self, name: str) -> list[_FileState]:
        found = storage.files_below(self.site_packages / name)
        return [(path, status.st_ino, status.st_size, status.st_mtime_ns) for path, status in found]


def _interpreter_for_scripts(python: Python) -> Path | None:
    """Return the interpreter that console scripts must name, or None if they find `python` beside them.

    conda's python.exe is not in `Scripts`, and the `python` in /usr/local/bin may be another one, or missing.
    """
    is_windows_conda = python.kind == "conda" and sys.platform == "win32"
    if python.kind == "system" or is_windows_conda:
        return Path(python.executable or "")
    return None


def _hard_links_would_copy(site_packages: Path, stage: Path) -> bool:
    """Return whether to clone by symbolic links, and spare a copy of every installed package.

    No hard link reaches another disk, and overlayfs copies each file of the image that is linked.
    """
    if sys.platform == "win32" or not site_packages.exists():
        return False
    return site_packages.stat().st_dev != stage.stat().st_dev or mounts.is_on_overlay(site_packages)


def _outside_site_packages(distribution: Distribution) -> list[str]:
    return [path for path in distribution.record if path.startswith("..")]


def _other_files_in_prefix(distribution: Distribution, site_packages: Path) -> list[str]:
    """Return a distribution's scripts and data files, relative to the environment."""
    paths = []
    for recorded in _outside_site_packages(distribution):
        path = os.path.normpath(site_packages / recorded)
        if not path.startswith(("..", f"{site_packages}{os.sep}")):
            paths.append(path)
    return paths


def _link(source: str, destination: str) -> None:
    if os.path.islink(source):
        source = os.path.realpath(source)
    link_or_copy(source, destination)


def _symlink(source: str, destination: str) -> None:
    try:
        os.symlink(source, destination)
    except OSError:  # a file system without them
        _link(source, destination)


def _link_tree(
    source: Path, destination: Path, link: Callable[[str, str], None], ancestors: tuple[str, ...]
) -> None:
    """Copy by a link to each file. A link to a directory is followed, or uv would delete the real files through it."""
    destination.mkdir(parents=True)
    with os.scandir(source) as entries:
        for entry in entries:
            copy = f"{destination}{os.sep}{entry.name}"
            if entry.is_dir():
                real_path = _real_directory(entry, ancestors)
                _link_tree(Path(entry), Path(copy), link, (*ancestors, real_path))
            elif entry.is_file():
                link(entry.path, copy)


def _real_directory(entry: os.DirEntry[str], ancestors: tuple[str, ...]) -> str:
    """Return where a directory really is, and refuse a link that would be followed for ever."""
    if not entry.is_symlink():
        return f"{ancestors[-1]}{os.sep}{entry.name}"
    real_path = os.path.realpath(entry)
    if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
        raise GpuDoctorError(
            f"{entry.path} links to a folder that contains it. Nothing was changed.", "Remove that link."
        )
    return real_path

"""Moves a file or a directory so that an interruption loses nothing, even where it cannot be renamed.

A rename fails between two disks, and for a directory in a lower layer of a container's image (overlayfs).
Then the entry is copied, the copy is renamed into place, and the original is deleted. A record of that move
lets `finish_interrupted_move` complete it or take it back, so that to the journal it is still a single step.
"""

import contextlib
import errno
import os
import shutil
import stat
import sys
from pathlib import Path

from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.record import Record
from gpudoctor.system import storage

_PARTIAL_COPY = ".gpudoctor-partial"
_COARSEST_TIME_NS = 2_000_000_000
"""FAT keeps a file's time to two seconds."""


class CopyingMove(Record):
    """A move by copying that has begun. The paths are relative to the environment."""

    source: str
    destination: str


def move(workspace: Workspace, source: Path, destination: Path) -> None:
    """Move an entry of an environment to a path in the same environment that does not exist yet."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        storage.rename_with_retry(os.rename, source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move_by_copying(workspace, source, destination)


def finish_interrupted_move(workspace: Workspace) -> None:
    """Leave the entry of an interrupted move whole in one of its two places. The caller holds the lock."""
    record = storage.load(_record_path(workspace), CopyingMove)
    if record is None:
        return
    source = workspace.prefix / record.source
    destination = workspace.prefix / record.destination
    _delete(destination.with_name(_PARTIAL_COPY))
    # What someone has put at the source since then is not ours to delete.
    if os.path.lexists(destination) and _is_part_of(source, destination):
        _delete(source)
    _record_path(workspace).unlink()


def link_or_copy(source: str, destination: str) -> None:
    """Make a hard link to a file, or else a copy with its times and permissions."""
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, destination)
        _copy_owner(source, destination)


def _record_path(workspace: Workspace) -> Path:
    return workspace.folder / "move.json"


def _move_by_copying(workspace: Workspace, source: Path, destination: Path) -> None:
    _require_deletable(source)
    prefix = workspace.prefix
    record = CopyingMove(str(source.relative_to(prefix)), str(destination.relative_to(prefix)))
    storage.save(_record_path(workspace), record)

    partial = destination.with_name(_PARTIAL_COPY)
    _copy(storage.long_path(source), storage.long_path(partial))
    storage.sync_trees([partial])
    storage.rename_with_retry(os.rename, partial, destination)
    storage.sync_directory(destination.parent)

    _delete(source)
    storage.sync_directory(source.parent)
    _record_path(workspace).unlink()


def _require_deletable(source: Path) -> None:
    """Raise PermissionError now, instead of when half of the entry has been deleted."""
    directories = [str(source.parent)]
    if not source.is_symlink():
        directories += [directory for directory, _, _ in os.walk(source)]
    locked = [directory for directory in directories if not os.access(directory, os.W_OK)]
    if locked:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), locked[0])


def _copy(source: str, destination: str) -> None:
    """Copy a file, a link or a directory. Unlike `shutil.copytree`, it stops at the first error and raises that."""
    if os.path.islink(source):
        shutil.copy2(source, destination, follow_symlinks=False)
    elif os.path.isdir(source):
        os.mkdir(destination)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(destination, name))
        shutil.copystat(source, destination)
        _copy_owner(source, destination)
    else:
        link_or_copy(source, destination)


def _copy_owner(source: str, destination: str) -> None:
    if sys.platform != "win32":
        status = os.stat(source)
        with contextlib.suppress(OSError):  # only root may
            os.chown(destination, status.st_uid, status.st_gid)


def _is_part_of(remnant: Path, whole: Path) -> bool:
    """Return whether every file that is left of an entry is also in its copy, unchanged."""
    copied = dict(storage.files_below(whole))
    for name, status in storage.files_below(remnant):
        copy = copied.get(name)
        if copy is None or copy.st_size != status.st_size:
            return False
        if abs(copy.st_mtime_ns - status.st_mtime_ns) > _COARSEST_TIME_NS:
            return False
    return True


def _delete(path: Path) -> None:
    """Delete an entry if it exists. Raises OSError if some of it stays."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if stat.S_ISDIR(mode):
        shutil.rmtree(storage.long_path(path))
    else:
        path.unlink()

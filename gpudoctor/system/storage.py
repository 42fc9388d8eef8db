"""gpudoctor's own files: versioned JSON, written whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from gpudoctor.model.errors import GpuDoctorError

T = TypeVar("T")
FORMAT = 1
_LONG_PATH_PREFIX = "\\\\?\\"
_RETRY_PAUSES_S = (0.1, 0.3, 1.0)
_WINDOWS_RETRY_PAUSES_S = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12)
"""Ten seconds in all, as uv waits: a virus scanner can hold a large library for several."""
_PARALLEL_SYNCS = 16
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP)
"""What a file system answers if it has no way to flush an entry."""


def write(path: Path, content: bytes) -> None:
    """Write a file atomically and durably.

    Never in place: the old file may be a hard link into uv's cache or the user's environment.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        _sync(file.fileno())
    rename_with_retry(os.replace, partial, path)
    sync_directory(path.parent)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    # macOS's fsync leaves the data in the drive's cache, which a frozen machine loses.
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def long_path(path: str | Path) -> str:
    """Return a spelling that Windows accepts past 260 characters. Join further names with `os.sep` only."""
    if sys.platform != "win32":
        return str(path)
    absolute = os.path.abspath(path)
    if absolute.startswith(_LONG_PATH_PREFIX):
        return absolute
    is_network_share = absolute.startswith("\\\\")
    if is_network_share:
        return f"{_LONG_PATH_PREFIX}UNC{absolute[1:]}"
    return f"{_LONG_PATH_PREFIX}{absolute}"


def rename_with_retry(rename: Callable[[Path, Path], None], source: Path, target: Path) -> None:
    """Rename a file, retrying while it is in use: on Windows a virus scanner holds new files for a moment."""
    pauses = _WINDOWS_RETRY_PAUSES_S if sys.platform == "win32" else _RETRY_PAUSES_S
    for pause in pauses:
        with contextlib.suppress(PermissionError):
            return rename(source, target)
        time.sleep(pause)
    return rename(source, target)


def files_below(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a file, or a directory's files, without the bytecode that Python adds by itself."""
    top = long_path(path)
    pending = [""]
    while pending:
        relative = pending.pop()
        whole = f"{top}{relative}"
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(whole)
            if stat.S_ISDIR(status.st_mode):
                for name in sorted(os.listdir(whole)):
                    if name != "__pycache__":
                        pending.append(f"{relative}{os.sep}{name}")
            else:
                yield relative, status


def remove_tree(directory: Path) -> None:
    """Delete as much of a directory as can be deleted."""
    shutil.rmtree(long_path(directory), ignore_errors=True)
    if sys.platform == "win32" and directory.exists():  # it will not delete a read-only file
        for parent, _, names in os.walk(long_path(directory)):
            for name in names:
                with contextlib.suppress(OSError):
                    os.chmod(os.path.join(parent, name), stat.S_IWRITE)
        shutil.rmtree(long_path(directory), ignore_errors=True)


def sync_directory(directory: Path) -> None:
    """Flush a directory's entries to the disk, where the system allows it."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def sync_trees(paths: Iterable[Path]) -> None:
    """Flush files, and directories with all that is in them, to the disk.

    Several at a time, so that the file system can serve them with one write of its own journal.
    """
    from concurrent.futures import ThreadPoolExecutor

    everything = []
    for path in map(long_path, paths):
        if os.path.islink(path):
            continue
        everything.append(path)
        for parent, directories, names in os.walk(path):
            everything += [os.path.join(parent, name) for name in (*directories, *names)]
    shares = [everything[start::_PARALLEL_SYNCS] for start in range(_PARALLEL_SYNCS)]
    with ThreadPoolExecutor(_PARALLEL_SYNCS) as pool:
        list(pool.map(_sync_each, filter(None, shares)))


def _sync_each(paths: list[str]) -> None:
    # Windows flushes only what is open for writing.
    flags = os.O_RDWR if sys.platform == "win32" else os.O_RDONLY
    for path in paths:
        try:
            descriptor = os.open(path, flags)
        except OSError:  # a broken link; on Windows, a directory or a library that is loaded
            continue
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise
        finally:
            os.close(descriptor)


def encode(value: msgspec.Struct) -> bytes:
    """Return a record as indented JSON, with the format's version."""
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(value)}))


def save(path: Path, value: msgspec.Struct) -> None:
    """Write a record to a file that `load` can read."""
    write(path, encode(value))


def load(path: Path, shape: type[T]) -> T | None:
    """Return the record in a file, or None if there is no such file.

    Raises GpuDoctorError if the file is damaged, or has a newer format.
    """
    try:
        content = msgspec.json.decode(path.read_bytes(), type=dict)
        if content.get("format") != FORMAT:
            raise GpuDoctorError(
                f"{path} was written by a newer gpudoctor (format {content.get('format')}).",
                "Upgrade gpudoctor.",
            )
        return msgspec.convert(content, shape)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise GpuDoctorError(f"{path} cannot be read: {error}", "Restore it, or delete it.") from None

"""The directory of cached environments, and the locks that keep one from being deleted while it is in use."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.system import files, paths, storage
from gpudoctor.system.locks import lock

T = TypeVar("T")
_LABEL = ".gpudoctor/run.json"


class Label(Record):
    """What a finished environment holds."""

    build: str
    program: str
    """The one that it was made for; others with the same needs share it."""


class CachedEnvironment(Record):
    """One environment in the cache, as `clean` lists it."""

    path: str
    build: str | None
    """None if it was never finished."""
    program: str | None
    bytes: int
    in_use: bool


def digest(*parts: object) -> str:
    """Return a short name for some values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def load_cached(path: Path, shape: type[T]) -> T | None:
    """Read a file of the cache. All of it can be worked out again, so a damaged or newer one counts as none."""
    try:
        return storage.load(path, shape)
    except GpuDoctorError:
        return None


def save_cached(path: Path, value: Record) -> None:
    """Write a file of the cache, if that is possible."""
    with contextlib.suppress(OSError):  # a read-only cache, or two runs at once
        storage.save(path, value)


class Cache:
    """The environments, decisions and answers that `run` keeps."""

    def __init__(self) -> None:
        self.directory = paths.run_cache()
        self.environments = self.directory / "environments"
        self.fast_paths = self.directory / "shortcuts"
        self.answers = self.directory / "answers"
        self.attempts = self.directory / "attempts.json"
        """One history for all, so that a build that froze the machine is not tried again for another script."""

    def hold(self, environment: Path) -> None:
        """Mark a cached environment as in use until this process ends, however that happens."""
        if environment.parent == self.environments:
            with contextlib.suppress(GpuDoctorError, OSError):  # nobody can clean a read-only cache either
                lock(self._lock_file(environment.name), shared=True)

    @contextlib.contextmanager
    def building(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Allow one build at a time: proofs must not share the GPU, and the second often wants the first's."""
        descriptor = self._lock_file("building")
        try:
            if not _try_lock(descriptor):
                on_wait()
                lock(descriptor)
            yield
        finally:
            os.close(descriptor)

    def label(self, environment: Path, label: Label) -> None:
        save_cached(environment / _LABEL, label)

    def entries(self) -> list[CachedEnvironment]:
        """Return the environments, finished or not."""
        found = []
        for path in filter(Path.is_dir, files.children(self.environments)):
            with self._exclusive_lock(path) as is_locked:
                in_use = not is_locked
            label = load_cached(path / _LABEL, Label)
            build = label.build if label else None
            program = label.program if label else None
            found.append(CachedEnvironment(str(path), build, program, _size(path), in_use))
        return found

    def remove(self, environment: Path) -> bool:
        """Delete an environment, unless a script is using it, and tell whether that was done."""
        with self._exclusive_lock(environment) as is_locked:
            if is_locked:
                discard(environment)
            return is_locked

    def forget_fast_paths(self) -> None:
        shutil.rmtree(self.fast_paths, ignore_errors=True)

    @contextlib.contextmanager
    def _exclusive_lock(self, environment: Path) -> Iterator[bool]:
        descriptor = self._lock_file(environment.name)
        try:
            yield _try_lock(descriptor)
        finally:
            os.close(descriptor)

    def _lock_file(self, name: str) -> int:
        """Open a lock file. None is ever deleted: one process could wait on the old, and another lock the new."""
        try:
            (self.directory / "locks").mkdir(parents=True, exist_ok=True)
            return os.open(self.directory / "locks" / name, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise GpuDoctorError(
                f"Cannot write to {self.directory}: {error.strerror}.",
                "Set XDG_CACHE_HOME to a folder of your own.",
            ) from None


def discard(environment: Path) -> None:
    """Delete an environment. The receipt goes first, so that what is half deleted never passes for proven."""
    try:
        for part in (environment / ".gpudoctor", environment):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(storage.long_path(part))
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot delete {environment}: {error.strerror or error}.", "Delete that folder by hand."
        ) from None


def _try_lock(descriptor: int) -> bool:
    try:
        return lock(descriptor, wait=False)
    except OSError as error:
        raise GpuDoctorError(
            f"The cache's file system cannot lock files: {error.strerror}.",
            "Set XDG_CACHE_HOME to a folder on a local disk.",
        ) from None


def _size(environment: Path) -> int:
    total = 0
    for directory, _, names in os.walk(environment):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{directory}/{name}").st_size
    return total

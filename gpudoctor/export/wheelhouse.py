"""The directory that is being filled. A file appears in it only when it is whole and checked."""

import contextlib
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock
from msgspec.structs import replace

from gpudoctor.index.client import IndexClient, Wheel, file_name
from gpudoctor.index.download import DownloadNetworkError, download_wheel, sha256_of, total_size
from gpudoctor.index.wheelhouse import read_manifest, write_manifest
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError
from gpudoctor.text import format_size

_PARALLEL = 4
_UNFINISHED = ".unfinished"


class Wheelhouse:
    """A directory of wheels, with a manifest of their hashes."""

    def __init__(
        self, directory: Path, client: IndexClient, on_progress: Callable[[str, int, int], None]
    ) -> None:
        self.directory = directory
        self._client = client
        self._on_progress = on_progress
        self.manifest = read_manifest(directory)
        self.fetched_bytes = 0
        self.failed: list[Wheel] = []
        """The files that their sources did not deliver in the last `add`."""
        self._checked: set[Path] = set()
        self._counting = threading.Lock()
        self._stop = threading.Event()

    def add(self, wheels: Sequence[Wheel], indexes: Mapping[str, str] = {}) -> list[Path]:
        """Download files, and return their paths.

        Each package in `indexes` goes into a subdirectory that stands for its index.
        """
        self.failed = []
        paths = []
        for wheel in wheels:
            paths.append(self._subdirectory(indexes.get(wheel.file.package)) / _safe_name(wheel))
        downloads = list(zip(wheels, paths, strict=True))
        self._check_space([wheel for wheel, path in downloads if not path.exists()])
        try:
            self._download_all(downloads)
        finally:
            write_manifest(self.directory, replace(self.manifest, files=self.manifest.files.copy()))
        return paths

    def _download_all(self, work: list[tuple[Wheel, Path]]) -> None:
        """Download in parallel. One failure stops no other file, and Ctrl-C waits for no server."""
        failures: list[Exception] = []
        pending = iter(work)

        def worker() -> None:
            for wheel, path in pending:
                try:
                    self._download(wheel, path)
                except Exception as error:
                    failures.append(error)

        threads = [threading.Thread(target=worker, daemon=True) for _ in range(_PARALLEL)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.2)  # on Windows, Ctrl-C cannot end a wait without a limit
        except BaseException:
            self._stop.set()
            raise
        if failures:
            raise min(failures, key=lambda error: isinstance(error, AttemptError))

    def has_other_file_named_like(self, wheel: Wheel) -> bool:
        """Tell whether the top directory has a different file under this wheel's name."""
        return self._is_another_file(self.directory / _safe_name(wheel), wheel)

    def _subdirectory(self, index: str | None) -> Path:
        if index is None:
            return self.directory
        name = re.sub(r"[^\w.]+", "-", index.partition("://")[2], flags=re.ASCII).strip("-.")
        return self.directory / self.manifest.indexes.setdefault(index, name)

    def _key(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _is_another_file(self, path: Path, wheel: Wheel) -> bool:
        """Tell whether another build's file has this name."""
        recorded = self.manifest.files.get(self._key(path))
        return bool(recorded and wheel.sha256 and recorded != wheel.sha256 and path.exists())

    def _download(self, wheel: Wheel, path: Path) -> None:
        if self._is_another_file(path, wheel):
            raise AttemptError("conflict", f"{path} came from another source; use a new folder")
        if path in self._checked or self._stop.is_set():
            return
        recorded = self.manifest.files.get(self._key(path))
        present = sha256_of(path) if path.exists() else None
        if present is None or present not in (wheel.sha256, recorded):
            unfinished = self.directory / _UNFINISHED / f"{self._key(path).replace('/', '-')}.part"
            try:
                digest = download_wheel(wheel, unfinished, self._client, self._progress_of(wheel), self._stop)
            except DownloadNetworkError:
                self.failed.append(wheel)
                raise
            if present not in (None, digest) and recorded is None:
                raise AttemptError(
                    "conflict",
                    f"{path} differs from the file on {wheel.source}, "
                    "and gpudoctor did not download it, so it is not replaced",
                )
            path.parent.mkdir(exist_ok=True)
            unfinished.replace(path)
            present = digest
        self.manifest.files[self._key(path)] = present
        self._checked.add(path)

    def _progress_of(self, wheel: Wheel) -> Callable[[int, int, int], None]:
        def progress(new: int, done: int, total: int) -> None:
            with self._counting:
                self.fetched_bytes += new
                self._on_progress(wheel.file.package, done, total)

        return progress

    def _check_space(self, missing: Sequence[Wheel]) -> None:
        begun = sum(path.stat().st_size for path in (self.directory / _UNFINISHED).glob("*.part"))
        needed = total_size(missing, self._client) - begun
        free = shutil.disk_usage(self.directory).free
        if needed > free:
            raise GpuDoctorError(
                f"The next build needs {format_size(needed)} in {self.directory}, which has {format_size(free)} free.",
                "Free some space and run this again; it continues where it stopped.",
            )


def _safe_name(wheel: Wheel) -> str:
    name = file_name(wheel.file.url)
    if not re.fullmatch(r"\w[\w.+!-]*", name):
        raise AttemptError("unavailable", f"{wheel.source} gives {wheel.file.package} the file name {name!r}")
    return name


@contextlib.contextmanager
def open_wheelhouse(
    directory: Path, client: IndexClient, on_progress: Callable[[str, int, int], None]
) -> Iterator[Wheelhouse]:
    """Create and lock a wheelhouse for as long as it is being filled."""
    unfinished = directory / _UNFINISHED
    try:
        unfinished.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / ".lock", blocking=False):
            yield Wheelhouse(directory, client, on_progress)
            with contextlib.suppress(OSError):  # it stays if there is something to resume
                unfinished.rmdir()
    except filelock.Timeout:
        raise GpuDoctorError(
            f"Another gpudoctor is downloading into {directory}.", "Wait for it to finish."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot write to {directory}: {error.strerror}.",
            "Check its permissions and free space, and run this again; it continues where it stopped.",
        ) from None

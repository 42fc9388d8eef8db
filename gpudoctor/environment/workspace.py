"""An environment's `.gpudoctor` directory, which holds all of gpudoctor's bookkeeping, and its lock."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from gpudoctor.model.errors import GpuDoctorError

DIRECTORY_NAME = ".gpudoctor"
_PROGRAMS_NAMED = 6


class BusyError(GpuDoctorError):
    """Another gpudoctor holds the environment's lock."""


def file_in_use_error(prefix: Path, problem: str) -> GpuDoctorError:
    """Return the error for a file that may not be replaced. It names what to close, where Windows tells."""
    hint = "Close any Python or notebook that uses this environment, and check its permissions."
    if sys.platform == "win32":
        from gpudoctor.system.win32.holders import running_from

        programs = [f"{name} (process {number})" for number, name in sorted(running_from(prefix).items())]
        if programs:
            names = ", ".join(programs[:_PROGRAMS_NAMED])
            hint = f"Close {names}, then run this again: Windows cannot replace files in use."
        elif Path(sys.prefix) == prefix:
            hint += " gpudoctor runs from it too, and may hold that file: install gpudoctor elsewhere."
    return GpuDoctorError(f"{problem}. The environment is unchanged.", hint)


class Workspace:
    """The paths of gpudoctor's files. They lie inside the environment, so that links and renames work."""

    def __init__(self, prefix: Path, history_file: Path | None = None) -> None:
        self.prefix = prefix
        self.folder = prefix / DIRECTORY_NAME
        self.stage = self.folder / "stage"
        self.journal = self.folder / "journal.json"
        self.last_change = self.folder / "last-change.json"
        self.project_diff = self.folder / "pyproject.diff"
        self.attempts = history_file or self.folder / "attempts.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the environment's lock. The kernel keeps it, so it ends with its process, however that ends."""
        import filelock

        lock = filelock.FileLock(self.folder / "lock", blocking=False)
        try:
            self.folder.mkdir(exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(
                f"Another gpudoctor is changing {self.prefix}.", "Wait for it to finish, then run this again."
            ) from None
        except OSError as error:
            raise GpuDoctorError(
                f"Cannot write to {self.prefix}: {error.strerror}. Nothing was changed.",
                "Use an environment of your own: `python3 -m venv DIR`, then --python DIR.",
            ) from None
        try:
            yield
        finally:
            lock.release()

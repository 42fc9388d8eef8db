"""Turns an error that nothing expected into one line and a log file."""

import contextlib
import errno
import os
import platform
import sys
import tempfile
import time
import traceback
from pathlib import Path

from gpudoctor import __version__
from gpudoctor.cli.verbose import HIDDEN, command_line
from gpudoctor.model.errors import GpuDoctorError, UnexpectedError
from gpudoctor.system import paths
from gpudoctor.text import environment_secrets, hide_secrets

_KEPT_LOGS = 20
_LONGEST_LINE = 200


def explained(error: Exception, arguments: list[str]) -> GpuDoctorError:
    """Return the error to show for an unexpected exception, and save its traceback without secrets."""
    if isinstance(error, OSError):
        system_error = _system_error(error)
        if system_error is not None:
            return system_error
    message = f"gpudoctor failed unexpectedly: {_summary(error)}"
    request = "Please report it, with these details and the output of `gpudoctor report`."
    details = _details(error, arguments)
    log = _save(details)
    if log is None:
        return UnexpectedError(message, f"No log could be written.\n{details}\n{request}", None)
    return UnexpectedError(message, f"The details are in {log}\n{request}", str(log))


def _without_secrets(lines: list[str]) -> str:
    return hide_secrets("".join(lines), environment_secrets(os.environ), HIDDEN)


def _summary(error: Exception) -> str:
    text = _without_secrets(traceback.format_exception_only(error))
    line = " ".join(text.split())
    if len(line) > _LONGEST_LINE:
        return f"{line[:_LONGEST_LINE]}..."
    return line


def _system_error(error: OSError) -> GpuDoctorError | None:
    """Return an ordinary error if the cause is a full disk or a deleted working directory, and so no bug."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return GpuDoctorError(
            f"Cannot write {error.filename or 'the output'}: {error.strerror}.",
            "Free some space, then run this again.",
        )
    try:
        os.getcwd()
    except FileNotFoundError:
        return GpuDoctorError(
            "The current folder no longer exists.", "Use `cd` to go to a folder that exists."
        )
    return None


def _details(error: Exception, arguments: list[str]) -> str:
    about = (
        f"gpudoctor {__version__}, Python {platform.python_version()}, {sys.platform} {platform.machine()}"
    )
    trace = _without_secrets(traceback.format_exception(error))
    return f"{about}\n{command_line(['gpudoctor', *arguments])}\n\n{trace}"


def _save(details: str) -> Path | None:
    """Write the log among the user's logs, or else among the temporary files. Only the user can read it."""
    with contextlib.suppress(OSError, RuntimeError, ImportError):  # a container's user may have no home
        directory = paths.logs()
        for old in sorted(directory.glob("gpudoctor-*.log"))[: 1 - _KEPT_LOGS]:
            old.unlink(missing_ok=True)
        return _write(details, directory)
    with contextlib.suppress(OSError):
        return _write(details, None)
    return None


def _write(details: str, directory: Path | None) -> Path:
    descriptor, name = tempfile.mkstemp(".log", time.strftime("gpudoctor-%Y%m%d-%H%M%S-"), directory)
    with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(details)
    return Path(name)

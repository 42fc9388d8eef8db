"""Runs a script in the foreground, as if the shell had started it. `process.run` is for gpudoctor's own tools."""

import os
import sys
from collections.abc import Sequence

from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.system import exit_codes
from gpudoctor.system.host import user_environment

if sys.platform == "win32":
    from gpudoctor.run.windows import foreground
else:
    from gpudoctor.run.posix import foreground


class ScriptExit(Record):
    """How a script ended."""

    code: int
    """The exit status, negative for a signal."""
    tail: bytes
    """The end of what it wrote to standard error."""

    @property
    def status(self) -> int:
        """The exit status as a shell gives it."""
        return self.code if self.code >= 0 else 128 - self.code

    @property
    def signal_name(self) -> str | None:
        """The name of the signal that ended it; on Windows, of its NTSTATUS."""
        return exit_codes.name_of(self.code)


def launch(python: str, prefix: str, arguments: Sequence[str], stdout_to_stderr: bool = False) -> ScriptExit:
    """Run a script to its end. Afterwards, or if this process is killed, all that it started is ended too."""
    try:
        code, tail = foreground([python, *arguments], _activated(python, prefix), stdout_to_stderr)
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot start {python}: {error.strerror}.", "Name another with --python."
        ) from None
    return ScriptExit(code, tail)


def _activated(python: str, prefix: str) -> dict[str, str]:
    """Return the variables of the activated environment, so that a script's `python` and `torchrun` are its."""
    environment = user_environment()
    directory = os.path.dirname(python)
    path = environment.get("PATH", os.defpath)
    if path.split(os.pathsep)[0] != directory:
        environment["PATH"] = f"{directory}{os.pathsep}{path}"
    if os.path.exists(f"{prefix}/pyvenv.cfg"):
        environment["VIRTUAL_ENV"] = prefix
    else:
        environment.pop("VIRTUAL_ENV", None)
    return environment

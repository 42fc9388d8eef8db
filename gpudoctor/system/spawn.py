"""Starts a child process so that it cannot outlive gpudoctor. `process.run` follows it and reads its output.

This module uses only the standard library, so that a child can start before gpudoctor's slower imports.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Child = subprocess.Popen[bytes]

PROBE_GRACE_S = 0.2
"""How long to wait for a probe that was killed. One that is stuck in a driver may never end."""


class StartedChild(NamedTuple):
    """A running child, and the descriptor from which both of its output streams are read."""

    child: Child
    reader: int
    cleanup: contextlib.ExitStack
    """Closing it kills the child and all that the child has started."""


_started_ahead: dict[tuple[str | Path, ...], StartedChild] = {}


def start(
    command: Sequence[str | Path],
    grace: float,
    terminal: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> StartedChild:
    """Start a command, or take over the process that `start_ahead` has started for it. Raises OSError."""
    if not terminal and env is None and cwd is None:
        waiting = _started_ahead.pop(tuple(command), None)
        if waiting:
            return waiting

    reader, writer = _open_pipe(terminal)
    cleanup = contextlib.ExitStack()
    try:
        streams = {"stdin": subprocess.DEVNULL, "stdout": writer, "stderr": writer}
        child = cleanup.enter_context(_child_process(command, grace, env=env, cwd=cwd, **streams))
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)
    return StartedChild(child, reader, cleanup)


def start_ahead(command: Sequence[str]) -> None:
    """Start a probe's command now, for one later `start` of the same command to take over."""
    with contextlib.suppress(OSError):  # the later `start` tries again, and its caller reports the error
        _started_ahead[tuple(command)] = start(command, PROBE_GRACE_S)


@atexit.register
def end_unused() -> None:
    """Kill the children that were started ahead and never taken over."""
    for command in list(_started_ahead):
        unused = _started_ahead.pop(command, None)  # a probe's thread may have taken it meanwhile
        if unused:
            unused.cleanup.close()
            os.close(unused.reader)


def _open_pipe(terminal: bool) -> tuple[int, int]:
    """Return the reading and writing ends of a pseudo-terminal if one is wanted and available, else of a pipe."""
    if not terminal:
        return os.pipe()
    if sys.platform == "win32":
        from gpudoctor.system.win32.terminal_pipe import open_terminal_pipe

        with contextlib.suppress(OSError):
            return open_terminal_pipe()
    else:
        import fcntl
        import struct
        import termios

        with contextlib.suppress(OSError):  # some containers have no /dev/pts
            reader, writer = os.openpty()
            fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("HHHH", 200, 400, 0, 0))
            return reader, writer
    return os.pipe()


def wait_for_exit(child: Child, timeout: float | None) -> bool:
    """Wait for a child to end, and return whether it did so in time."""
    try:
        child.wait(timeout)
    except subprocess.TimeoutExpired:
        return False
    return True


if sys.platform == "win32":

    @contextlib.contextmanager
    def _child_process(command: Sequence[str | Path], grace: float, **options: Any) -> Iterator[Child]:
        """Start a child in a Job Object, and end the job on the way out."""
        from gpudoctor.system.win32.jobs import JobObject

        job = JobObject(command, unattended=True, **options)
        try:
            yield job.child
        finally:
            job.end(grace)

else:

    @contextlib.contextmanager
    def _child_process(command: Sequence[str | Path], grace: float, **options: Any) -> Iterator[Child]:
        """Start a child, and kill its process group on the way out, or if this process dies first."""
        child = subprocess.Popen(command, start_new_session=True, **options)
        watchdog = None
        try:
            with contextlib.suppress(OSError):  # distroless images have no shell
                # `read` returns when the pipe closes, which only our death does.
                watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", 'read -r line; kill -s KILL -- "-$0"', str(child.pid)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            if watchdog:
                watchdog.kill()
                watchdog.communicate()
            wait_for_exit(child, grace)

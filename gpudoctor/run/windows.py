"""A script in the foreground on Windows, where a Job Object does the supervisor's work."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

from gpudoctor.run.screen import written_since

assert sys.platform == "win32"

from gpudoctor.system.win32 import console
from gpudoctor.system.win32.jobs import JobObject

_KEPT_BYTES = 256 << 10
_STDOUT = 1
_STDERR = 2
_GRACE_PERIOD_S = 5.0


def foreground(
    command: Sequence[str], environment: Mapping[str, str], stdout_to_stderr: bool
) -> tuple[int, bytes]:
    """Run a script, and return its exit status and the end of its standard error."""
    before = console.rows()
    if before is not None:
        # Through a pipe, progress bars and colours would go dead.
        code = _run(command, environment, _STDERR if stdout_to_stderr else None, None)
        return code, written_since(before, console.rows() or []).encode(errors="replace")
    reader, writer = os.pipe()
    kept = bytearray()
    relay = threading.Thread(target=_relay, args=(reader, kept), daemon=True)
    relay.start()
    stdout = writer if stdout_to_stderr or _streams_share_a_file() else None
    try:
        code = _run(command, environment, stdout, writer)
    finally:
        os.close(writer)
    relay.join()
    return code, bytes(kept[-_KEPT_BYTES:]).replace(b"\r\n", b"\n")


def _run(
    command: Sequence[str], environment: Mapping[str, str], stdout: int | None, stderr: int | None
) -> int:
    with _leaving_interrupts_to_the_script():
        job = JobObject(command, unattended=False, stdout=stdout, stderr=stderr, env=environment)
        try:
            return job.child.wait()
        finally:
            job.end(_GRACE_PERIOD_S)


@contextlib.contextmanager
def _leaving_interrupts_to_the_script() -> Iterator[None]:
    """The console gives Ctrl-C and Ctrl-Break to both processes, and the script may want to save its work."""
    before = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGBREAK)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _streams_share_a_file() -> bool:
    """Tell whether both streams go to one file. Then both take the relay, so that their lines stay in order."""
    with contextlib.suppress(OSError):
        return bool(os.fstat(_STDOUT).st_ino) and os.path.sameopenfile(_STDOUT, _STDERR)
    return False


def _relay(reader: int, kept: bytearray) -> None:
    # If nobody reads our standard error any more, the pipe closes, so that the script finds that out too.
    with open(reader, "rb", 0) as pipe, contextlib.suppress(OSError):
        while piece := pipe.read(1 << 16):
            kept += piece
            del kept[:-_KEPT_BYTES]
            while piece:
                piece = piece[os.write(_STDERR, piece) :]

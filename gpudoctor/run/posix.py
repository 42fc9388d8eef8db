"""A script in the foreground on Linux and macOS: its signals, its terminal and its supervisor."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

assert sys.platform != "win32"

from gpudoctor.run.relay import StderrRelay

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_PASSED_ON = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
)  # fmt: skip


def foreground(
    command: Sequence[str], environment: Mapping[str, str], stdout_to_stderr: bool
) -> tuple[int, bytes]:
    """Run a script, and return its exit status, negative for a signal, and the end of its standard error."""
    # One that is ignored, as under nohup, stays so.
    signals = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    relay = StderrRelay()
    stdout = relay.writer if stdout_to_stderr or relay.shares_stdout else None
    our_socket, their_socket = socket.socketpair()
    with contextlib.closing(relay), our_socket, _passing_on(signals, our_socket, relay) as wakeup:
        try:
            with their_socket:
                supervisor = _start_supervisor(
                    command, environment, signals, their_socket, stdout, relay.writer
                )
        finally:
            os.close(relay.writer)
        wait_status = _relay_until_exit(our_socket, wakeup, relay)
        supervisor.wait()
        while relay.open and relay.pump():
            pass
    if wait_status is None:
        return supervisor.returncode, relay.tail
    return os.waitstatus_to_exitcode(wait_status), relay.tail


def _start_supervisor(
    command: Sequence[str],
    environment: Mapping[str, str],
    signals: Sequence[signal.Signals],
    connection: socket.socket,
    stdout: int | None,
    stderr: int,
) -> subprocess.Popen[bytes]:
    """Start the process that starts the script.

    On Linux its source is named by a descriptor, so that its command line is little more than the script's,
    and `pkill` finds both or neither: a signal that it gets is taken to have reached the script.
    """
    with _SUPERVISOR.open("rb") as source, _blocked(signals):
        connection.set_inheritable(True)
        path = str(_SUPERVISOR)
        if sys.platform == "linux":
            os.set_inheritable(source.fileno(), True)
            path = f"/proc/self/fd/{source.fileno()}"
        numbers = " ".join(str(number.value) for number in signals)
        return subprocess.Popen(
            [command[0], "-IS", path, str(connection.fileno()), numbers, *command],
            stdout=stdout,
            stderr=stderr,
            env=environment,
            close_fds=False,  # the shell may have opened more than three for the script
        )


def _relay_until_exit(supervisor: socket.socket, wakeup: int, relay: StderrRelay) -> int | None:
    """Pass on standard error until the script ends. Return its wait status, or None if the supervisor died."""
    while True:
        descriptors = [supervisor.fileno(), wakeup]
        if relay.open:
            descriptors.append(relay.reader)
        ready, _, _ = select.select(descriptors, [], [])
        if supervisor.fileno() in ready:
            break
        if wakeup in ready:
            os.read(wakeup, 4096)
        if relay.open and relay.reader in ready:
            relay.pump()
    try:
        return int(supervisor.recv(32))
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def _passing_on(signals: Sequence[int], supervisor: socket.socket, relay: StderrRelay) -> Iterator[int]:
    """Send signals on to the supervisor, and yield a descriptor that becomes readable at each.

    Python runs no handler for a signal that comes just before a wait, so the wait has to include it.
    """

    def pass_on(number: int, frame: object) -> None:
        if number == signal.SIGWINCH:
            relay.resize()  # the script may have asked for the size too early, so it is told again
        with contextlib.suppress(OSError):
            supervisor.send(bytes([number]), socket.MSG_DONTWAIT)

    before = {number: signal.signal(number, pass_on) for number in (*signals, signal.SIGWINCH)}
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    earlier = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    try:
        yield woken
    finally:
        signal.set_wakeup_fd(earlier)
        os.close(woken)
        os.close(waker)
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _blocked(signals: Sequence[int]) -> Iterator[None]:
    """Block signals. The supervisor inherits this, and so survives one that comes before its handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

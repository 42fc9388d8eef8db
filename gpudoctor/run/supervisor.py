"""The script's parent: `python supervisor.py SOCKET SIGNALS COMMAND...`. It imports nothing of gpudoctor's.

It is a process of its own so that it can end all that the script started even after gpudoctor was killed.
gpudoctor writes each signal that it gets to the socket as a byte, and reads the script's wait status there.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
import time

assert sys.platform != "win32"

_LINUX = sys.platform == "linux"
_POLL_INTERVAL_S = 2.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SAME_SIGNAL_S = 2.0
_STEPS = ((0, 1.0), (signal.SIGTERM, 2.0), (signal.SIGKILL, 5.0))
"""The signals for what the script leaves behind, each with the seconds to wait. The first sends nothing:
processes that free shared memory get a moment to end by themselves."""


def prctl(option: int, value: int) -> None:
    """Call Linux's prctl, and do nothing elsewhere."""
    if _LINUX:
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


class Descendants:
    """What the script has started, on macOS. Orphans go to launchd there, so they must be noted beforehand."""

    def __init__(self) -> None:
        self.start_times: dict[int, str] = {}
        """Each is known by its start time too, since process IDs are used again."""

    def refresh(self) -> set[int]:
        """Note the descendants that are alive now, and return them."""
        alive = list_processes()
        if not alive:
            return set()
        members = {os.getpid()}
        for pid, (_, start_time) in alive.items():
            if self.start_times.get(pid) == start_time:
                members.add(pid)
        while True:
            children = {pid for pid, (parent, _) in alive.items() if parent in members}
            if children <= members:
                break
            members |= children
        members.remove(os.getpid())
        self.start_times = {pid: alive[pid][1] for pid in members}
        return members

    def end(self) -> None:
        """End them all, with ever stronger signals."""
        for number, seconds in _STEPS:
            if not self.start_times:
                return
            deadline = time.monotonic() + seconds
            for pid in self.refresh():
                send_signal(pid, number)
            while self.start_times and self.refresh() and time.monotonic() < deadline:
                time.sleep(0.05)


def list_processes() -> dict[int, tuple[int, str]]:
    """Return the parent and the start time of each live process, as `ps` gives them."""
    import subprocess

    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart="]
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as ps:
            listing = ps.communicate()[0].decode("latin-1")
    except OSError:
        return {}
    processes = {}
    for line in listing.splitlines():
        fields = line.split(None, 3)
        if len(fields) < 4:
            continue
        pid, parent, state, start_time = fields
        if not state.startswith("Z") and int(pid) != ps.pid:
            processes[int(pid)] = (int(parent), start_time)
    return processes


def send_signal(pid: int, number: int) -> None:
    """Signal a process, unless it has ended or runs as another user."""
    try:
        os.kill(pid, number)
    except OSError:
        return


def start(command: list[str], signals: list[int]) -> int:
    """Start the script as a child, and return its process ID."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # or this process's handlers could swallow the script's
    script = os.fork()
    if script:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        return script
    try:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        os.execv(command[0], command)
    finally:
        os._exit(127)


class SignalLog:
    """The signals that this process has received.

    Ctrl-C, and any signal for the process group, reaches the script by itself, and must not be sent again.
    This process is in the group too, so a signal that only gpudoctor got is one that the script did not.
    """

    def __init__(self, signals: list[int]) -> None:
        self._times: dict[int, list[float]] = {number: [] for number in signals}
        for number in signals:
            signal.signal(number, self._record)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        for times in self._times.values():
            times.clear()  # the script was not there yet

    def take(self, number: int) -> bool:
        """Tell whether this signal has just been received here too, and count it off."""
        now = time.monotonic()
        recent = [then for then in self._times.get(number, ()) if now - then < _SAME_SIGNAL_S]
        self._times[number] = recent[1:]
        return bool(recent)

    def _record(self, number: int, frame: object) -> None:
        self._times[number].append(time.monotonic())


def supervise(socket: int, signals: list[int], command: list[str], descendants: Descendants | None) -> int:
    """Run the script, pass gpudoctor's signals on to it, and return its wait status."""
    wakeup, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.set_wakeup_fd(wakeup_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    received = SignalLog(signals)
    script = start(command, signals)
    descriptors = [wakeup, socket]
    timeout = _POLL_INTERVAL_S if descendants else None
    while True:
        ready, _, _ = select.select(descriptors, [], [], timeout)
        if descendants and (not ready or socket in ready):
            descendants.refresh()
        if wakeup in ready:
            os.read(wakeup, 4096)
        if socket in ready and not pass_on_signals(socket, script, received):
            os.kill(script, signal.SIGKILL)
            descriptors.remove(socket)
        status = reap_children(script)
        if status is not None:
            return status


def pass_on_signals(socket: int, script: int, received: SignalLog) -> bool:
    """Send the script the signals that only gpudoctor got. Return False if gpudoctor has been killed."""
    numbers = os.read(socket, 4096)
    for number in numbers:
        if not received.take(number):
            os.kill(script, number)
    return bool(numbers)


def reap_children(script: int) -> int | None:
    """Collect the children that have ended, and return the script's wait status if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == script:
            return status


def children() -> set[int]:
    """Return this process's children, on Linux."""
    found = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields_after_name = file.read().rpartition(b")")[2].split()
            parent = int(fields_after_name[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.add(int(name))
    return found


def end_orphans() -> None:
    """End what the script left behind, on Linux. Each orphan becomes our child, whatever its session."""
    for number, seconds in _STEPS:
        deadline = time.monotonic() + seconds
        signalled: set[int] = set()
        while time.monotonic() < deadline:
            try:
                ended, _ = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if ended:
                continue
            if number:
                for child in children() - signalled:
                    signalled.add(child)
                    send_signal(child, number)
            time.sleep(0.01)


def main(socket: str, signals: str, *command: str) -> None:
    """Supervise a command, end what it leaves behind, and send its wait status to gpudoctor."""
    descendants = None
    if _LINUX:
        os.close(int(sys.argv[0].rpartition("/")[2]))  # this file
    else:
        descendants = Descendants()
    os.set_inheritable(int(socket), False)
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        status = supervise(int(socket), list(map(int, signals.split())), list(command), descendants)
    finally:
        if descendants:
            descendants.end()
        else:
            end_orphans()
    try:
        os.write(int(socket), b"%d" % status)
    except OSError:  # gpudoctor is gone
        return


if __name__ == "__main__":
    main(*sys.argv[1:])

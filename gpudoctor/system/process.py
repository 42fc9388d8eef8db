"""The one way that gpudoctor runs other programs: argument lists, deadlines, and no orphans."""

import ast
import contextlib
import io
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpudoctor.model.record import Record
from gpudoctor.system import exit_codes, spawn

CHILD_DEADLINE_S = 8.0
"""A server's driver takes several seconds to wake its GPUs; the whole command must answer within ten."""

MESSAGE_PREFIX = "@gpudoctor "
"""Starts each line that a child addresses to gpudoctor, in JSON or as a Python literal.

Drivers print what they like around those lines.
"""

_KILL_GRACE_S = 5.0
_POLL_S = 0.2
_DRAIN_S = 2.0


class Finished(Record):
    """How a child process ended, and what it wrote."""

    code: int | None
    """The exit status, negative for a signal; None if the child outlived SIGKILL."""
    timed_out: bool
    output: str
    """The end of standard output and error, without the messages."""
    messages: tuple[dict[str, Any], ...]

    @property
    def _aborted_on_windows(self) -> bool:
        """On Windows abort() may exit with a plain 3, and only faulthandler's message tells it from exit(3)."""
        return self.code == 3 and "Fatal Python error: Aborted" in self.output

    @property
    def crashed(self) -> bool:
        """Return whether a signal or a fault ended it, and not a time-out or its own choice."""
        if self.timed_out or self.code is None:
            return False
        return self.code < 0 or exit_codes.is_fault(self.code) or self._aborted_on_windows

    @property
    def ending(self) -> str:
        """Return how it ended, for people: `SIGSEGV` or `exit status 1`."""
        if self._aborted_on_windows:
            return "abort()"
        return exit_codes.name_of(self.code or 0) or f"exit status {self.code}"

    @property
    def last_line(self) -> str:
        """Return the last line of its output, shortened."""
        return self.output.strip().rpartition("\n")[2].strip()[:300]


class _Transcript:
    """Sorts a child's lines into messages and other output, and passes each to its callback."""

    def __init__(
        self,
        on_message: Callable[[dict[str, Any]], None] | None,
        on_line: Callable[[str], None] | None,
        kept_characters: int,
        timeout: float | None,
        timeout_after: Callable[[dict[str, Any]], float] | None,
    ) -> None:
        self.timeout = timeout
        self._timeout_after = timeout_after
        self.messages: list[dict[str, Any]] = []
        self.output = io.StringIO()  # adding to a string would copy all of it for each line
        self._on_message = on_message
        self._on_line = on_line
        self._kept_characters = kept_characters
        self._last_message_at = time.monotonic()

    def add(self, line: str) -> None:
        """Record one line."""
        message = _parse_message(line)
        if message is not None:
            self.messages.append(message)
            self._last_message_at = time.monotonic()
            if self._timeout_after:
                self.timeout = self._timeout_after(message)
            if self._on_message:
                self._on_message(message)
            return
        self.output.write(line + "\n")
        if self.output.tell() > 2 * self._kept_characters:
            kept = self.output.getvalue()[-self._kept_characters :]
            self.output = io.StringIO()
            self.output.write(kept)
        if self._on_line:
            self._on_line(line)

    def is_overdue(self) -> bool:
        """Return whether the last message, or else the start, is longer ago than the timeout."""
        return self.timeout is not None and time.monotonic() - self._last_message_at > self.timeout


def run(
    command: Sequence[str | Path],
    *,
    timeout: float | None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_message: Callable[[dict[str, Any]], None] | None = None,
    on_line: Callable[[str], None] | None = None,
    terminal: bool = False,
    grace: float = _KILL_GRACE_S,
    kept_characters: int = 200_000,
    timeout_after: Callable[[dict[str, Any]], float] | None = None,
) -> Finished:
    """Run a command until it ends, or until `timeout` seconds pass without a message from it.

    Other output does not count as a sign of life: a hung driver may well keep logging. With `terminal`
    the child writes to a pseudo-terminal, so that it reports progress. The child and all that it started
    are killed when this returns or raises, and also if gpudoctor itself is killed.
    `timeout_after` is given each message, and returns the timeout that applies until the next one.
    """
    lines: queue.Queue[str | None] = queue.Queue(maxsize=1000)
    abandoned = threading.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(abandoned.set)
        child, reader, cleanup = spawn.start(command, grace, terminal, env, cwd)
        stack.enter_context(cleanup)
        threading.Thread(target=_pump, args=(reader, lines, abandoned), daemon=True).start()
        transcript = _Transcript(on_message, on_line, kept_characters, timeout, timeout_after)
        timed_out = not _follow(child, lines, transcript)
    output = transcript.output.getvalue()[-kept_characters:]
    return Finished(child.returncode, timed_out, output, tuple(transcript.messages))


def _follow(child: spawn.Child, lines: queue.Queue[str | None], transcript: _Transcript) -> bool:
    """Record a child's lines until it ends. Return False if it timed out instead."""
    idle_polls_after_exit = 0
    while True:
        try:
            line = lines.get(timeout=_POLL_S)
        except queue.Empty:
            # On a busy machine its last lines may still be on their way, so keep reading for a while.
            if child.poll() is not None:
                idle_polls_after_exit += 1
            if idle_polls_after_exit * _POLL_S >= _DRAIN_S:
                return True  # something that it started still holds the pipe
        else:
            if line is None:
                return spawn.wait_for_exit(child, transcript.timeout)
            transcript.add(line)
        if idle_polls_after_exit == 0 and transcript.is_overdue():
            return False


def _pump(reader: int, lines: queue.Queue[str | None], abandoned: threading.Event) -> None:
    """Put each line from a pipe on the queue, and then None. Stop early once nobody reads the queue."""

    def put(item: str | None) -> None:
        while not abandoned.is_set():
            with contextlib.suppress(queue.Full):
                lines.put(item, timeout=_POLL_S)
                return

    # A pseudo-terminal ends with EIO instead of an empty read.
    with open(reader, encoding="utf-8", errors="replace") as stream, contextlib.suppress(OSError):
        while not abandoned.is_set() and (line := stream.readline(1_000_000)):
            put(line.rstrip("\n"))
    put(None)


def _parse_message(line: str) -> dict[str, Any] | None:
    """Return the message in a line, or None if it is ordinary output."""
    _, prefix, payload = line.partition(MESSAGE_PREFIX)
    if not prefix:
        return None
    is_json = payload.startswith('{"')
    try:
        content = msgspec.json.decode(payload) if is_json else ast.literal_eval(payload)
        return msgspec.convert(content, dict[str, Any])
    except (msgspec.DecodeError, SyntaxError, ValueError, TypeError, RecursionError):
        return None

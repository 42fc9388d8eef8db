"""Divides a log by how much each line has to do with the way that it ended."""

import enum
import re
from collections.abc import Sequence

from gpudoctor.catalog.error_signatures import Markers
from gpudoctor.explain.log import FRAME, TRACEBACK, Log
from gpudoctor.model.record import Record

_LEVEL = re.compile(
    r"\b(?:(INFO|DEBUG|TRACE)|WARNING|WARN|ERROR|CRITICAL|FATAL)\b|\[(info|debug|I:\w{1,20})[\]:]"
    r"|: (I) (?:tensorflow|external)/|^(I)\d{4} "
)
_LEVEL_COLUMNS = 120
_EXCEPTION = re.compile(
    r"[ \t>│|`*-]{0,12}(?:(?:[\w.]{1,80}\.)?(?:[A-Z]\w{1,60}(?:Error|Exception|Interrupt)|Exception)(?::|\s*$)"
    r"|!!! Exception during processing|Exception Message:)"
)
_FAILURE = re.compile(r"error|failed|\bfault|abort|killed|fatal|violation", re.IGNORECASE)
_CHAINED = ("another exception occurred", "direct cause of the following exception")
_LONGEST_MESSAGE = 60
"""The most lines between a traceback's last frame and a line that still belongs to its exception."""


class Section(enum.Enum):
    """Where in a log a line stands."""

    FINAL = enum.auto()
    """The last exception and what follows it. Without one, all that follows the program's start-up."""
    BEFORE = enum.auto()
    """What leads up to the last exception."""
    STARTUP = enum.auto()
    """What the program printed before it said that it had started."""
    CHATTER = enum.auto()
    """Lines of level INFO and below, wherever they are."""


class Sections(Record):
    """A log's parts, and what it says about the program's health."""

    logs: dict[Section, Log]
    exception: str | None
    """The line of the exception that the program did not get past."""
    started: bool
    gpu_in_use: bool
    finished: bool
    """The program did its work on a GPU, and nothing was raised."""


def divide(log: Log, markers: Markers) -> Sections:
    """Return the log's sections."""
    started_at = _last_line_with(log.text, markers.started)
    after_startup = 0 if started_at is None else started_at + 1
    exception_at = _last_exception(log.lines, after_startup, markers)
    final_at = after_startup
    exception = None
    if exception_at is not None:
        final_at = _start_of_error(log.lines, exception_at, after_startup)
        exception = log.lines[exception_at]

    lines: dict[Section, list[str]] = {section: [] for section in Section}
    for number, (line, as_printed) in enumerate(zip(log.lines, log.lines_with_prefixes, strict=True)):
        if _is_chatter(line, as_printed):
            lines[Section.CHATTER].append(line)
        elif number >= final_at:
            lines[Section.FINAL].append(line)
        elif number >= after_startup:
            lines[Section.BEFORE].append(line)
        else:
            lines[Section.STARTUP].append(line)

    logs = {section: log.excerpt(part) for section, part in lines.items() if part}
    gpu_in_use = _has_any(log.text, markers.gpu_in_use)
    finished = gpu_in_use and exception is None and _ends_well(log, markers)
    return Sections(logs, exception, started_at is not None, gpu_in_use, finished)


def _ends_well(log: Log, markers: Markers) -> bool:
    """Return whether the program finished some work, and nothing failed after that."""
    finished_at = _last_line_with(log.text, markers.finished)
    if finished_at is None:
        return False
    return not any(map(_FAILURE.search, log.lines[finished_at + 1 :]))


def _has_any(text: str, signs: Sequence[str]) -> bool:
    return any(sign in text for sign in signs)


def _last_line_with(text: str, signs: Sequence[str]) -> int | None:
    position = max((text.rfind(sign) for sign in signs), default=-1)
    if position < 0:
        return None
    return text.count("\n", 0, position)


def _last_exception(lines: list[str], first: int, markers: Markers) -> int | None:
    """Return the line of the last exception that says more than that something failed above."""
    for number in reversed(range(first, len(lines))):
        if _EXCEPTION.match(lines[number]) and not _has_any(lines[number], markers.follow_up):
            return number
    return None


def _start_of_error(lines: list[str], exception_at: int, first: int) -> int:
    """Return the line where an exception's traceback starts, or that of the first one chained to it."""
    start = exception_at
    lines_of_message = 0
    for number in reversed(range(first, exception_at)):
        line = lines[number]
        if TRACEBACK in line:
            start = number
            if not _has_any(" ".join(lines[max(number - 3, 0) : number]), _CHAINED):
                break
        elif _has_any(line, _CHAINED):
            lines_of_message = _LONGEST_MESSAGE
        elif FRAME.match(line) or (lines_of_message and _EXCEPTION.match(line)):
            start = number
            lines_of_message = 0
        elif line[:1].strip():  # neither blank nor a frame's source
            if lines_of_message == 0:
                break
            lines_of_message -= 1
    return start


def _is_chatter(line: str, as_printed: str) -> bool:
    level = _LEVEL.search(as_printed, 0, _LEVEL_COLUMNS)
    if level is None or level.lastindex is None:
        return False
    # Some launchers mark all of a program's output as INFO, its tracebacks too.
    return not (_EXCEPTION.match(line) or FRAME.match(line) or TRACEBACK in line)

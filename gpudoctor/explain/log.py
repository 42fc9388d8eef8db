"""A log as people have it, reduced to what survives copying: its letters and digits, in order.

Without spaces, punctuation and line breaks, a phrase is found however it was wrapped, quoted or boxed.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from gpudoctor.catalog.patterns import WORD_START, Phrase, phrases, squeeze, squeeze_to_title_case
from gpudoctor.model.errors import UsageError
from gpudoctor.text import hide_secrets, strip_escapes

LARGEST_BYTES = 32 << 20
GAP = 150
"""The most letters and digits that ` ... ` in a phrase stands for."""
END = 128 << 10
"""How many characters at the end of a log are read word by word."""

_QUOTED = 200
# Colour codes whose escape character was lost or spelt out on the way.
_LEFTOVER_COLOURS = re.compile(r"(?:\\(?:x1b|033|u001b|e)|\^\[|[←␛\ufffd])?\[\d{1,3}(?:;\d{1,3}){0,9}m")
_PREFIXES = re.compile(
    r"""^(?:[ \t>│|]{0,40}(?:
        \[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,-]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?(?:\ -(?=\ ))?  # a time
      | \[\d{4}-\d\d-\d\d\ \d\d:\d\d\] | \d\d-\d\d\ \d\d:\d\d:\d\d\ \[?[\w./]{1,80}:\d{1,6}\]  # ComfyUI and vLLM
      | [A-Z][a-z]{2}\ [ \d]\d\ \d\d:\d\d:\d\d\ \S{1,64}\ \S{1,64}:  # syslog
      | \[\ {0,8}\d{1,9}\.\d{1,9}\] | NVRM:(?=\ [a-z(])  # the kernel's log
      | \[rank\d{1,5}\]: | \(\w{1,40}\ pid=\d{1,9}\)  # workers
      | \#\d{1,4}\ \d{1,6}\.\d{1,3} | [\w.-]{1,64}[-_]\d{1,3}\ {1,40}\|  # docker build and compose
      | \[?(?:INFO|WARNING|WARN|ERROR|DEBUG|stderr|stdout)\]?(?=\ ) | \[(?:info|warn|error)\]
    )){1,5}\ ?""",
    re.MULTILINE | re.VERBOSE,
)
# Rich and IPython list the source around each frame, with the messages of errors that were not raised.
_LISTED_SOURCE = re.compile(r"""^(?:│[ ❱]{1,8}| {2,8})\d{1,5} [ │]{2}[^\n"]{0,200}"[^\n]*""", re.MULTILINE)
TRACEBACK = "Traceback (most recent call last)"
FRAME = re.compile(r"""[ \t>│|]{0,40}File (?:".{1,400}", line \d|\S{1,400}\.py:\d)""")
_UNFINISHED = re.compile(r".{25,200}[\w,:][ │|]{0,40}")
_CONTINUATION = re.compile(r"[ \t>│|]{0,40}[a-z]{1,20}(?:[.,]?(?: |$))")


class Log:
    """A log that can be searched for phrases. A position in it is a count of letters and digits."""

    def __init__(self, text: str, translations: Mapping[str, Sequence[str]] | None = None) -> None:
        if len(text) > LARGEST_BYTES:
            raise too_large()
        text = strip_escapes(text.replace("\r\n", "\n").replace("\r", "\n"))
        text = _LISTED_SOURCE.sub("", _LEFTOVER_COLOURS.sub("", text))
        for english, others in (translations or {}).items():
            for other in others:
                text = text.replace(other, english)
        self.lines_with_prefixes = text.split("\n")
        self._index(_PREFIXES.sub("", text))

    def _index(self, text: str) -> None:
        self.text = text
        """Still readable, for the facts that need their punctuation."""
        self.lines = text.split("\n")
        self._squeezed = list(map(squeeze, self.lines))
        self._letters = b"".join(self._squeezed)
        self._first_place = functools.cache(self._letters.find)  # many phrases share a part

    def excerpt(self, lines: list[str]) -> "Log":
        """Return a log of some of this one's lines, which need no more cleaning."""
        part = Log("")
        part.lines_with_prefixes = lines
        part._index("\n".join(lines))
        return part

    def without(self, pattern: re.Pattern[str]) -> "Log":
        """Return this log with the lines that match a pattern left blank."""
        rest = self.excerpt(pattern.sub("", self.text).split("\n"))
        rest.lines_with_prefixes = self.lines_with_prefixes
        return rest

    def matches(self, pattern: str) -> bool:
        """Return whether any of the pattern's phrases occurs."""
        return any(self.find(phrase) is not None for phrase in phrases(pattern))

    def find(self, phrase: Phrase) -> int | None:
        """Return the position where the phrase first occurs."""
        must_start_word = phrase[0].startswith(WORD_START)
        first = phrase[0].removeprefix(WORD_START)
        rest = phrase[1:]
        if self._first_place(first) < 0 or any(self._first_place(part) < 0 for part in rest):
            return None
        start = self._first_place(first)
        next_part = -1
        while start >= 0:
            end = start + len(first)
            well_placed = not must_start_word or self._title_case[start : start + 1].isupper()
            if well_placed and self._continues(end, rest):
                return start
            # A common first word is skipped until the next part is near.
            if rest and next_part < end:
                next_part = self._letters.find(rest[0], end)
                if next_part < 0:
                    return None
            start = self._letters.find(first, max(start + 1, next_part - GAP - len(first)))
        return None

    def find_line(self, letters: bytes) -> int | None:
        """Return the position of the first line that holds these letters and nothing else."""
        if letters not in self._squeezed:
            return None
        return self._starts[self._squeezed.index(letters)]

    def messages(self) -> list[tuple[int, str]]:
        """Return the last lines and their positions, with wrapped sentences joined again."""
        sentences: list[tuple[int, list[str]]] = []
        for position, line in self._last_lines():
            if sentences and _UNFINISHED.fullmatch(sentences[-1][1][-1]) and _CONTINUATION.match(line):
                sentences[-1][1].append(line)
            else:
                sentences.append((position, [line]))
        return [(position, " ".join(lines)) for position, lines in sentences]

    def _last_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the last lines, without a traceback's frames or the chatter before it."""
        end = self.text[-END:]
        lines = end[max(end.find(TRACEBACK), 0) :].split("\n")
        frame_indent = None
        for number, line in enumerate(lines, len(self.lines) - len(lines)):
            indent = len(line) - len(line.lstrip(" \t>│|"))
            if FRAME.match(line):
                frame_indent = indent
            elif frame_indent is None or indent <= frame_indent:
                frame_indent = None
                yield self._starts[number], line

    def line_number(self, position: int) -> int:
        """Return the index of the line that holds the position."""
        return bisect.bisect_right(self._starts, position) - 1

    def quote(self, position: int) -> str:
        """Return the line at a position, or the part of a long line from there on, without secrets."""
        number = self.line_number(position)
        line = self.lines[number].strip()
        if len(line) > _QUOTED:
            return _without_borders(_excerpt(line, position - self._starts[number]))
        return _without_borders(hide_secrets(line))

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self._squeezed[:-1]))]

    @functools.cached_property
    def _title_case(self) -> bytes:
        return squeeze_to_title_case(self.text)

    def _continues(self, position: int, parts: Phrase) -> bool:
        for part in parts:
            position = self._letters.find(part, position, position + GAP + len(part))
            if position < 0:
                return False
            position += len(part)
        return True


def _without_borders(line: str) -> str:
    words = line.lstrip(">│| \t").rstrip("│| ").split()
    return " ".join(words)


def _excerpt(line: str, position: int) -> str:
    """Return the part of a long line that starts after `position` letters and digits, without secrets."""
    start = bisect.bisect(range(len(line)), position, key=lambda index: len(squeeze(line[: index + 1])))
    # Shorten it after the secrets are gone: half a URL would not be recognised as one.
    excerpt = hide_secrets(line[start : start + 20 * _QUOTED])
    if len(excerpt) > _QUOTED:
        excerpt = f"{excerpt[:_QUOTED]}..."
    if start > 0:
        excerpt = f"...{excerpt}"
    return excerpt


def too_large() -> UsageError:
    """Return the error for a log of more than LARGEST_BYTES."""
    return UsageError(
        f"The log is larger than {LARGEST_BYTES >> 20} MiB, which is the most that gpudoctor reads.",
        "Pass the part with the error, which is usually its end: `tail -n 1000 LOG | gpudoctor explain`.",
    )


def ends_of(text: str) -> str:
    """Return the start and the end of a long text, or all of a short one."""
    if len(text) <= 2 * END:
        return text
    return f"{text[:END]}\n{text[-END:]}"

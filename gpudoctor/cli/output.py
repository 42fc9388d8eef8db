"""Where output goes: results to standard output, everything else to standard error."""

import contextlib
import functools
import io
import json
import os
import re
import shutil
import stat
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from gpudoctor.model.errors import GpuDoctorError, UnexpectedError
from gpudoctor.model.record import Record
from gpudoctor.text import strip_escapes

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType
    from rich.text import Text

SCHEMA = 1
_UNWRAPPED_WIDTH = 10_000
_QUOTED_COMMAND = r"(?<!\S)[^\s`]*`[^`]+`[^\s`]*"
"""With the punctuation around it."""
_JOINED_SPACE = "\0"
"""Stands for a space at which a line must not end. `strip_escapes` has removed it from the text."""
_MIN_TEXT_WIDTH = 30
"""With less room than this beside its label, a text goes under it."""
_STYLE_CODES = {
    "bold": 1,
    "dim": 2,
    "red": 31,
    "green": 32,
    "yellow": 33,
    "blue": 34,
    "magenta": 35,
    "cyan": 36,
}
"""The numbers that terminals know these styles by."""

_json_is_due: bool | None = None
"""Whether --json was given and its object is not written yet. None until `prepare` is called."""
_step_results: list[dict[str, Any]] = []
"""The JSON objects of the commands that are running as steps of another, the innermost last."""


class Row(Record):
    """A label, the style and width of its column, and the text beside it."""

    label: str
    content: str
    label_style: str = "dim"
    width: int = 10


class Rows(Record):
    """Labels, and text that wraps under itself."""

    rows: tuple[Row, ...]

    def lines(self, columns: int) -> Iterator[tuple[Row, str, str]]:
        """Yield each line on a screen as its row, its label or the space under that, and its text."""
        for row in self.rows:
            indent = row.width
            if columns - indent < _MIN_TEXT_WIDTH:
                indent = min(indent, 4)
            label = row.label
            label_needs_own_line = len(label.rstrip()) >= indent > 0
            if label_needs_own_line:
                for part in _wrap(label.rstrip(), columns):
                    yield row, part, ""
                label = ""
            for line in _wrap(row.content, max(columns - indent, 1)):
                yield row, f"{label:{indent}}", line
                label = ""

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> Iterator["Text"]:
        from rich.text import Text

        for row, label, line in self.lines(options.max_width):
            yield Text.assemble((label, row.label_style), line)


def _wrap(content: str, columns: int, break_long_words: bool = True) -> list[str]:
    lines = []
    for paragraph in strip_escapes(content).split("\n"):
        if len(paragraph) <= columns:
            lines.append(paragraph)
        else:
            lines += _wrap_paragraph(paragraph, columns, break_long_words)
    return lines


def _wrap_paragraph(paragraph: str, columns: int, break_long_words: bool) -> list[str]:
    """Wrap at spaces, but not inside a `command` that fits on a line, so that it can be copied."""

    def join_words(command: re.Match[str]) -> str:
        if len(command[0]) > columns:
            return command[0]
        return command[0].replace(" ", _JOINED_SPACE)

    joined = re.sub(_QUOTED_COMMAND, join_words, paragraph)
    lines = textwrap.wrap(joined, columns, break_on_hyphens=False, break_long_words=break_long_words)
    return [line.replace(_JOINED_SPACE, " ") for line in lines]


def prepare(as_json: bool) -> None:
    """Record whether --json was given, and make the streams replace characters that they cannot encode."""
    global _json_is_due
    _json_is_due = as_json
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def emit(content: dict[str, Any]) -> bool:
    """Write the command's one JSON object if it is still due, and return whether it was written."""
    global _json_is_due
    if _step_results:
        _step_results[-1].update(content)
        return False
    if not _json_is_due:
        return False
    _json_is_due = False
    document = msgspec.to_builtins({"schema": SCHEMA, **content})
    sys.stdout.write(json.dumps(document, indent=2) + "\n")
    return True


@contextlib.contextmanager
def as_a_step() -> Iterator[dict[str, Any]]:
    """Run another command as a step of this one: collect its JSON object, and show its text as progress."""
    result: dict[str, Any] = {}
    _step_results.append(result)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield result
    finally:
        _step_results.pop()


@functools.cache
def console(stderr: bool = False) -> "Console":
    """Return the rich console for standard output or standard error."""
    from rich.console import Console

    class PipeAwareConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1, which means that an error was found

    stream = sys.stderr if stderr else sys.stdout
    return PipeAwareConsole(
        stderr=stderr,
        markup=False,  # so that a name such as `torch[device-gfx1031]` is shown as it is
        highlight=False,
        emoji=False,
        width=None if stream.isatty() else _UNWRAPPED_WIDTH,  # logs are not wrapped
        color_system=None if os.environ.get("NO_COLOR") else "auto",  # rich would still write bold and dim
    )


def columns() -> int:
    """Return the width that standard output is wrapped to."""
    if not sys.stdout.isatty():
        return _UNWRAPPED_WIDTH
    return shutil.get_terminal_size().columns or 80


def text(content: str, style: str = "") -> "Text":
    """Return a rich text without escape sequences."""
    from rich.text import Text

    return Text(strip_escapes(content), style=style, overflow="fold")


def print_stdout(content: "RenderableType" = "", style: str = "", width: int | None = None) -> None:
    """Print a result, wrapped to `width` or else to the terminal.

    Strings and `Rows` are written without rich, whose loading would be a tenth of `check`'s time.
    """
    if not isinstance(content, str | Rows):
        console().print(content)
        return
    width = width or columns()
    lines = []
    if isinstance(content, str):
        for line in _wrap(content, width):
            lines.append(_apply_style(line, style))
    else:
        for row, label, line in content.lines(width):
            styled_line = _apply_style(label, row.label_style) + line
            lines.append(styled_line.rstrip())
    verbatim("\n".join(lines) + "\n")


def _apply_style(content: str, style: str) -> str:
    """Add the escape sequences for a style such as `bold red`, if standard output takes colour."""
    if not (style and content.strip() and _uses_colour()):
        return content
    codes = "".join(f"\x1b[{_STYLE_CODES[name]}m" for name in style.split())
    return f"{codes}{content}\x1b[0m"


def _uses_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def verbatim(content: str) -> None:
    """Write to standard output without wrapping or styling, for other programs to read."""
    sys.stdout.write(content)
    sys.stdout.flush()


def print_stderr(content: "RenderableType" = "", style: str = "") -> None:
    """Print progress, a notice or anything else that is not the command's result."""
    if isinstance(content, str):
        content = text(content, style)
    console(stderr=True).print(content)


def at_terminal() -> bool:
    """Return whether a question would be seen and could be answered."""
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    try:
        mode = os.fstat(sys.stderr.fileno()).st_mode
    except (OSError, ValueError):
        return True  # it has no file descriptor, so something in this process shows it
    if sys.stderr.isatty():
        return True
    # A pipe may lead to `tee`, but a file or /dev/null hides the question.
    is_hidden = stat.S_ISREG(mode) or stat.S_ISCHR(mode)
    return not is_hidden


def ask(question: str, default: bool) -> bool:
    """Ask for a yes or a no. Without a terminal, and at the end of input, the answer is no."""
    choices = "Y/n" if default else "y/N"
    while at_terminal():
        console(stderr=True).print(text(f"{question} [{choices}] ", "bold"), end="")
        line = sys.stdin.readline()
        if not line:
            return False
        answer = line.strip().lower()
        if not answer:
            return default
        if answer in ("y", "yes"):
            return True
        if answer in ("n", "no"):
            return False
    return False


def error_as_json(error: GpuDoctorError) -> dict[str, str]:
    """Return the `error` object of the JSON output."""
    fields = {"message": error.message, "hint": error.hint}
    if isinstance(error, UnexpectedError) and error.log:
        fields["log"] = error.log
    return fields


def fail(error: GpuDoctorError, as_json: bool = False) -> None:
    """Print an error, and its JSON object if one is due.

    `as_json` counts only if the failure came before `prepare`.
    """
    if _json_is_due is None:
        prepare(as_json)
    with contextlib.suppress(OSError):  # standard output may be what has failed
        emit({"error": error_as_json(error)})
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        # No path is split, and the terminal wraps the hint, so that paths and commands can be copied whole.
        stderr = console(stderr=True)
        lines = _wrap(f"error: {error.message}", stderr.width, break_long_words=False)
        stderr.print(text("\n".join(lines), "bold red"), soft_wrap=True)
        if error.hint:
            stderr.print(text(error.hint), soft_wrap=True)


def print_note(text: str) -> None:
    """Print a line of gpudoctor's own among the script's, without rich, which is slow to import."""
    sys.stderr.write(f"gpudoctor: {strip_escapes(text)}\n")


def ask_for_paste(what: str) -> None:
    """Tell the user how to paste something, if standard input is a terminal."""
    if sys.stdin.isatty():
        end_of_input = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        print_stderr(f"Paste the {what}, then press {end_of_input} on an empty line. Ctrl-C cancels.")

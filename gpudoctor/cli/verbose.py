"""--verbose: shows each program as it is started, wherever in gpudoctor or a library that happens."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable
from typing import Any

from gpudoctor.text import environment_secrets, hide_secret_arguments, strip_escapes

HIDDEN = "<hidden>"


_is_on = False


def is_on() -> bool:
    """Return whether --verbose was given, in which case results are shown in detail too."""
    return _is_on


def show_commands() -> None:
    """Print every command that this process starts from now on."""
    global _is_on
    if not _is_on:
        _is_on = True
        sys.addaudithook(_on_audit_event)
        _show_logs()


def _show_logs() -> None:
    """Print what gpudoctor's modules log, such as uv's own account of a failure."""
    import logging  # slow to import

    def as_plain_text(record: logging.LogRecord) -> bool:
        record.msg, record.args = strip_escapes(record.getMessage()), ()
        return True

    handler = logging.StreamHandler()
    handler.addFilter(as_plain_text)
    logger = logging.getLogger("gpudoctor")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)


def command_line(words: Iterable[str]) -> str:
    """Return a command on one line, quoted as for a shell, and without secrets."""
    shown = hide_secret_arguments(words, environment_secrets(os.environ), HIDDEN)
    return shlex.join(word.replace("\n", "\\n") for word in shown)


def _on_audit_event(event: str, details: tuple[Any, ...]) -> None:
    # Whatever an audit hook raises would keep the program from starting.
    if event == "subprocess.Popen":
        with contextlib.suppress(OSError, ValueError, TypeError):
            _print_command(details[1], directory=details[2])
    elif event == "os.exec":
        with contextlib.suppress(OSError, ValueError, TypeError):
            _print_command(details[1], directory=None)


def _print_command(words: Any, directory: Any) -> None:
    if isinstance(words, str):  # on Windows they have been joined already
        words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', words)]
    line = command_line(map(os.fsdecode, words))
    if directory:
        line = f"cd {command_line([os.fsdecode(directory)])} && {line}"
    sys.stderr.write(f"+ {line}\n")
    sys.stderr.flush()

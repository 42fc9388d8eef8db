"""Reads `gpudoctor run python train.py`, which people type from habit, as `gpudoctor run train.py`."""

import os
import re

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record

_INTERPRETER = re.compile(r"(?:python3?|py|python(3\.\d+))(?:\.exe)?")
_SIMPLE_FLAGS = re.compile(r"-[bBOuq]+|-[WX].+")
_FLAGS_WITH_A_VALUE = ("-W", "-X")
USAGE = "Usage: gpudoctor run [OPTIONS] SCRIPT [ARGUMENTS], or -m MODULE in place of SCRIPT."


class CommandLine(Record):
    """What to run."""

    script: str
    arguments: list[str]
    is_module: bool
    flags: tuple[str, ...] = ()
    """The interpreter's own, such as -u."""
    version: str | None = None
    """The 3.12 of `python3.12`."""


def without_interpreter(script: str, arguments: list[str], is_module: bool) -> CommandLine:
    """Return the command line, without a leading `python` if it has one."""
    interpreter = _INTERPRETER.fullmatch(script)
    if interpreter is None or is_module or _is_a_script(script):
        return CommandLine(script, arguments, is_module)

    flags = []
    words = iter(arguments)
    for word in words:
        if word == "-m":
            is_module = True
        elif word in _FLAGS_WITH_A_VALUE:
            flags += [word, next(words, "")]
        elif _SIMPLE_FLAGS.fullmatch(word):
            flags.append(word)
        elif word.startswith("-"):
            raise UsageError(f"`gpudoctor run` cannot pass {word} to Python.", USAGE)
        else:
            return CommandLine(word, list(words), is_module, tuple(flags), interpreter[1])
    raise UsageError(f"No script follows `{script}`.", USAGE)


def _is_a_script(name: str) -> bool:
    return os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py"))

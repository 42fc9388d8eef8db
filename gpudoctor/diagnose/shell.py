"""Quoting for the commands that findings suggest.

A Machine may come from someone else's report, so its text must never be able to add to a command.
"""

import re
import shlex

from gpudoctor.model.machine import Machine

_PLAIN_IN_POWERSHELL = re.compile(r"[\w+=:./-]+", re.ASCII)
# PowerShell also ends a single-quoted string at a typographic quote.
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")
# A backtick would end the command as it is shown, and a line break would split it.
_UNSHOWABLE = re.compile(r"[`\x00-\x1f\x7f]")


def quote(word: str, machine: Machine) -> str:
    """Return the word as one literal argument for the machine's shell, which on Windows is PowerShell."""
    return quote_for(word, windows=machine.system.os == "windows")


def quote_for(word: str, windows: bool) -> str:
    """Return the word as one literal argument for PowerShell if `windows`, and else for a POSIX shell."""
    word = _UNSHOWABLE.sub("?", word)
    if not windows:
        return shlex.quote(word)
    if _PLAIN_IN_POWERSHELL.fullmatch(word):
        return word
    escaped = _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", word)
    return f"'{escaped}'"


def install_command(machine: Machine, *frameworks: str) -> str:
    """Return the command that installs the frameworks."""
    names = " ".join(quote(name, machine) for name in frameworks)
    return f"gpudoctor install {names}"

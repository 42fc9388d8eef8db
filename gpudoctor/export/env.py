"""Statements that set and unset variables, for each shell.

They hold no comment and each ends with a semicolon, because `eval $(...)` without quotes joins the lines.
"""

import re
import shlex
from collections.abc import Iterable, Mapping

_POWERSHELL_QUOTES = re.compile("['\u2018-\u201b]")
"""It takes typographic quotes for plain ones."""


def render(values: Mapping[str, str], unset: Iterable[str], shell: str) -> str:
    """Return the statements that unset some variables and set others."""
    text = ""
    for name in unset:
        text += _unset_statement(name, shell) + "\n"
    for name, value in values.items():
        text += _set_statement(name, value, shell) + "\n"
    if not text and shell == "powershell":
        return ";\n"  # Invoke-Expression refuses an empty string
    return text


def _unset_statement(name: str, shell: str) -> str:
    if shell == "fish":
        return f"set -q {name}; and set -e {name}; or true;"
    if shell == "powershell":
        return f"if (Test-Path Env:{name}) {{ Remove-Item Env:{name} }};"
    return f"unset {name};"


def _set_statement(name: str, value: str, shell: str) -> str:
    if shell == "fish":
        return f"set -gx {name} {_quote_for_fish(value)};"
    if shell == "powershell":
        return f"$env:{name} = {_quote_for_powershell(value)};"
    return f"export {name}={_quote_for_posix(value)};"


def _quote_for_posix(value: str) -> str:
    return f"'{value}'" if shlex.quote(value) == value else shlex.quote(value)  # zsh expands a bare `=word`


def _quote_for_fish(value: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"


def _quote_for_powershell(value: str) -> str:
    return "'" + _POWERSHELL_QUOTES.sub(r"\g<0>\g<0>", value) + "'"

"""The place of one message in a log: its own lines, the packages in its traceback and the files that it names."""

import re

from gpudoctor.explain.log import FRAME, Log
from gpudoctor.model.record import Record

_LINES_OF_TRACEBACK = 60
_LINES_AROUND = 3
_LONGEST_LINE = 2000

_PACKAGE_IN_PATH = re.compile(r"/(?:site-packages|dist-packages|custom_nodes)/([A-Za-z_][\w-]{0,60})")
_COMPILED_PACKAGE = re.compile(r"-packages/([A-Za-z_]\w{0,60})[\w./+-]{0,200}\.(?:so|pyd|dylib)\b")
# These only pass a call or an import on.
_PLUMBING = re.compile(r"/torch/|<frozen |/importlib/|/ctypes/|/contextlib\.py|/import_utils\.py")
_LIBRARY = r"(?<![\w.+-])([\w+-][\w.+-]{0,60}?\.(?:so(?:\.\d{1,4}){0,4}|dll|dylib|pyd))"
# The file that is absent comes before the one that wanted it.
_MISSING_LIBRARY = (
    re.compile(
        rf"""{_LIBRARY}["']?:? (?:cannot open|is not found|was not found|not found|which is missing|is missing)"""
    ),
    re.compile(
        rf"""(?:[Ll]oad|[Ll]ocate|[Oo]pen|[Ff]ind)(?: dynamic| library| module| any of)* ['"{{]?{_LIBRARY}"""
    ),
    re.compile(rf"""{_LIBRARY}["']? \(?or one of its dependencies"""),
    re.compile(rf"Library not loaded: \S{{0,200}}/{_LIBRARY}"),
)
_WANTED_MODULE = re.compile(
    r"""(?:No module named |cannot import name '?\w{1,80}'? from |[Mm]odule (?=['"][\w.]{1,200}['"] has no attr))"""
    r"""['"]?([A-Za-z_]\w{0,60})"""
)


class Site(Record):
    """What stands around one message."""

    message: str
    """Its own line and the nearest ones, with forward slashes in paths."""
    caller: str = ""
    """The innermost frame that is not plumbing, with its source line."""
    packages: tuple[str, ...] = ()
    """The packages of the traceback's frames, innermost first."""

    @property
    def text(self) -> str:
        """The caller and the message."""
        return f"{self.caller}\n{self.message}"

    @property
    def wanted_module(self) -> str | None:
        """The top-level module that is missing, or that lacks a name."""
        found = _WANTED_MODULE.search(self.message)
        return found[1] if found else None

    @property
    def compiled_package(self) -> str | None:
        """The package whose compiled file the message names."""
        found = _COMPILED_PACKAGE.search(self.message)
        return found[1] if found else None


def site_of(log: Log, position: int) -> Site:
    """Return the surroundings of the message at a position."""
    number = _message_line(log.lines, log.line_number(position))
    first = max(number - _LINES_OF_TRACEBACK, 0)
    lines = []
    for line in log.lines[first : number + _LINES_AROUND + 1]:
        lines.append(line[:_LONGEST_LINE].replace("\\\\", "/").replace("\\", "/"))
    number -= first
    frames = [index for index in range(number) if FRAME.match(lines[index])]
    if not frames:
        return Site("\n".join(lines[max(number - _LINES_AROUND, 0) :]))

    caller = ""
    packages: list[str] = []
    for index in reversed(frames):
        packages += _PACKAGE_IN_PATH.findall(lines[index])
        if not caller and not _PLUMBING.search(lines[index]):
            caller = "\n".join(lines[index : index + 2])
    message_start = max(frames[-1] + 1, number - _LINES_AROUND)
    return Site("\n".join(lines[message_start:]), caller, tuple(dict.fromkeys(packages)))


def _message_line(lines: list[str], number: int) -> int:
    """Return the line itself or, from inside a traceback, the line of its exception."""
    if not FRAME.match(lines[number]):
        return number
    last = min(number + _LINES_OF_TRACEBACK, len(lines) - 1)
    while number < last and (FRAME.match(lines[number]) or not lines[number][:1].strip()):
        number += 1
    return number


def missing_library(text: str) -> str | None:
    """Return the name of the shared library that a text says is missing, or that does not load."""
    for pattern in _MISSING_LIBRARY:
        found = pattern.search(text)
        if found:
            return found[1]
    return None

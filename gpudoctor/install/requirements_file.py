"""The syntax of pip's requirements files: continued lines, comments, options and paths."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_LONG_OPTIONS = (
    *_SHORT_OPTIONS.values(),
    "--extra-index-url",
    "--trusted-host",
    "--no-binary",
    "--only-binary",
    "--use-feature",
    *_FLAGS,
)
_COMMENT = re.compile(r"(?:^|\s)#")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_NAME_BEFORE_URL = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@")


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number: continuations joined, comments cut and `${VARIABLES}` filled in."""
    pending = ""
    first_number = 1
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if not pending:
            first_number = number
        if line.lstrip().startswith("#"):
            pending += f" {line}"
        elif line.endswith("\\"):
            pending += line[:-1]
            continue
        else:
            pending += line
        content = _COMMENT.split(pending)[0].strip()
        pending = ""
        if content:
            yield first_number, _VARIABLE.sub(_value_of_variable, content)


def _value_of_variable(match: re.Match[str]) -> str:
    return os.environ.get(match[1]) or match[0]


def parse_options(line: str) -> Iterator[tuple[str, str]]:
    """Yield the long name and the value of each option on a line. Raises ValueError if it is malformed."""
    if os.name == "nt":
        line = line.replace("\\", "\\\\")  # keep the backslashes of paths
    words = iter(shlex.split(line))
    for word in words:
        if word.startswith("--"):
            name, _, value = word.partition("=")
        else:
            name = word[:2]
            value = word[2:]
        option = _long_name(name)
        if option not in _FLAGS:
            value = value or next(words, "")
            if not value:
                raise ValueError(f"{option} needs a value")
        yield option, value


def _long_name(name: str) -> str:
    if name in _SHORT_OPTIONS:
        return _SHORT_OPTIONS[name]
    if name in _LONG_OPTIONS:
        return name
    # pip takes any unambiguous start of an option, such as --extra-index.
    matching = [option for option in _LONG_OPTIONS if option.startswith(name)]
    if len(matching) != 1:
        raise ValueError(f"pip has no option {name}")
    return matching[0]


def split_hashes(line: str) -> tuple[str, str]:
    """Return a line's requirement and its `--hash` options. Its other options are dropped."""
    options = re.search(r"\s+--\w.*", line)
    if options is None:
        return line, ""
    return line[: options.start()], "".join(re.findall(r"\s--hash[= ]\S+", options[0]))


def is_location(text: str) -> bool:
    """Tell whether a requirement is a bare path or URL, with no package's name before it."""
    start = text.partition(";")[0].strip()
    if _NAME_BEFORE_URL.match(start):
        return False
    is_path = "/" in start or os.sep in start or start.startswith(".")
    return is_path or start.endswith((".whl", ".tar.gz", ".zip"))


def file_name(location: str) -> str:
    """Return the last part of a path or URL."""
    path = urlsplit(location.strip().replace(os.sep, "/")).path
    return unquote(path.rpartition("/")[2])


def absolute_url(location: str, start: Path = Path()) -> str:
    """Return a location as a URL, since uv runs in another directory.

    As for pip, a path starts from the current directory, unless another `start` is given.
    """
    if "://" in location:
        return location
    path, bracket, extras = location.removeprefix("file:").partition("[")
    return Path(os.path.abspath(start / os.path.expanduser(path))).as_uri() + bracket + extras


def split_extras(location: str) -> tuple[str, tuple[str, ...]]:
    """Return a path or URL without its `[extras]`, and those."""
    match = re.fullmatch(r"(.*)\[([\w.,\s-]*)\]", location)
    if match is None:
        return location, ()
    return match[1], tuple(re.findall(r"[\w.-]+", match[2]))

"""Finds reports in text that has been through a browser, a mail program, a terminal or another tool's JSON."""

import contextlib
import html
import itertools
import json
import re
from typing import Any

from gpudoctor.text import strip_escapes

MARKER = "gpudoctor_report"

_START = re.compile(rf'\{{\s*(?:"schema"\s*:\s*\d+\s*,\s*)?"{MARKER}"\s*:')
_OTHER_JSON = re.compile(r'(?:^[ \t]*|=> )(?=[\[{]\s*["{]|"(?![^"\n]*":))', re.MULTILINE)
_QUOTING = re.compile(r"^(?:[ \t]{0,3}>[ \t]?)+", re.MULTILINE)
_TYPOGRAPHY = {0x201C: '"', 0x201D: '"', 0x201E: '"', 0x200B: None, 0xFEFF: None}
_MAX_DEPTH = 12
_REPAIR_DEPTH = 4
"""What one round of repairs counts towards the depth, since each goes through the whole text."""
_MAX_JSON_STARTS = 200
_DECODER = json.JSONDecoder()


class InvalidJson(str):
    """Why a text that starts as a report does is not JSON."""


Document = dict[str, Any] | InvalidJson


def find_documents(text: str, depth: int = 0) -> list[Document]:
    """Return every JSON object that has the marker, in order."""
    if MARKER not in text or depth > _MAX_DEPTH:
        return []
    text = text.replace("\xa0", " ")  # from a web page; gpudoctor's JSON is ASCII
    text = unix_line_endings(text)
    pieces = _split_at_reports(text)
    if not pieces:
        nested = _find_in_other_json(text, depth)
        if nested:
            return nested

    documents = list(map(_parse, pieces))
    if documents and all(isinstance(document, dict) for document in documents):
        return documents

    repaired = strip_escapes(_QUOTING.sub("", text)).translate(_TYPOGRAPHY)
    if not pieces:
        repaired = _without_html(repaired)
    if repaired != text:
        return find_documents(repaired, depth + _REPAIR_DEPTH) or documents

    return list(map(_parse_wrapped, pieces))


def find_in_value(value: Any, depth: int = 0) -> list[Document]:
    """Return the reports in a value that was read from JSON."""
    if isinstance(value, str):
        return find_documents(value, depth + 1)
    if isinstance(value, dict) and MARKER in value:
        return [value]
    if depth > _MAX_DEPTH:
        return []
    documents = []
    if isinstance(value, list):
        for item in value:
            documents += find_in_value(item, depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key != "stdout_lines":  # Ansible gives each output twice
                documents += find_in_value(item, depth + 1)
    return documents


def unix_line_endings(text: str) -> str:
    """Return the text with LF for every line ending. A file that was converted twice has CR CR LF."""
    return re.sub(r"\r+\n?", "\n", text)


def _split_at_reports(text: str) -> list[str]:
    starts = [found.start() for found in _START.finditer(text)]
    pieces = []
    for start, end in itertools.pairwise([*starts, len(text)]):
        pieces.append(text[start:end])
    return pieces


def _parse(text: str) -> Document:
    try:
        return dict(_DECODER.raw_decode(text)[0])
    except ValueError:
        return InvalidJson("it is cut short, edited, or mixed with other output")
    except RecursionError:
        return InvalidJson("it is nested too deeply")


def _parse_wrapped(text: str) -> Document:
    document = _parse(text)
    if isinstance(document, InvalidJson):
        return _parse(_join_wrapped_lines(text))
    return document


def _without_html(text: str) -> str:
    """Undo the highlighting and the entities of a saved web page, if the report is in one."""
    if not re.search(rf"&(?:quot|#34|#x22);{MARKER}", text):
        return text
    return html.unescape(re.sub(r"</?span[^<>]*>", "", text))


def _join_wrapped_lines(text: str) -> str:
    """Undo wrapping. A terminal, or srun, breaks a line where it is full; a mail program, in place of a space."""
    lines = text.partition("\n```")[0].split("\n")
    lengths = list(map(len, lines[:-1]))
    width = max(lengths, default=0)
    has_fixed_width = width > 0 and 2 * lengths.count(width) > len(lengths)
    joined = []
    for index, line in enumerate(lines):
        # The first line is shorter if something stood before the report.
        is_full = has_fixed_width and (len(line) == width or index == 0)
        joined.append(line)
        if not is_full and not line.endswith(" "):
            joined.append(" ")
    return "".join(joined)


def _find_in_other_json(text: str, depth: int) -> list[Document]:
    """Find reports as `gh issue view --json body` and Ansible hold them, or with their keys sorted."""
    documents = []
    position = 0
    for _ in range(_MAX_JSON_STARTS):
        start = _OTHER_JSON.search(text, position)
        if start is None:
            break
        position = start.end() + 1
        with contextlib.suppress(ValueError, RecursionError):
            value, position = _DECODER.raw_decode(text, start.end())
            documents += find_in_value(value, depth + 1)
    return documents

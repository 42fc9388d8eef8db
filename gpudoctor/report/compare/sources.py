"""Reads the reports in files and directories. One that cannot be read is named, and stops nothing."""

import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.report.compare.collected import NodeOutput, failure_reason, split_by_node
from gpudoctor.report.model import Embedded
from gpudoctor.report.pasted import MARKER, unix_line_endings
from gpudoctor.report.reading import no_report_error, read_document
from gpudoctor.text import decode, strip_escapes

LARGEST_BYTES = 256 << 20
_HEADING = re.compile(r"^### gpudoctor \S+ report$", re.MULTILINE)


class NamedReport(Record):
    """A report, and the name under which it is compared."""

    name: str
    report: Embedded


class DamagedReport(Record):
    """A file or a node that gave no readable report."""

    name: str
    problem: str


def read_all(arguments: Sequence[str]) -> Iterator[NamedReport | DamagedReport]:
    """Yield every report with a unique name: its node's if a file holds several, else the file's."""
    counts: Counter[str] = Counter()
    for path, label in _list_files(arguments):
        for found in _read_file(path, label):
            name = " ".join(strip_escapes(found.name).split())[-200:]
            counts[name] += 1
            if counts[name] > 1:
                name += f" ({counts[name]})"
            yield replace(found, name=name)


def _list_files(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Return the path and the label of each file that the arguments name."""
    paths = []
    for argument in arguments:
        paths += _expand(argument)
    files = []
    for path in paths:
        if path == "-":
            files.append((path, "standard input"))
        elif os.path.isdir(path):
            for file in _walk(path):
                label = os.path.relpath(file, path) if len(arguments) == 1 else file
                files.append((file, label))
        else:
            files.append((path, path))
    return files


def _expand(argument: str) -> list[str]:
    """Expand wildcards, which Windows' shells leave to the program."""
    if argument == "-" or os.path.lexists(argument):
        return [argument]
    paths = sorted(glob.glob(argument))
    if not paths:
        raise UsageError(f"{argument} does not exist.", "Name saved reports, or folders of them.")
    return paths


def _walk(directory: str) -> Iterator[str]:
    """Yield the visible files. Broken links and unreadable directories are included, to be named as damaged."""
    errors: list[OSError] = []
    for parent, directories, names in os.walk(directory, onerror=errors.append):
        directories[:] = _visible(directories)
        for name in _visible(names):
            path = os.path.join(parent, name)
            if os.path.isfile(path) or not os.path.exists(path):
                yield path
    for error in errors:
        yield error.filename


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _read_file(path: str, label: str) -> Iterator[NamedReport | DamagedReport]:
    try:
        content = _read_bytes(path)
    except OSError as error:
        yield DamagedReport(label, f"Cannot read it: {error.strerror}.")
        return
    if len(content) > LARGEST_BYTES:
        yield DamagedReport(label, f"It is larger than {LARGEST_BYTES >> 20} MiB; split it.")
        return
    text = unix_line_endings(decode(content)).rstrip("\n")
    for output in split_by_node(text):
        is_unnamed = path == "-" and not output.node
        yield from _read_output(output, output.node or label, is_unnamed)


def _read_bytes(path: str) -> bytes:
    """Read at most one byte more than the limit."""
    if path == "-":
        return sys.stdin.buffer.read(LARGEST_BYTES + 1)
    with open(path, "rb") as file:
        # `read` allocates all that it is asked for. A pipe's size is 0.
        size = os.fstat(file.fileno()).st_size or LARGEST_BYTES
        return file.read(min(size, LARGEST_BYTES) + 1)


def _read_output(output: NodeOutput, label: str, is_unnamed: bool) -> Iterator[NamedReport | DamagedReport]:
    if not output.documents:
        yield DamagedReport(label, _why_no_report(output.text))
        return
    headings = len(_HEADING.findall(output.text))
    lost = headings - len(output.documents)
    if lost > 0:
        yield DamagedReport(label, f"The machine is missing from {lost} of its {headings} reports.")

    has_several = len(output.documents) > 1
    host_is_better_name = has_several or is_unnamed or label.startswith("task")
    for number, document in enumerate(output.documents, 1):
        name = label
        if has_several:
            name += f"#{number}"
        try:
            report = read_document(document, "it")
        except UsageError as error:
            yield DamagedReport(name, _as_problem(error))
            continue
        if report.host and host_is_better_name:
            name = report.host
        yield NamedReport(name, report)


def _why_no_report(text: str) -> str:
    if MARKER in text or "### gpudoctor" in text:
        return _as_problem(no_report_error(text, "it"))
    reason = failure_reason(text)
    if not reason:
        return "It is empty."
    if reason in ("}", "]"):
        return "It is JSON, but not a report."
    if not reason.isprintable() or "\ufffd" in reason:
        return "It is not text."
    return f"No report, only: {reason}"


def _as_problem(error: UsageError) -> str:
    message = error.message.replace("The report in it", "It")
    return message[0].upper() + message[1:]

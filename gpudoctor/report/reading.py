"""Reads a report back. It is a stranger's file: it is checked for shape and size, and is only ever data."""

import base64
import json
import re
import zlib
from typing import Any

import msgspec
from msgspec.structs import replace

from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.probes.system import relevant
from gpudoctor.report.model import FORMAT, Embedded
from gpudoctor.report.pasted import MARKER, Document, InvalidJson, find_documents
from gpudoctor.text import decode

LARGEST_BYTES = 4 << 20

_HINT = "Use the whole output of `gpudoctor report`."
_MAX_ITEMS = 2048
_MAX_KEYS = 20_000
_LONGEST_TEXT = 1 << 18
_LARGEST_NUMBER = 1 << 48
_NOT_TEXT = re.compile("[\ud800-\udfff]|(?<![0-9])[0-9]{1000}")
"""Half a character, which cannot be printed, or a number that Python refuses to read."""


def machine_from(content: bytes, origin: str) -> Machine:
    """Return the Machine in a report, Markdown or JSON, with any text around it. Copies count once."""
    if len(content) > LARGEST_BYTES:
        raise UsageError(f"{origin} is larger than {LARGEST_BYTES >> 20} MiB, so it is not a report.", _HINT)
    text = decode(content)
    machine = None
    first_error = None
    for document in find_documents(text):
        try:
            found = read_document(document, origin).machine
        except UsageError as error:  # a reply may quote a part of the report
            first_error = first_error or error
            continue
        if machine not in (None, found):
            raise UsageError(
                f"{origin} holds the reports of several machines.",
                "Keep the one that you mean; `gpudoctor compare` shows how they differ.",
            )
        machine = found
    if machine is None:
        raise first_error or no_report_error(text, origin)
    return machine


def no_report_error(text: str, origin: str) -> UsageError:
    """Return the error for a text in which no report was found."""
    if MARKER in text or re.search(r"gpudoctor \S+ report", text):
        return UsageError(
            f"The report in {origin} is damaged: its last part, the machine, is missing.", _HINT
        )
    if "PyTorch version:" in text:
        return UsageError(f"{origin} holds no gpudoctor report, only the output of collect_env.", _HINT)
    return UsageError(f"{origin} holds no gpudoctor report.", _HINT)


def read_document(document: Document, origin: str) -> Embedded:
    """Validate a document that was found in `origin`, and return its report. Raise UsageError if it is bad."""
    try:
        if isinstance(document, InvalidJson):
            raise ValueError(document)
        _check_format(document, origin)
        report = _convert(document)
    except (ValueError, RecursionError, zlib.error, msgspec.ValidationError) as error:
        hint = _HINT
        if "enum" in str(error):  # a later release may know a system or a state that this one does not
            hint += " If it is complete, upgrade gpudoctor."
        raise UsageError(f"The report in {origin} is damaged: {str(error)[:200]}.", hint) from None
    machine = replace(report.machine, variables=relevant(report.machine.variables))
    return replace(report, machine=machine)


def _check_format(document: dict[str, Any], origin: str) -> None:
    version = document[MARKER]
    if type(version) is not int or not 0 < version < _LARGEST_NUMBER:
        raise ValueError("its format is not a known number")
    if version > FORMAT:
        raise UsageError(f"{origin} is from a newer gpudoctor (format {version}).", "Upgrade gpudoctor.")
    if document.get("omitted"):
        raise UsageError(
            f"The machine of {origin} was too large for Markdown.", "Ask for `gpudoctor report --json`."
        )


def _convert(document: dict[str, Any]) -> Embedded:
    if "packed" in document:
        document = _unpacked(document["packed"])
    wanted = {key: document[key] for key in Embedded.__struct_fields__ if key in document}
    _check_sizes(wanted, "the report")
    report = msgspec.convert(wanted, Embedded)
    for gpu in report.machine.gpus:
        _check_architecture(gpu)
    return report


def _unpacked(packed: object) -> dict[str, Any]:
    inflater = zlib.decompressobj()
    content = inflater.decompress(base64.b64decode(str(packed)), LARGEST_BYTES)
    if not inflater.eof:
        raise ValueError("its compressed part is cut short, or too large")
    return msgspec.convert(json.loads(content), dict[str, Any])


def _check_sizes(value: Any, where: str) -> None:
    """Check bounds that no machine comes near, and within which every command answers in good time."""
    if isinstance(value, str):
        is_valid = len(value) <= _LONGEST_TEXT and not _NOT_TEXT.search(value)
    elif isinstance(value, dict):
        is_valid = len(value) <= _MAX_KEYS
        for key, item in value.items():
            _check_sizes(key, where)
            _check_sizes(item, key)
    elif isinstance(value, list):
        is_valid = len(value) <= _MAX_ITEMS
        for item in value:
            _check_sizes(item, where)
    else:
        is_valid = not isinstance(value, int) or abs(value) < _LARGEST_NUMBER
    if not is_valid:
        raise ValueError(f"`{ascii(where[:40])[1:-1]}` is too long, or is not text")


def _check_architecture(gpu: Gpu) -> None:
    if gpu.vendor == "nvidia" and gpu.arch is not None and not re.search("[0-9]", gpu.arch):
        raise ValueError(f"no NVIDIA card has the architecture {gpu.arch[:40]!a}")

"""Reads what `gpudoctor explain` is given, and hands it to the `explain` package, which reads nothing."""

import os.path
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from gpudoctor.catalog import Catalog
from gpudoctor.check.pages import pages
from gpudoctor.explain import explain
from gpudoctor.explain.log import LARGEST_BYTES, too_large
from gpudoctor.explain.notes import UNKNOWN_ERROR
from gpudoctor.explain.pages import nearest_codes, page
from gpudoctor.explain.ranking import POSSIBLY
from gpudoctor.model.errors import UsageError
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record
from gpudoctor.text import decode

_USAGE = 'Pass the error: `gpudoctor explain "MESSAGE"`, `gpudoctor explain LOG` or `COMMAND 2>&1 | gpudoctor explain`.'
_CODE = re.compile(r"[a-z0-9-]{1,60}")
_LOG_NAME = re.compile(r"(?:[\w.~:/\\-]{1,400})\.(?:log|txt|out|err|md)")
_ARCHIVES_AND_PICTURES = (
    b"\x1f\x8b",  # gzip
    b"PK\x03\x04",  # zip
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",  # zstd
    b"\x89PNG",
    b"\xff\xd8\xff",  # JPEG
    b"%PDF-",
)


class Explanation(Record):
    """The likely causes of an error, or the page of a code."""

    findings: list[Finding]
    is_page: bool = False

    @property
    def recognised(self) -> bool:
        """Whether anything is said about the error itself, and not only about what else is in the log."""
        return self.is_page or (bool(self.findings) and self.findings[0].code != UNKNOWN_ERROR.code)

    @property
    def guessed(self) -> bool:
        """Whether the likeliest finding rests on a line's words alone."""
        return bool(self.findings) and self.findings[0].title.startswith(POSSIBLY)

    def as_json(self) -> dict[str, Any]:
        """Return the command's JSON object."""
        return {"findings": self.findings, "recognised": self.recognised, "guessed": self.guessed}


def explain_argument(
    argument: str,
    catalog: Catalog,
    open_stdin: Callable[[], BinaryIO],
    select_machine: Callable[[], Machine],
) -> Explanation:
    """Explain a finding's code, an error's text, the log in a file or, for `-`, standard input.

    Standard input is opened, and the machine is selected, only if they are needed.
    """
    looks_like_a_code = _CODE.fullmatch(argument) is not None
    if looks_like_a_code:
        found = page(argument, catalog.errors, pages())
        if found:
            return Explanation([found], is_page=True)

    text = _read_argument(argument, open_stdin)
    if not text.strip():
        raise UsageError("There is no error to explain: the input is empty.", _USAGE)
    findings = explain(text, select_machine(), catalog)
    if looks_like_a_code and text == argument and not findings:
        nearest = nearest_codes(argument, catalog.errors, pages())
        if nearest:
            raise UsageError(f"No finding has the code {argument}.", f"The nearest are {', '.join(nearest)}.")
    return Explanation(findings)


def _read_argument(argument: str, open_stdin: Callable[[], BinaryIO]) -> str:
    if argument == "-":
        return read_log(open_stdin())
    # A mistyped file name must not pass for an error that nobody knows.
    names_a_file = os.path.exists(argument) or _LOG_NAME.fullmatch(argument)
    if not names_a_file:
        return argument
    try:
        with open(argument, "rb") as file:
            return read_log(file)
    except OSError as error:
        raise UsageError(f"Cannot read {argument}: {error.strerror}.", _USAGE) from None


def read_log(stream: BinaryIO) -> str:
    """Return the text of a log. Raise UsageError if it is too large, or is an archive or a picture."""
    content = stream.read(LARGEST_BYTES + 1)
    if len(content) > LARGEST_BYTES:
        raise too_large()
    if content.startswith(_ARCHIVES_AND_PICTURES):
        raise UsageError("This is an archive or a picture, not a log.", "Pass the error as text.")
    return decode(content)

"""A page for each finding's code: what it means, how it is recognised, and what fixes it."""

import functools
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gpudoctor.model.finding import Finding, Severity
from gpudoctor.model.record import Record


class _Page(Record, forbid_unknown_fields=True):
    cause: str
    title: str
    text: tuple[str, ...]
    fix: str
    severity: Severity = "error"
    """The highest that the finding can have."""


@functools.cache
def pages() -> dict[str, Finding]:
    """Read the page of each code. A page is a Finding whose evidence is the explanation."""
    by_code = {}
    for file in sorted(Path(__file__).with_name("texts").glob("*.toml")):
        entries = msgspec.toml.decode(file.read_bytes(), type=dict[str, _Page])
        for code, entry in entries.items():
            by_code[code] = Finding(code, entry.cause, entry.severity, entry.title, entry.text, entry.fix)
    return by_code


def page(code: str) -> Finding | None:
    """Return a code's page, or None if `diagnose` has no such code."""
    return pages().get(code.strip().lower())


def as_markdown() -> str:
    """Return the text of docs/findings.md."""
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    yield "# Findings"
    yield '<!-- Generated from gpudoctor/check/texts/; see "Adding a finding" in architecture.md. -->'
    yield (
        "Every code that `gpudoctor check` reports, by cause. `gpudoctor explain CODE` prints the same text. "
        "The severity is the highest that the finding can have."
    )
    by_cause: dict[str, list[Finding]] = {}
    for found in pages().values():
        by_cause.setdefault(found.cause, []).append(found)
    for cause, findings in by_cause.items():
        yield f"## Cause: {cause}"
        for found in findings:
            yield f"### {found.code}"
            yield f"**{found.title}** ({found.severity}). {' '.join(found.evidence)}"
            yield f"Fix: {found.fix}"

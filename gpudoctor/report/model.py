"""What a report holds. As in a Machine, fields are only ever added, each with a default."""

from typing import Any

from gpudoctor.model.capability import Capability
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record

FORMAT = 1

Details = dict[str, dict[str, str]]
"""What no diagnosis uses but a maintainer asks for, by section: `system`, `cpu`, `conda`, `variables`."""


class ReportedAttempt(Record):
    """One entry of the install history."""

    date: str
    name: str
    backend: str
    outcome: str
    detail: str
    log: str


class ReportedImport(Record):
    """What a framework said about itself when it was imported, as far as it got."""

    framework: str
    outcome: str
    """`passed`, `failed`, `crashed` or `hung`."""
    detail: str = ""
    facts: dict[str, str] = {}
    log: str = ""


class ReportedBench(Record):
    """The part of a saved bench that a report shows."""

    date: str
    backend: str
    device: str
    correct: bool
    summary: tuple[str, ...] = ()
    workloads: tuple[dict[str, Any], ...] = ()


class Report(Record):
    """Everything that `gpudoctor report` prints, already redacted."""

    gpudoctor: str
    machine: Machine
    findings: tuple[Finding, ...]
    proofs: dict[str, str]
    """By framework."""
    attempts: tuple[ReportedAttempt, ...]
    details: Details = {}
    imports: tuple[ReportedImport, ...] | None = None
    """None if they were not tried."""
    bench: ReportedBench | None = None
    host: str | None = None
    """Only on request."""
    redacted: bool = True
    capabilities: dict[str, Capability] = {}
    """torch's optional features, as its last install found them."""


class Embedded(Record):
    """The part of a report that programs read back. A report in JSON has these keys too."""

    gpudoctor_report: int
    """The format's version, under a name that can be found in the midst of an issue's text."""
    machine: Machine
    gpudoctor: str | None = None
    details: Details = {}
    imports: tuple[ReportedImport, ...] | None = None
    bench: ReportedBench | None = None
    host: str | None = None

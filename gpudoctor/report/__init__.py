"""A redacted description of one machine, for a bug tracker, and the way back from it to the Machine.

`check --from` imports this, so the modules that create a report are imported only when one is made.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpudoctor import __version__
from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.diagnose.summary import recorded_capabilities
from gpudoctor.model.machine import Machine
from gpudoctor.report.model import FORMAT as FORMAT
from gpudoctor.report.model import Details, ReportedAttempt, ReportedBench, ReportedImport
from gpudoctor.report.model import Report as Report
from gpudoctor.report.reading import LARGEST_BYTES as LARGEST_BYTES
from gpudoctor.report.reading import machine_from as machine_from

if TYPE_CHECKING:
    from gpudoctor.environment.history import HistoryEntry
    from gpudoctor.environment.receipt import Receipt
    from gpudoctor.report.identity import Identity
    from gpudoctor.report.redact import Redactor

_MAX_ATTEMPTS = 6
_MAX_LOG_CHARACTERS = 3000


def make_report(
    machine: Machine,
    receipts: Iterable["Receipt"],
    history: Iterable["HistoryEntry"],
    identity: "Identity",
    catalog: Catalog,
    *,
    details: Details | None = None,
    imports: Iterable[ReportedImport] | None = None,
    bench: ReportedBench | None = None,
) -> Report:
    """Redact and assemble a report. It diagnoses the redacted machine, so a replay gives the same findings."""
    from gpudoctor.report.redact import Redactor

    redactor = Redactor(machine, identity, catalog)
    redacted_machine = redactor.machine()

    proofs = {}
    for receipt in receipts:
        if receipt.proof:
            proofs[receipt.framework] = redactor.clean(_describe_proof(receipt, machine))
    recent_history = list(history)[-_MAX_ATTEMPTS:]
    reported_imports = None
    if imports is not None:
        reported_imports = tuple(_reported_import(result, redactor) for result in imports)

    return Report(
        gpudoctor=__version__,
        machine=redacted_machine,
        findings=tuple(diagnose(redacted_machine, catalog)),
        proofs=proofs,
        attempts=tuple(_reported_attempt(entry, redactor) for entry in recent_history),
        details=redactor.clean(details or {}),
        imports=reported_imports,
        bench=redactor.clean(bench),
        redacted=not identity.public,
        capabilities=recorded_capabilities(redacted_machine),
    )


def _describe_proof(receipt: "Receipt", machine: Machine) -> str:
    is_still_installed = receipt.packages.items() <= machine.python.packages.items()
    if is_still_installed:
        return f"{receipt.date}: {receipt.proof}"
    return f"{receipt.date}, of a build that has since changed: {receipt.proof}"


def _reported_attempt(entry: "HistoryEntry", redactor: "Redactor") -> ReportedAttempt:
    outcome = entry.outcome or "unfinished"
    attempt = ReportedAttempt(entry.date, entry.name, entry.backend, outcome, entry.detail, entry.log)
    attempt = redactor.clean(attempt)
    return replace(attempt, log=_log_tail(attempt.log))


def _reported_import(result: ReportedImport, redactor: "Redactor") -> ReportedImport:
    result = redactor.clean(result)
    return replace(result, log=_log_tail(result.log))


def _log_tail(log: str) -> str:
    """Return the end of a log, from the start of a line or a word.

    The log must be redacted first, because half of a name or a private key would not be recognised.
    """
    if len(log) <= _MAX_LOG_CHARACTERS:
        return log
    tail = log[-_MAX_LOG_CHARACTERS:]
    whole_lines = tail.rstrip().partition("\n")[2]
    whole_words = tail.partition(" ")[2]
    return whole_lines or whole_words

"""`gpudoctor report`: gathers everything about this machine, and makes a report of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.environment.history import HistoryEntry, read_history
from gpudoctor.environment.receipt import Receipt, read_receipt, receipt_path
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record
from gpudoctor.report import gather, make_report
from gpudoctor.report.identity import Identity
from gpudoctor.report.model import Report, ReportedBench
from gpudoctor.text import strip_escapes


class ReportOptions(Record):
    """What the user asked a report to hold."""

    import_frameworks: bool
    import_timeout_s: float
    with_host: bool
    redact: bool


def create_report(
    machine: Machine,
    catalog: Catalog,
    options: ReportOptions,
    *,
    last_bench: Callable[[Path], dict[str, Any] | None],
    on_stage: Callable[[str], None],
    on_warning: Callable[[str], None],
) -> Report:
    """Create the report of this machine. `last_bench` returns the saved bench of an environment.

    A report is most needed when something is broken, so a damaged file only costs its own part.
    """
    receipts = []
    history = []
    bench = None
    if machine.python.prefix:
        prefix = Path(machine.python.prefix)
        receipts = _read_receipts(prefix, catalog, on_warning)
        history = _read_history(prefix, on_warning)
        bench = _reported_bench(last_bench(prefix))

    details = gather.details(machine, catalog)
    imports = None
    if options.import_frameworks:
        imports = list(gather.imports(machine.python, catalog, options.import_timeout_s, on_stage))

    identity = Identity.current(public=not options.redact)
    report = make_report(
        machine, receipts, history, identity, catalog, details=details, imports=imports, bench=bench
    )
    if options.with_host or not options.redact:
        return msgspec.structs.replace(report, host=strip_escapes(identity.host))
    return report


def _read_receipts(prefix: Path, catalog: Catalog, on_warning: Callable[[str], None]) -> list[Receipt]:
    receipts = []
    for framework in catalog.db.framework:
        try:
            receipt = read_receipt(Workspace(prefix), framework.name)
        except GpuDoctorError:
            file = receipt_path(Path(), framework.name).as_posix()
            on_warning(f"Leaving out the install record: the environment's {file} is damaged or newer.")
            continue
        if receipt:
            receipts.append(receipt)
    return receipts


def _read_history(prefix: Path, on_warning: Callable[[str], None]) -> list[HistoryEntry]:
    try:
        return read_history(Workspace(prefix))
    except GpuDoctorError:
        on_warning("Leaving out the install history: .gpudoctor/attempts.json is damaged or newer.")
        return []


def _reported_bench(saved: dict[str, Any] | None) -> ReportedBench | None:
    if saved is None:
        return None
    try:
        return msgspec.convert(saved, ReportedBench)
    except msgspec.ValidationError:
        return None

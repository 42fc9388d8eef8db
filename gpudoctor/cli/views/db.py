"""How the answers of `gpudoctor db` look in a terminal."""

import collections
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.tables import Origin
from gpudoctor.cli import output
from gpudoctor.cli.output import Row, Rows
from gpudoctor.cli.views import labelled
from gpudoctor.system import paths
from gpudoctor.text import format_quantity

if TYPE_CHECKING:
    from gpudoctor.db.update import DatabaseChange
    from gpudoctor.db.verify import Verification
    from gpudoctor.db.verify.claims import Check

_STYLES = {"wrong": "bold red", "unchecked": "bold yellow", "note": "dim"}


def describe_origin(origin: Origin) -> str:
    """Return the data's date and where it comes from, such as `data of 2026-12-29`."""
    text = f"data of {origin.date}"
    if origin.update:
        text += f" from {origin.update}"
    if origin.overlays:
        text += f" with your {format_quantity(len(origin.overlays), 'overlay')}"
    return text


def _print_rows(rows: dict[str, str | None]) -> None:
    """Print the rows that have content."""
    output.print_stdout(labelled((label, content) for label, content in rows.items() if content))


def print_data_in_use(catalog: Catalog, trusted_hosts: Sequence[str]) -> None:
    """Print which data is in use and where the user's own entries go, as JSON or as text."""
    origin = catalog.origin
    result = {
        "data": origin,
        "folder": str(catalog.directory),
        "overlay_folder": str(paths.overlays()),
        "trusted_hosts": trusted_hosts,
    }
    if output.emit(result):
        return
    rows = {
        "date": str(origin.date),
        "from": origin.update or "this release of gpudoctor",
        "directory": str(catalog.directory),
        "problem": origin.set_aside and f"The update is not used: {origin.set_aside}",
        "overlays": "\n".join(origin.overlays) or f"none; they go in {paths.overlays()}",
        "trusted": ", ".join(trusted_hosts),
    }
    _print_rows(rows)


def print_change(change: "DatabaseChange", updated: bool) -> None:
    """Print what an update changed, or would change."""
    if not change.files:
        output.print_stdout(f"The data of {change.date} is in use already.")
        return
    state = "is now in use" if updated else "is valid, and would be used"
    output.print_stdout(
        f"The data of {change.date} {state} instead of the data of {change.previous_date}.", "bold green"
    )
    _print_rows(
        {
            "files": ", ".join(change.files),
            "hosts": ", ".join(change.new_hosts),
            "packages": ", ".join(change.new_packages),
        }
    )
    if updated:
        output.print_stdout("`gpudoctor db update --reset` goes back to the bundled data.", "dim")


def print_verification(result: "Verification") -> None:
    """Print the data's warnings, where the indexes differ from it, and the entries for new releases."""
    state = "is valid"
    if result.warnings:
        output.print_stdout(
            Rows(tuple(Row("problem", warning, "bold red", 11) for warning in result.warnings))
        )
        state = f"has {format_quantity(len(result.warnings), 'problem')}"
    db = result.catalog.db
    output.print_stdout(
        f"The {describe_origin(result.catalog.origin)} {state}: "
        f"{len(db.arch)} architectures, {len(db.line)} lines of builds."
    )
    if result.online:
        _print_checks(result)
    if result.additions:
        _print_additions(result)


def _print_checks(result: "Verification") -> None:
    rows = tuple(_difference_rows(result.checks))
    if rows:
        output.print_stdout()
        output.print_stdout(Rows(rows))
    counts = result.counts()
    summary = (
        f"{counts['confirmed']} claims confirmed, {counts['wrong']} wrong, {counts['unchecked']} unchecked."
    )
    failed = counts["wrong"] or not counts["confirmed"]
    output.print_stdout()
    output.print_stdout(summary, "bold red" if failed else "bold green")


def _print_additions(result: "Verification") -> None:
    releases = dict.fromkeys(f"{addition.framework} {addition.release}" for addition in result.additions)
    output.print_stdout()
    output.print_stdout(f"Not in the database: {', '.join(releases)}.", "bold")
    output.print_stdout(f"These entries add them. Save them as {paths.overlays() / 'newer.toml'}")
    output.verbatim(f"\n{result.overlay}")


def _difference_rows(checks: Sequence["Check"]) -> Iterator[Row]:
    """Yield one row for all the releases of a line that differ in the same way, and one for an index that is down."""
    for outcome, style in _STYLES.items():
        groups: dict[tuple[str, str, str], list[Check]] = collections.defaultdict(list)
        for check in checks:
            if check.outcome == outcome:
                line = "" if check.about == "index" else check.line
                groups[line, urlsplit(check.index).netloc, check.detail].append(check)
        for (line, host, detail), group in groups.items():
            if line:
                releases = _distinct(group, "release")
                subject = (
                    f"{group[0].framework} {releases} ({line}; {_distinct(group, 'platform')}) on {host}"
                )
            else:
                subject = f"{host} ({_distinct(group, 'line')})"
            yield Row(outcome, f"{subject}: {detail}", style, 11)


def _distinct(checks: Sequence["Check"], field: str) -> str:
    return ", ".join(dict.fromkeys(getattr(check, field) for check in checks))

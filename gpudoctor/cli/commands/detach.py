"""`gpudoctor detach`."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpudoctor.cli import options, output, views
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import GpuDoctorError

if TYPE_CHECKING:
    from gpudoctor.install.detach import Traces


def detach(
    python: options.Python = None,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Remove gpudoctor's own files from an environment, and leave the packages.

    These are the pip guard, the start-up hook, the receipts, and the backup that `undo` needs.
    """
    from gpudoctor.install import detach as detaching

    catalog = load_catalog()
    target = options.examine(python).python
    traces = detaching.find_traces(target, catalog)
    result = f"gpudoctor has no files in {target.prefix or 'this environment'}. Name another with --python."
    if traces.to_remove or traces.to_edit:
        _show(traces, Path(target.prefix or ""), to_stdout=dry_run and not as_json)
        result = "Nothing was changed."
        if not dry_run:
            _confirm(yes, default=not traces.warnings)
            detaching.detach(target, catalog)
            result = f"Removed gpudoctor's files from {target.prefix}. The packages are unchanged."
    output.emit(
        {
            "environment": target.prefix,
            "dry_run": dry_run,
            "removed": [str(path) for path in traces.to_remove],
            "edited": [str(path) for path in traces.to_edit],
            "warnings": traces.warnings,
        }
    )
    if not as_json:
        output.print_stdout(result)


def _show(traces: "Traces", prefix: Path, to_stdout: bool) -> None:
    rows = [("  remove", _within(prefix, path)) for path in traces.to_remove]
    rows += [("  edit", _within(prefix, path)) for path in traces.to_edit]
    rows += [("  warning", warning) for warning in traces.warnings]
    show = output.print_stdout if to_stdout else output.print_stderr
    show(f"To remove gpudoctor from {prefix}:", "bold")
    show(views.labelled(rows))


def _within(prefix: Path, path: Path) -> str:
    """Return a path relative to the environment, if it is inside it."""
    if path.is_relative_to(prefix):
        return str(path.relative_to(prefix))
    return str(path)


def _confirm(yes: bool, default: bool) -> None:
    question = "Remove these? `gpudoctor undo` will no longer work there."
    if yes:
        return
    if not output.at_terminal():
        raise GpuDoctorError(
            f"There is no terminal to ask: {question} Nothing was changed.", "Add --yes to accept."
        )
    if not output.ask(question, default=default):
        raise GpuDoctorError("Cancelled. Nothing was changed.")

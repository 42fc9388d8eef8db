"""`gpudoctor report`."""

import sys
from typing import Annotated

import msgspec
import typer

from gpudoctor.cli import options, output
from gpudoctor.db.load import load_catalog

_IMPORT_SILENCE_S = 30.0


def report(
    python: options.Python = None,
    no_import: Annotated[
        bool, typer.Option("--no-import", help="Do not load torch or another framework to ask it.")
    ] = False,
    timeout: options.Timeout = _IMPORT_SILENCE_S,
    with_host: Annotated[
        bool, typer.Option("--with-host", help="Name this computer, for `compare` on a cluster.")
    ] = False,
    no_redact: Annotated[
        bool,
        typer.Option(
            "--no-redact", help="Keep names, paths and addresses; passwords and tokens are still hidden."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print Markdown for a bug report, without user names, host names, home directories or passwords."""
    from gpudoctor.bench.saved import last_bench
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.report import FORMAT
    from gpudoctor.report.create import ReportOptions, create_report
    from gpudoctor.report.markdown import render

    machine = options.examine(python)
    catalog = load_catalog()
    report_options = ReportOptions(
        import_frameworks=not no_import, import_timeout_s=timeout, with_host=with_host, redact=not no_redact
    )
    with Terminal().showing() as terminal:
        # Elsewhere than on a terminal, progress would end up in the midst of collected reports.
        on_stage = terminal.working if sys.stderr.isatty() else lambda stage: None
        result = create_report(
            machine,
            catalog,
            report_options,
            last_bench=last_bench,
            on_stage=on_stage,
            on_warning=output.print_stderr,
        )
    if as_json:
        output.emit({"gpudoctor_report": FORMAT, **msgspec.structs.asdict(result)})
    else:
        sys.stdout.write(render(result, catalog))
        if sys.stdout.isatty():
            _show_how_to_save()


def _show_how_to_save() -> None:
    """A report is several screens long, so it is easier to attach as a file than to copy."""
    sys.stdout.flush()
    output.print_stderr()
    output.print_stderr(
        "Paste all of the above into your bug report. To save it as a file instead, run:", "bold"
    )
    output.print_stderr("  gpudoctor report > report.md")

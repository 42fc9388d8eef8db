"""`gpudoctor explain`."""

import io
import sys
from typing import Annotated, BinaryIO

import typer

from gpudoctor.cli import options, output, views
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.model.errors import UsageError
from gpudoctor.model.finding import Finding


def explain(
    error: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ERROR|FILE|CODE]",
            help="The error's text, a log file, or a finding's code. Default, or -: standard input.",
        ),
    ] = None,
    python: options.Python = None,
    gpu: options.Gpus = None,
    os: options.System = None,
    env: options.Variables = None,
    report: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Name the likely causes of an error message, or show the page of a finding's code."""
    from gpudoctor.catalog.describe import unknown_names
    from gpudoctor.check.explanation import explain_argument

    argument = " ".join(error or ["-"])
    if argument == "-" and report == "-":
        raise UsageError("The error and the report cannot both be standard input.", "Pass one as a file.")
    explanation = explain_argument(
        argument,
        load_catalog(),
        _open_stdin,
        lambda: options.select_machine(python, gpu, os, env, report, allow_unknown_gpus=True),
    )
    unknown = unknown_names(gpu or (), load_catalog())
    for problem in unknown.values():
        output.print_stderr(f"{problem.message} {problem.hint}")
    output.emit({**explanation.as_json(), "unknown_gpus": list(unknown)})
    if not as_json:
        _show(explanation.findings, explanation.guessed)
    if not explanation.is_page:
        raise typer.Exit(int(has_error(explanation.findings)))


def _open_stdin() -> BinaryIO:
    if sys.stdin is None:
        return io.BytesIO()
    output.ask_for_paste("error")
    return sys.stdin.buffer


def _show(findings: list[Finding], guessed: bool) -> None:
    from gpudoctor.explain.notes import ALSO

    if not findings:
        output.print_stdout("This error is not recognised.", "bold")
    elif guessed:
        output.print_stdout("This exact message is not known. Its words suggest:\n", "bold")
    for number, finding in enumerate(findings):
        if number == 1 and not finding.title.startswith(ALSO):
            output.print_stdout("\nOther possible causes:", "bold")
        if number:
            output.print_stdout()
        output.print_stdout(views.finding(finding))
    if guessed:
        output.print_stdout()
    if guessed or not findings:
        output.print_stdout(
            "`gpudoctor check` looks for problems on this machine, without needing the message."
        )
        output.print_stdout("To ask for help, post the error together with the output of `gpudoctor report`.")

"""Prints the result of `check`, however its command line was read. This must not import typer."""

from pathlib import Path

from gpudoctor.check.next_step import Invocation, conclude
from gpudoctor.check.result import CheckResult
from gpudoctor.cli import output, verbose
from gpudoctor.cli.views.activation import activation_command, is_activated
from gpudoctor.cli.views.check import show_check
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose.ranking import has_error


def print_result(result: CheckResult, invocation: Invocation, as_json: bool, show_all: bool) -> int:
    """Print what a check has found, and return the exit status."""
    catalog = load_catalog()
    if as_json:
        output.emit(result.as_json(catalog))
    else:
        conclusion = conclude(result, catalog, invocation)
        in_detail = show_all or verbose.is_on()
        show_check(result, conclusion, catalog, in_detail, _missing_activation(result, invocation))
    return int(has_error(result.findings))


def _missing_activation(result: CheckResult, invocation: Invocation) -> str:
    """Return the command that activates a working environment which `check` found, and `python` would not."""
    python = result.machine.python
    was_named = invocation.python or invocation.machine
    if was_named or python.kind != "venv" or python.prefix is None:
        return ""
    if not python.installed or has_error(result.findings) or is_activated(Path(python.prefix)):
        return ""
    return activation_command(Path(python.prefix))

"""Probes this machine for a command. This must not import typer, because a plain `check` uses it."""

from gpudoctor.check import machine as this_machine
from gpudoctor.cli import output
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Machine


def examine(python: str | None) -> Machine:
    """Probe this machine, and tell the user if an interrupted install was recovered."""
    machine, notice = this_machine.examine(python, load_catalog())
    if notice:
        output.print_stderr(notice)
    return machine

"""`gpudoctor fix`."""

import functools
import shlex
from collections.abc import Callable

import typer

from gpudoctor.check.application import application_advice
from gpudoctor.check.fix import Commands, FixResult, FixStep, fix_machine
from gpudoctor.cli import options, output, views
from gpudoctor.cli.commands.install import install
from gpudoctor.cli.views.application import show_start_command
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine


def fix(
    python: options.Python = None,
    system: options.SystemPython = False,
    yes: options.Yes = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    offline: options.Offline = False,
    find_links: options.FindLinks = None,
    mirror: options.Mirrors = None,
    as_json: options.Json = False,
) -> None:
    """Offer the fix for each finding in turn, and check again. --yes never runs a system command."""
    if system and python is None:
        from gpudoctor.cli.install_target import python_for_system

        python = python_for_system()
    installer = functools.partial(
        install,
        python=python,
        system=system,
        yes=yes,
        timeout=timeout,
        offline=offline,
        find_links=find_links,
        mirror=mirror,
    )
    result = fix_machine(python, load_catalog(), _TerminalFrontEnd(installer), yes)
    application = application_advice(result.machine, load_catalog())
    output.emit({"steps": result.steps, "findings": result.findings, "recipe": application})
    if not as_json:
        _show(result)
        if not result.steps:  # an install has said it already
            show_start_command(application)
    raise typer.Exit(int(not result.succeeded))


class _TerminalFrontEnd:
    """The `FixFrontEnd` that asks and prints at the terminal."""

    def __init__(self, installer: Callable[..., None]) -> None:
        self._installer = installer

    def examine(self, python: str | None) -> Machine:
        return options.examine(python)

    def install(self, packages: list[str], upgrade: bool) -> str | None:
        with output.as_a_step() as result:
            self._installer(packages=packages, upgrade=upgrade)
        return result.get("environment")

    def can_ask(self) -> bool:
        return output.at_terminal()

    def ask(self, question: str, default: bool) -> bool:
        return output.ask(question, default=default)

    def show_finding(self, finding: Finding) -> None:
        output.print_stderr(views.finding(finding))

    def show_commands(self, commands: Commands) -> None:
        output.print_stderr(views.labelled(("  run", shlex.join(command)) for command in commands))

    def show_step(self, step: FixStep) -> None:
        output.print_stderr(step.detail, "green" if step.outcome == "applied" else "yellow")
        output.print_stderr()


def _show(result: FixResult) -> None:
    remaining = [finding for finding in result.findings if finding.severity != "info"]
    already_shown = {step.code for step in result.steps}
    for finding in remaining:
        output.print_stdout(views.finding(finding, brief=finding.code in already_shown))
        output.print_stdout()
    if has_error(remaining):
        verdict = "The GPU cannot be used for training yet. Follow the remaining steps above."
        output.print_stdout(verdict, "bold red")
        return
    verdict = "There is nothing to fix."
    if result.steps or remaining:
        verdict = "Nothing is left that stops training."
    if not result.machine.python.installed:
        verdict += " `gpudoctor install torch` installs torch."
    output.print_stdout(verdict, "bold green")

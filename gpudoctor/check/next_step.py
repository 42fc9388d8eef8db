"""The conclusion of `gpudoctor check`: what it found in one sentence, and the one command to run next."""

import re
from typing import Literal

from gpudoctor.catalog import Catalog
from gpudoctor.check.result import CheckResult, first_build
from gpudoctor.diagnose.package_verdicts import PACKAGE_FAILED
from gpudoctor.model.finding import Finding
from gpudoctor.model.record import Record

_LEADING_COMMAND = re.compile(r"(?:Run )?`([^`]+)`")
_VARIABLE_COMMANDS = ("unset ", "export ", "Remove-Item ")


class Invocation(Record):
    """The options that `check` was given and that the next command needs too, quoted for the shell."""

    python: str = ""
    """For example ` --python .venv`."""
    machine: str = ""
    """The options that describe or suppose another machine, for example ` --gpu 'RX 580'`."""


class Conclusion(Record):
    """A verdict, and a command with the sentence that introduces it."""

    level: Literal["ok", "warning", "error"]
    verdict: str
    purpose: str
    command: str


def conclude(result: CheckResult, catalog: Catalog, invocation: Invocation) -> Conclusion:
    """Return the verdict on a machine, and the next command."""
    errors = [finding for finding in result.findings if finding.severity == "error"]
    if errors:
        verdict = "The GPU cannot be used for training until this is fixed."
        if all(finding.code == PACKAGE_FAILED for finding in errors):
            verdict = "The framework works, but not every package does."
        return Conclusion("error", verdict, *_step_for_error(errors[0], invocation))
    if result.unknown_gpus:
        verdict = "The card is unknown, so which builds run on it was not checked."
        return Conclusion("warning", verdict, "To identify it, run on that machine:", "gpudoctor check")
    if not result.machine.python.installed:
        verdict = "torch is not installed."
        if not (result.machine.gpus or result.machine.described):
            verdict = "No GPU was found, and torch is not installed."
        return Conclusion("warning", verdict, *_install_step(result, catalog, invocation))

    step = _step_when_working(result, invocation)
    if not (result.machine.gpus or result.machine.described):
        return Conclusion("warning", "No GPU was found, so training uses the CPU.", *step)
    warnings = [finding for finding in result.findings if finding.severity == "warning"]
    if not warnings:
        return Conclusion("ok", "No problem found.", *step)
    if warnings[0].cure and not invocation.machine:
        step = _fix_step(invocation)
    return Conclusion("warning", "Nothing stops training, but read the warning above.", *step)


def _fix_step(invocation: Invocation) -> tuple[str, str]:
    return "To fix it (you are asked before any change), run:", f"gpudoctor fix{invocation.python}"


def _step_for_error(error: Finding, invocation: Invocation) -> tuple[str, str]:
    if invocation.machine:
        return "To read more about the first error, run:", f"gpudoctor explain {error.code}"
    command = _leading_command(error.fix)
    if command.startswith(_VARIABLE_COMMANDS):
        return "Follow the first fix above. It starts with:", command
    if error.cure and error.cause != "proof-failed":
        return _fix_step(invocation)
    if command.startswith("gpudoctor install "):
        return "Follow the first fix above. It starts with:", command + invocation.python
    check = "gpudoctor check"
    if error.cause == "proof-failed":
        check += " --deep"
    return "Follow the first fix above, then check again:", check + invocation.python


def _leading_command(fix: str) -> str:
    """Return the command that a fix starts with, or nothing if it starts with advice."""
    match = _LEADING_COMMAND.match(fix)
    return match[1] if match else ""


def _install_step(result: CheckResult, catalog: Catalog, invocation: Invocation) -> tuple[str, str]:
    command = "gpudoctor install torch"
    if result.recipe and not invocation.machine:
        command = "gpudoctor install"
    if any(finding.code == "python-needs-system-flag" for finding in result.findings):
        command += " --system"
    command += invocation.python
    if not (result.machine.gpus or result.machine.described):
        return "To install torch for the CPU, run:", f"{command} --backend cpu{_dry_run(invocation)}"

    build = first_build(result.machine, catalog)
    if build is None:
        return "To see why no build of torch fits, run:", f"{command} --dry-run{invocation.machine}"
    if invocation.machine:
        return f"To see the plan for {build}, run:", command + _dry_run(invocation)
    if result.recipe:
        return f"To test and install {result.recipe.name} with {build}, run:", command
    return f"To test and install {build}, run:", command


def _dry_run(invocation: Invocation) -> str:
    """Return the options for an install on another machine, which can only be planned."""
    if invocation.machine:
        return f" --dry-run{invocation.machine}"
    return ""


def _step_when_working(result: CheckResult, invocation: Invocation) -> tuple[str, str]:
    if invocation.machine:
        return "To prove it by training a small model, run on that machine:", "gpudoctor check --deep"
    if not _is_proven(result):
        return "To prove it by training a small model, run:", f"gpudoctor check --deep{invocation.python}"
    if result.recipe:
        return f"To start {result.recipe.name}, run:", result.recipe.start
    return "To measure its speed, run:", f"gpudoctor bench{invocation.python}"


def _is_proven(result: CheckResult) -> bool:
    """Return whether a proof has passed: just now, or at the install if nothing has changed since."""
    if result.proofs:
        return any(proof.outcome == "passed" for proof in result.proofs)
    if any(finding.cause == "drift" for finding in result.findings):
        return False
    for framework in result.machine.python.installed.values():
        if not (framework.last_install and framework.last_install.proven_on):
            return False
    return True

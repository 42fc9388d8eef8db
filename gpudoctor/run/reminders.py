"""What a script's user is told at every run, so that it never trains on the CPU unnoticed."""

import itertools
from collections.abc import Iterator

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose, shell
from gpudoctor.diagnose.variables import bridge_switch
from gpudoctor.environment.receipt import Receipt
from gpudoctor.model.fallback import NOT_REQUESTED, PassedOver, way_back
from gpudoctor.model.machine import Machine
from gpudoctor.plan.variables import script_variables
from gpudoctor.plan.visibility import FILTERS


def reminders(name: str, receipt: Receipt, machine: Machine, catalog: Catalog) -> Iterator[str]:
    """Yield what stands between the program of this name and a proven GPU."""
    problem = _why_no_gpu(name, receipt, machine, catalog)
    if problem:
        yield problem
    not_by_choice = tuple(entry for entry in receipt.passed_over if entry.cause != NOT_REQUESTED)
    if not_by_choice:
        yield _fallback_reminder(name, receipt, not_by_choice, machine)
    if receipt.proof is None:
        yield f"{receipt.candidate['name']} has not been proven on this machine."
    for package, verdict in receipt.package_verdicts.items():
        if verdict.is_faulty or verdict.is_missing:
            yield f"{name} cannot use {package}: {verdict.detail}"


def _fallback_reminder(
    name: str, receipt: Receipt, passed_over: tuple[PassedOver, ...], machine: Machine
) -> str:
    environment = shell.quote(machine.python.prefix or "", machine)
    command = f"{shell.install_command(machine, receipt.framework)} --python {environment}"
    return (
        f"{name} runs on {receipt.candidate['name']}, which is not the best build for this machine. "
        f"{passed_over[0]} {way_back(passed_over, command)}"
    )


def _why_no_gpu(name: str, receipt: Receipt, machine: Machine, catalog: Catalog) -> str | None:
    if receipt.backend == "cpu":
        has_several_frameworks = len(machine.python.installed) > 1
        subject = f"{receipt.framework} in {name}" if has_several_frameworks else name
        return f"{subject} runs on the CPU only."
    variable = _variable_that_hides_the_gpu(receipt, machine, catalog)
    if variable:
        return f"{name} will not see the GPU, because {variable}={machine.variables[variable]!r} is set."
    for finding in diagnose(machine, catalog, receipt.backend):
        if finding.severity == "error":
            return f"{name} may not reach the GPU: {finding.title}. {finding.fix}".strip()
    return None


def _variable_that_hides_the_gpu(receipt: Receipt, machine: Machine, catalog: Catalog) -> str | None:
    installed = machine.python.installed.get(receipt.framework)
    startup = installed.startup if installed else None
    variables = script_variables(machine, startup)
    for vendor in catalog.db.vendor:
        if vendor.backend != receipt.backend:
            continue
        for name in itertools.chain(*FILTERS.get(vendor.name, ())):
            switches_off = variables.get(name, "0").strip() in ("", "-1")
            if switches_off and name in machine.variables:
                return name
    if startup and startup.bridge:
        return bridge_switch(machine)
    return None

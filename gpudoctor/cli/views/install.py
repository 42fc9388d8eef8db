"""What `gpudoctor install` shows before and after its work."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpudoctor import api
from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.check.application import ApplicationAdvice
from gpudoctor.cli import output, verbose, views
from gpudoctor.cli.views import candidate as candidate_view
from gpudoctor.cli.views.activation import activation_command, as_typed
from gpudoctor.cli.views.application import show_start_command
from gpudoctor.cli.views.packages import show_packages
from gpudoctor.cli.views.progress import show_finding
from gpudoctor.diagnose.summary import summarise
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.capability import CAPABILITY_LABELS, describe_capabilities
from gpudoctor.model.fallback import PassedOver, way_back
from gpudoctor.model.machine import Machine
from gpudoctor.proof import describe_slowness
from gpudoctor.system import host


def show_machine(machine: Machine, catalog: Catalog, to_stdout: bool) -> None:
    """Print the summary of the machine."""
    show = output.print_stdout if to_stdout else output.print_stderr
    show(views.labelled(machine_rows(machine, catalog)))


def machine_rows(machine: Machine, catalog: Catalog) -> list[tuple[str, str]]:
    """Return the summary of the machine: all of it with --verbose, and else what an install changes or is for."""
    rows = summarise(machine, catalog)
    if verbose.is_on():
        return rows
    details = {"Driver", "Runtimes", "Features", "Tuned"}
    if not machine.described:
        details.add("System")
    if not machine.python.torch:
        details.add("torch")
    return [(label, text) for label, text in rows if label not in details]


def show_findings(findings: Iterable[api.Finding], to_stdout: bool) -> None:
    """Print the findings that bear on an install."""
    for finding in findings:
        show_finding(finding, to_stdout)


def show_result(
    installation: api.Installation,
    diff: str | None,
    catalog: Catalog,
    application: ApplicationAdvice | None = None,
) -> None:
    """Print what was installed, and what to do next. `diff` is the change that pyproject.toml needs."""
    prefix = installation.environment
    output.print_stdout()
    for installed in installation.installed:
        _show_installed(installed, prefix, application.name if application else None)
    fallbacks = [installed for installed in installation.installed if installed.passed_over]
    changed = changed_frameworks(installation)
    if changed:
        _show_how_to_go_on(changed, prefix, catalog)
    elif not fallbacks:
        output.print_stdout("Add --upgrade to look for a better build.")
    show_start_command(application)
    if changed and diff:
        _show_project_diff(diff, prefix)
    for installed in installation.installed:
        show_packages(installed.packages)
    for installed in fallbacks:
        _show_fallback(installed.candidate, installed.passed_over, prefix)
    for installed in installation.installed:
        slowness = describe_slowness(installed.proof or "")
        if slowness:
            output.print_stdout()
            output.print_stdout(slowness, "bold yellow")


def _show_fallback(candidate: Mapping[str, Any], passed_over: tuple[PassedOver, ...], prefix: Path) -> None:
    """Print which better builds are not installed, and why. This comes last, where it is not missed."""
    command = f"gpudoctor install {candidate['framework']}"
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if prefix != Path(active or Path.cwd() / ".venv"):
        command += f" --python {as_typed(prefix)}"
    output.print_stdout()
    output.print_stdout(f"{candidate['name']} is not the best build for this machine.", "bold yellow")
    for entry in passed_over:
        output.print_stdout(f"  {entry}")
    output.print_stdout(way_back(passed_over, command))


def _show_how_to_go_on(changed: list[str], prefix: Path, catalog: Catalog) -> None:
    output.print_stdout()
    output.print_stdout("pip will not replace this build, unless you set GPUDOCTOR_GUARD=0.")
    _show_next_steps(changed, catalog)
    _show_activation(prefix)


def changed_frameworks(installation: api.Installation) -> list[str]:
    """Return the frameworks whose builds an install has changed."""
    return [installed.candidate["framework"] for installed in installation.installed if installed.changed]


def _show_installed(installed: api.Installed, prefix: Path, application_name: str | None) -> None:
    name = candidate_view.subject(installed.candidate, application_name)
    if installed.changed and installed.proof:
        headline = f"Installed {name} in {prefix}."
    elif installed.changed:
        headline = f"Installed {name} in {prefix}, without a proof."
    elif installed.proof:
        headline = f"Nothing to change: {name} was proven on {installed.date} in {prefix}."
    else:
        headline = f"Nothing to change: {name} is installed, unproven, in {prefix}."
    falls_short = installed.passed_over or any(each.fails_the_install for each in installed.packages.values())
    output.print_stdout(headline, "bold" if falls_short else "bold green")
    versions = candidate_view.application_versions(installed.candidate, application_name)
    if versions:
        output.print_stdout(f"With {versions}.")
    for sentence in candidate_view.downgrade_sentences(installed.candidate):
        output.print_stdout(sentence, "yellow")
    if installed.changed:
        output.print_stdout(_usage(installed))
        for text in installed.fixes:
            output.print_stdout(text, "yellow")
        _show_capabilities(installed)


def _show_capabilities(installed: api.Installed) -> None:
    """Print one line for all the optional features, and the reason for each that has a fault."""
    if not installed.capabilities:
        return
    output.print_stdout(f"Features {describe_capabilities(installed.capabilities)}.")
    for name, capability in installed.capabilities.items():
        if capability.is_faulty or capability.status == "switched-off":
            output.print_stdout(f"  {CAPABILITY_LABELS[name]}: {capability.detail}", "yellow")


def _show_activation(prefix: Path) -> None:
    is_venv = (prefix / "pyvenv.cfg").exists()
    if not is_venv or os.environ.get("VIRTUAL_ENV") == str(prefix):
        if host.notebook():
            output.print_stdout("Restart the notebook's kernel, so that it imports the new build.", "bold")
        return
    if host.notebook():
        output.print_stdout(
            "A notebook uses it only if its kernel runs from it. --system changes the kernel's Python."
        )
    views.show_command(
        "To use it, activate the environment in each new terminal:", activation_command(prefix)
    )


def _show_next_steps(changed: list[str], catalog: Catalog) -> None:
    frameworks = frameworks_by_name(catalog)
    step = "`gpudoctor check --deep` repeats the proof"
    if any(frameworks[name].framework.trains for name in changed):
        step = "`gpudoctor bench` measures its speed"
    output.print_stdout(f"{step}. `gpudoctor undo` reverses the install.")


def _show_project_diff(diff: str, prefix: Path) -> None:
    output.print_stdout()
    output.print_stdout(
        "Syncing this project would replace the build, unless pyproject.toml says so too:", "bold"
    )
    output.print_stdout(diff)
    patch = as_typed(Workspace(prefix).project_diff)
    views.show_command("To apply that change, run:", f"patch -p1 --binary -i {patch}")


def _usage(installed: api.Installed) -> str:
    if installed.candidate["backend"] == "cpu":
        return "It runs on the CPU only."
    usage = installed.candidate["usage"]
    # The card need not be the back end's default device: then the proof names the call that reached it.
    call = re.search(r"as (([\w.]+)\(\d+\))", installed.proof or "")
    if call:
        return usage.replace(f"{call[2]}()", call[1])
    return usage

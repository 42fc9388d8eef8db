"""Works out which Python `gpudoctor install` means, and offers --system where a new .venv would go unused."""

import os

from msgspec.structs import replace

from gpudoctor.cli import output
from gpudoctor.cli.views.progress import Terminal
from gpudoctor.db.load import load_catalog
from gpudoctor.environment.recipes import recipe_here
from gpudoctor.install import system_python
from gpudoctor.install.target import default_environment_for, describe_python
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import Question
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.versions import series
from gpudoctor.probes import interpreters
from gpudoctor.probes import python as python_probe
from gpudoctor.probes.runner import ProbeError
from gpudoctor.system import host


def python_for_system() -> str:
    """Return the interpreter that --system means without --python: the one that `check` examines on the PATH."""
    catalog = load_catalog()
    try:
        in_use = python_probe.probe_the_path(catalog)
    except ProbeError as error:
        raise GpuDoctorError(f"The Python on your PATH gave {error}.", "Name one with --python.") from None
    if in_use and in_use.executable:
        return in_use.executable
    for interpreter in python_probe.on_the_path():
        try:
            info = python_probe.interpreter_info(interpreter)
        except (ProbeError, OSError):
            continue
        if info.version.startswith("3."):
            return info.executable
    raise UsageError("--system found no `python` or `python3` on your PATH.", "Name one with --python.")


def with_version(machine: Machine, version: str, yes: bool, dry_run: bool) -> Machine:
    """Return the machine for `--python 3.12`: with the current environment if it has that version, else ./.venv."""
    catalog = load_catalog()
    try:
        interpreter = python_probe.locate(version)
    except python_probe.MissingPythonError:
        python = default_environment_for(Python(version), catalog)
        if python.executable is None and not dry_run:
            _confirm_download(version, yes)
        return replace(machine, python=python)
    python = describe_python(interpreter, catalog)
    if interpreter != python_probe.locate(None):
        python = default_environment_for(python, catalog)
    return replace(machine, python=python)


def _confirm_download(version: str, yes: bool) -> None:
    question = Question("python", f"Python {version} is not on this machine. Download it?")
    if not Terminal(yes).confirm(question):
        raise GpuDoctorError(
            "Cancelled. Nothing was changed.", f"Install Python {version}, then run this again."
        )


def for_application(machine: Machine, yes: bool, dry_run: bool) -> tuple[Machine, bool] | None:
    """Return the machine with the Python of the application in this directory, and whether it is embedded.

    Returns None if there is no such application, or if the user has activated an environment for it.
    """
    recipe = recipe_here()
    if recipe is None:
        return None
    python = machine.python
    if recipe.existing_environment():
        return machine, python.kind == "system"
    if python.prefix and not python.on_path:
        return None
    own = python_probe.own()
    if not recipe.python or series(own.version) in recipe.python:
        return replace(machine, python=own), False
    found = interpreters.find(recipe.python, load_catalog())
    if found is None and not dry_run:
        _confirm_download(recipe.python[0], yes)
    return replace(machine, python=found or Python(recipe.python[0])), False


def offer_system(machine: Machine, python_is_named: bool, may_ask: bool) -> bool:
    """Tell the user of --system where they probably want it, and return whether they chose it at a prompt."""
    python = machine.python
    notebook = host.notebook()
    is_passed_over = python.kind == "system" or python.on_path
    if is_passed_over and system_python.is_protected(machine):
        return False
    place = "container" if machine.system.container else None
    if notebook:
        place = "notebook"

    if is_passed_over and place and may_ask and output.at_terminal():
        question = (
            f"This {place} runs {python.executable}. Install into it (--system), instead of a new ./.venv?"
        )
        return output.ask(question, default=notebook is not None)

    is_active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    goes_to_default = not python_is_named and not is_active
    if is_passed_over:
        output.print_stderr(
            f"This installs into ./.venv. To change {python.executable} itself, add --system.", "yellow"
        )
    elif goes_to_default and (notebook or (place and python.prefix is None)):
        output.print_stderr(
            f"This installs into ./.venv. To change this {place}'s own Python, add --system.", "yellow"
        )
    return False

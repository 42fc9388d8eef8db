"""The machine that `export` and `download` work for, and the jobs that are planned for it."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.install.application_jobs import ApplicationPlanner
from gpudoctor.install.job import Job, as_if_installed_in_turn, prepare
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import Reporter
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.request import Options
from gpudoctor.model.versions import series


def parse_python_version(version: str | None) -> Python | None:
    """Return the Python that `--python-version` names, if it is given."""
    if version is None:
        return None
    if not re.fullmatch(r"3\.[0-9]{1,2}(\.[0-9]{1,3})?", version):
        raise UsageError(f"--python-version takes a version, not {version!r}.", "For example: 3.12")
    return Python(version)


def adapt_machine(machine: Machine, python: Python | None, is_from_a_report: bool) -> Machine:
    """Return the machine with another version of Python, if one is named."""
    if python and series(python.version) != series(machine.python.version):
        machine = replace(machine, python=python)
    if is_from_a_report:  # a report's UUIDs are stand-ins, so its cards are picked by number
        machine = replace(machine, gpus=tuple(replace(gpu, uuid=None) for gpu in machine.gpus))
    return machine


def plan_export(
    machine: Machine,
    packages: Sequence[str],
    options: Options,
    is_this_machine: bool,
    reporter: Reporter,
    catalog: Catalog,
    from_scratch: bool = False,
) -> list[Job]:
    """Return a job for each framework. With none named: those that gpudoctor has installed, or the default.

    With `from_scratch`, the application's installed packages have no say in its versions.
    """
    installed = _installed_by_gpudoctor(machine.python)
    if not (packages or options.requirements):
        packages = installed
    if installed:  # even in a system Python, which a plan would otherwise replace by a new venv
        options = replace(options, system=True)
    jobs = prepare(machine, packages, options, reporter, catalog, foreign=not is_this_machine)
    jobs = ApplicationPlanner(
        options, reporter, catalog, foreign=not is_this_machine, from_scratch=from_scratch
    ).fit(jobs)
    resolved = jobs[-1].request.resolved
    if resolved.problem and not resolved.problem.out_of_reach:
        raise resolved.problem.as_error()
    if resolved.problem:
        reporter.note("The application's versions are not known, because an index cannot be reached.")
    for downgrade in resolved.downgrades:
        reporter.note(str(downgrade))
    return as_if_installed_in_turn(jobs, catalog)


def blocking_findings(jobs: Sequence[Job]) -> list[Finding]:
    """Return the faults that may be why a worse build is chosen. They stop nothing: the install comes later."""
    by_title = {}
    for job in jobs:
        for finding in job.findings:
            if finding.blocks:
                by_title[finding.title] = finding
    return list(by_title.values())


def _installed_by_gpudoctor(python: Python) -> list[str]:
    frameworks = [name for name, installed in python.installed.items() if installed.last_install]
    front_ends = [f"{name}[{host}]" for name, host in python.front_ends.items() if host in frameworks]
    return [*frameworks, *front_ends]

"""Which Python a cached environment gets."""

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.install.job import Job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Python, base_interpreter
from gpudoctor.model.versions import satisfies, within
from gpudoctor.plan.pythons import better_python, known_pythons
from gpudoctor.probes import interpreters
from gpudoctor.run.program import Program

_LAST_PATCH = 49
"""Higher than any patch release of Python so far."""


def suits(python: Python, program: Program) -> bool:
    return within(python.version, program.inline.requires_python)


def first_choice(present: Python, program: Program, catalog: Catalog) -> Python:
    """Return the user's own version if the program allows it. One with no executable has to be downloaded."""
    if suits(present, program):
        return base_interpreter(present)
    # The newest comes last: the program's other packages are slowest to reach it.
    newest, *older = known_pythons(DEFAULT_FRAMEWORK, catalog)
    python = _first_allowed([*older, newest], program, catalog)
    if python is None:
        raise GpuDoctorError(
            f"{program.name} requires Python {program.inline.requires_python}, "
            f"and torch is built for {older[-1]} to {newest}.",
            "Widen requires-python in its `# /// script` block, or name such a Python with --python.",
        )
    return python


def with_better_route(jobs: list[Job], program: Program, catalog: Catalog) -> Python | None:
    """Return another Python that the program allows, if the jobs' own has no wheel on the best route of one."""
    for job in jobs:
        if job.faults:
            continue
        machine = replace(job.machine, python=base_interpreter(job.machine.python))
        other_requests = [other.request for other in jobs if other is not job]
        better = better_python(machine, job.request, job.plan, catalog, other_requests)
        python = better and _first_allowed(list(better.versions), program, catalog)
        if python:
            return python
    return None


def _first_allowed(versions: list[str], program: Program, catalog: Catalog) -> Python | None:
    """Return the first version that the program allows and this machine has, or else one to download."""
    bound = SpecifierSet(program.inline.requires_python)
    for version in versions:
        if any(satisfies(f"{version}.{patch}", bound) for patch in range(_LAST_PATCH + 1)):
            python = interpreters.find([version], catalog)
            if python and suits(python, program):
                return python
    for version in versions:
        if satisfies(f"{version}.{_LAST_PATCH}", bound):  # uv downloads the last release of a series
            return Python(version)
    return None

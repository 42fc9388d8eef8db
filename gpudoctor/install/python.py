"""Offers a new environment on another version of Python, when the best route has no wheel for this one."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.install.job import Job, make_jobs
from gpudoctor.model.events import Question, Reporter
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.model.versions import series
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.plan.pythons import better_python
from gpudoctor.probes import interpreters


def with_better_python(jobs: list[Job], reporter: Reporter, catalog: Catalog) -> list[Job]:
    """Move all the jobs to a Python that opens a better route for one and costs the others nothing.

    They are returned as they are if there is no such Python, or if the user declines it.
    """
    requests = [replace(job.request, preferences=(), shared_runtimes={}) for job in jobs]
    for position, job in enumerate(jobs):
        other_requests = requests[:position] + requests[position + 1 :]
        accepted = _offer_better_python(job, other_requests, reporter, catalog)
        if accepted:
            python, location = accepted
            machine = replace(job.machine, python=python)
            return make_jobs(machine, requests, job.settings, reporter, catalog, location)
    return jobs


def _offer_better_python(
    job: Job, other_requests: Sequence[Request], reporter: Reporter, catalog: Catalog
) -> tuple[Python, Path] | None:
    """Return a better Python and the place for its environment, if there is one and the user accepts it."""
    if job.faults:
        return None
    better = better_python(job.machine, job.request, job.plan, catalog, other_requests)
    if better is None:
        return None
    python = None
    if not job.machine.described:
        python = interpreters.find(better.versions, catalog)
    python = python or Python(better.versions[0])
    location = job.location
    if job.machine.python.prefix is not None:
        location = _unused_location(series(python.version))
    if reporter.confirm(_question(job, better.candidate, python, location)):
        return python, location
    reporter.note(f"With Python {series(python.version)}, {better.candidate.build.title} could be installed.")
    return None


def _unused_location(version: str) -> Path:
    numbered = (f".venv-{version}-{number}" for number in itertools.count(2))
    names = itertools.chain([".venv", f".venv-{version}"], numbered)
    return Path(next(itertools.filterfalse(os.path.lexists, names))).absolute()


def _question(job: Job, better: CandidateBuild, python: Python, location: Path) -> Question:
    """Return the question. If a worse route to the GPU needs no new Python, only an explicit yes will do."""
    present = job.machine.python
    text = f"{better.build.title} has no wheel for Python {series(present.version)}"
    if present.cpu not in (None, job.machine.system.cpu):
        text += f" on {present.cpu}"
    text += f". Make {location} with Python {series(python.version)}"
    if python.executable:
        text += f" ({python.executable})?"
    else:
        text += ", which uv would download?"
    lesser = [candidate for candidate in job.plan.candidates if candidate.gpus and not candidate.risk]
    if not lesser:
        return Question("python", text)
    text += f" Otherwise the best is {lesser[0].build.title}."
    leaves_an_environment = present.prefix is not None
    if leaves_an_environment or python.executable is None:
        return Question("other-python", text)
    return Question("python", text)

"""gpudoctor as a library. It neither prints nor exits. docs/api.md is its manual.

The names in `__all__` are public, and every other module is private.
"""

import datetime
import os
from collections.abc import Callable

from gpudoctor.api.values import (
    Installation,
    Installed,
    InstallError,
    Interrupted,
    Plan,
)
from gpudoctor.check.machine import detect as _detect
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose import diagnose as _diagnose
from gpudoctor.diagnose import freshness
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import Attempt, Candidate, Event, Proposal, Question
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.request import Options
from gpudoctor.plan import Rejection

__all__ = [
    "Attempt",
    "Candidate",
    "Event",
    "Finding",
    "Gpu",
    "GpuDoctorError",
    "InstallError",
    "Installation",
    "Installed",
    "Interrupted",
    "Machine",
    "Options",
    "Plan",
    "Proposal",
    "Question",
    "Rejection",
    "UsageError",
    "detect",
    "diagnose",
    "install",
    "plan",
]


def detect(python: str | os.PathLike[str] | None = None) -> Machine:
    """Examine this computer and one environment: the one named, else the active one, else ./.venv.

    Without any, it examines the Python that `python` runs, if that has a framework.
    It changes nothing, imports no framework, and uses no network.
    """
    return _detect(None if python is None else os.fspath(python), load_catalog())


def diagnose(machine: Machine | None = None) -> list[Finding]:
    """Return what keeps the GPU from being used, root cause first. A healthy machine has no error among them."""
    catalog = load_catalog()
    return [*_diagnose(machine or detect(), catalog), *freshness.check(catalog, datetime.date.today())]


def plan(
    *packages: str,
    machine: Machine | None = None,
    options: Options | None = None,
    progress: Callable[[Event], None] | None = None,
    local: bool = True,
    resolve_application: bool = False,
) -> Plan:
    """Return the builds that `install` would try, best first. It changes nothing.

    They are resolved against the indexes, unless `options.offline`. With `local=False` the machine is
    someone else's, and neither this computer's settings nor the network are used. `resolve_application` then
    still asks the indexes, if an application is named.
    """
    from gpudoctor.api import installing

    return installing.plan(
        packages, machine or detect(), options or Options(), progress, local, resolve_application
    )


def install(
    *packages: str,
    machine: Machine | None = None,
    options: Options | None = None,
    progress: Callable[[Event], None] | None = None,
    confirm: Callable[[Question], bool] | None = None,
) -> Installation:
    """Install each framework's best build in a copy of the environment, prove it, and only then keep it.

    Without `confirm`, the ordinary questions are answered with yes and all others with no, as by `--yes`.
    Raises InstallError if no build passes, and UsageError if the request itself is wrong.
    """
    from gpudoctor.api import installing

    return installing.install(packages, machine or detect(), options or Options(), progress, confirm)

"""`plan` and `install`, apart from the rest of the library because the installer is slow to import."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast, get_args

from gpudoctor.api.values import Installation, Installed, InstallError, Interrupted, Plan
from gpudoctor.catalog import Catalog
from gpudoctor.db.load import load_catalog
from gpudoctor.install.application_jobs import ApplicationPlanner
from gpudoctor.install.batch import Batch, Preview
from gpudoctor.install.job import Job, prepare
from gpudoctor.install.python import with_better_python
from gpudoctor.install.target import with_current_environment
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import Candidate, Event, Question, Reporter
from gpudoctor.model.machine import Backend, Machine
from gpudoctor.model.request import Options
from gpudoctor.plan.addons import brings_packages

Listener = Callable[[Event], None] | None


def plan(
    packages: Sequence[str],
    machine: Machine,
    options: Options,
    progress: Listener,
    local: bool,
    resolve_application: bool,
) -> Plan:
    """Return the builds that `install` would try. See `gpudoctor.api.plan`."""
    _validate(packages, options)
    catalog = load_catalog()
    reporter = Reporter(progress)
    jobs = prepare(machine, packages, options, reporter, catalog, foreign=not local)
    uses_the_network = local or resolve_application

    def change_python(jobs: list[Job]) -> list[Job]:
        if local or machine.described:  # a report's Python is the one that its owner has
            return with_better_python(jobs, reporter, catalog)
        return jobs

    if uses_the_network:
        jobs = ApplicationPlanner(options, reporter, catalog, foreign=not local).fit(jobs, change_python)
    else:
        jobs = change_python(jobs)
    batch = _make_batch(jobs, options, reporter, catalog)
    return plan_of(batch, batch.preview(resolve=uses_the_network, foreign=not local))


def plan_of(batch: Batch, preview: Preview) -> Plan:
    """Return a batch's preview as the library's `Plan`."""
    return Plan(
        environment=batch.target.location,
        frameworks=tuple(job.request.framework for job in batch.jobs),
        candidates=preview.candidates,
        rejected=tuple(batch.log.rejected),
        findings=tuple(batch.findings),
        feasible=preview.feasible,
        problem=preview.problem,
    )


def install(
    packages: Sequence[str],
    machine: Machine,
    options: Options,
    progress: Listener,
    confirm: Callable[[Question], bool] | None,
) -> Installation:
    """Install and prove each framework. See `gpudoctor.api.install`."""
    _validate(packages, options)
    catalog = load_catalog()
    reporter = Reporter(progress, confirm)
    machine = with_current_environment(machine, reporter, catalog)
    jobs = prepare(machine, packages, options, reporter, catalog)
    planner = ApplicationPlanner(options, reporter, catalog)
    jobs = planner.fit(jobs, lambda jobs: with_better_python(jobs, reporter, catalog))
    batch = _make_batch(jobs, options, reporter, catalog)
    try:
        batch.install()
    except UsageError:
        raise
    except GpuDoctorError as error:
        raise InstallError(error, _installation(batch)) from error
    except KeyboardInterrupt:
        raise Interrupted(_installation(batch)) from None
    installation = _installation(batch)
    if installation.failed_packages:
        names = ", ".join(installation.failed_packages)
        problem = GpuDoctorError(
            f"The framework is installed, but these packages cannot be used: {names}.",
            "Fix the problem given for each one and run this again, or leave them out.",
        )
        raise InstallError(problem, installation)
    return installation


def _validate(packages: Sequence[str], options: Options) -> None:
    """Check what the command line's parser checks for its users."""
    not_names = [word for word in cast(Sequence[object], packages) if not isinstance(word, str)]
    if not_names:
        raise UsageError(
            f"{not_names[0]!r} is not a package's name.",
            'Pass each name as its own argument: "torch", "jax".',
        )
    backends = get_args(Backend)
    if options.backend not in (None, *backends):
        raise UsageError(f"There is no backend {options.backend!r}.", f"Name one of: {', '.join(backends)}.")
    is_duration = isinstance(options.timeout, int | float) and options.timeout > 0
    if not is_duration:
        raise UsageError(
            f"Options.timeout is {options.timeout!r}.",
            "Give a number of seconds above 0; verify=False skips the proof.",
        )
    _require_tuple("requirements", options.requirements)
    _require_tuple("find_links", options.find_links)
    _require_tuple("mirrors", options.mirrors)


def _require_tuple(name: str, value: object) -> None:
    if isinstance(value, str | Path):
        raise UsageError(f"Options.{name} takes a tuple.", f"Write {name}=({str(value)!r},).")


def _make_batch(jobs: list[Job], options: Options, reporter: Reporter, catalog: Catalog) -> Batch:
    batch = Batch(jobs, options, reporter, catalog)
    for finding in batch.findings:
        reporter.finding(finding)
    return batch


def _installation(batch: Batch) -> Installation:
    python = batch.target.machine.python
    interpreter = None
    if python.prefix and python.executable:
        interpreter = Path(python.executable)
    installed = []
    for job, result in zip(batch.jobs, batch.results, strict=False):
        receipt = result.receipt
        # An earlier command's packages are not this one's success or failure.
        packages = receipt.package_verdicts if brings_packages(job.request) else {}
        candidate = cast(Candidate, receipt.candidate)
        installed.append(
            Installed(
                candidate,
                receipt.proof,
                receipt.date,
                result.changed,
                receipt.capabilities,
                receipt.passed_over,
                receipt.fixes,
                packages,
            )
        )
    return Installation(
        environment=batch.target.location,
        python=interpreter,
        installed=tuple(installed),
        attempts=tuple(batch.log.attempts),
        rejected=tuple(batch.log.rejected),
        findings=tuple(batch.findings),
    )

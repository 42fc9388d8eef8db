"""Installs or previews one or more frameworks in one environment, each in a transaction of its own."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.environment.receipt import Receipt, read_receipt
from gpudoctor.environment.workspace import Workspace
from gpudoctor.install import preview
from gpudoctor.install.context import InstallContext, InstallLog
from gpudoctor.install.core import install_framework
from gpudoctor.install.downgrades import confirm_downgrades
from gpudoctor.install.fallback import job_for_better_builds
from gpudoctor.install.guard_repair import repair_guard
from gpudoctor.install.job import (
    Job,
    application_problem,
    as_if_installed_in_turn,
    check_preconditions,
    make_job,
)
from gpudoctor.install.receipt import still_holds
from gpudoctor.install.route_queue import NothingBetterError
from gpudoctor.install.target import TargetEnvironment
from gpudoctor.model.application import ApplicationProblem
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Candidate, Reporter
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK
from gpudoctor.model.record import Record
from gpudoctor.model.request import Options
from gpudoctor.plan import Rejection


class JobResult(Record):
    """A framework that is installed."""

    receipt: Receipt
    changed: bool
    """False if this very build was there already."""


class Preview(Record):
    """What an install would try."""

    candidates: tuple[Candidate, ...]
    """Framework by framework, best first, as `--json` gives them."""
    feasible: bool
    """No fault stops the install, and each framework has a build that is available."""
    problem: ApplicationProblem | None = None


class Batch:
    """The jobs of one command. `log` and `results` tell what happened, whether `install` returns or raises."""

    def __init__(
        self,
        jobs: Sequence[Job],
        options: Options,
        reporter: Reporter,
        catalog: Catalog,
        history_file: Path | None = None,
    ) -> None:
        """`history_file` keeps the history of proofs somewhere other than in the environment."""
        self.jobs = tuple(jobs)
        workspace = Workspace(jobs[0].location, history_file)
        self.target = TargetEnvironment(jobs[0].machine, workspace, reporter, catalog)
        rejected: list[Rejection] = []
        for job in jobs:
            rejected += job.plan.rejected
        self.log = InstallLog(reporter, rejected)
        self.results: list[JobResult] = []
        self._context = InstallContext(self.target, options, reporter, self.log, catalog)

    @property
    def findings(self) -> list[Finding]:
        """All the jobs' findings, each once."""
        by_title = {}
        for job in self.jobs:
            for finding in job.findings:
                by_title[finding.title] = finding
        return list(by_title.values())

    @property
    def has_faults(self) -> bool:
        return any(job.faults for job in self.jobs)

    def already_proven(self) -> list[Receipt] | None:
        """Return the receipts if every framework is already proven, else None."""
        receipts = []
        for job in self.jobs:
            receipt = self._valid_receipt(job)
            if receipt is None:
                return None
            receipts.append(receipt)
        return receipts

    def preview(self, resolve: bool = True, foreign: bool = False) -> Preview:
        """Return what would be tried. It changes nothing, and downloads only metadata.

        For a `foreign` machine, the builds are resolved only together with an application.
        """
        request = self.jobs[-1].request
        asks_the_indexes = resolve and not self.has_faults and not self.jobs[0].settings.offline
        problem = application_problem(self.jobs[-1], self._context.catalog)
        if problem and (not problem.out_of_reach or (asks_the_indexes and not foreign)):
            return Preview((), feasible=False, problem=problem)
        if problem:
            self._context.reporter.note(f"{problem.message} This plan does not take it into account.")
        candidates: list[Candidate] = []
        feasible = not self.has_faults
        for job in as_if_installed_in_turn(self.jobs, self._context.catalog):
            if asks_the_indexes and foreign and request.resolved.versions:
                found = preview.foreign_candidates(job, self._context)
            elif asks_the_indexes and not foreign and self.target.machine.python.executable:
                found = preview.resolved_candidates(job, self._context)
            else:
                found = preview.planned_candidates(job)
            candidates += found
            if all(candidate.get("problem") for candidate in found):
                feasible = False
        return Preview(tuple(candidates), feasible)

    def install(self) -> list[Receipt]:
        """Install each framework that is not proven already, and return the receipts of all."""
        for job in self.jobs:  # before the first download
            if self._valid_receipt(job) is None:
                check_preconditions(job, self._context.catalog)
        if self.jobs[-1].request.resolved.downgrades and self.already_proven() is None:
            confirm_downgrades(self.jobs[-1].request, self._context.reporter)
        for job in self.jobs:
            try:
                self.results.append(self._install(job))
            except GpuDoctorError as error:
                kept = " and ".join(self._builds_installed())
                if not kept:
                    raise
                # Its own words say that nothing has changed, which is true of its framework alone.
                message = f"{error.message} What was installed before it stays: {kept}."
                raise GpuDoctorError(message, error.hint) from error
        if not self._builds_installed():
            self._repair_guard()
        return [result.receipt for result in self.results]

    def _install(self, job: Job) -> JobResult:
        catalog = self._context.catalog
        continues = bool(self._builds_installed())
        if continues:  # the framework before this one has changed the environment
            self.target.refresh()
            job = make_job(self.target.machine, job.request, job.settings, catalog, job.location)
        receipt = self._valid_receipt(job)
        if receipt:
            result = self._improve_if_possible(job, receipt, continues)
            options = self._context.options
            if result.changed or not (options.retry and options.verify):
                self._note_if_proof_is_outdated(result.receipt)
                return result
            job = _from_installed_backend(job, receipt)
        check_preconditions(job, catalog)
        return JobResult(install_framework(job, self._context, continues), changed=True)

    def _note_if_proof_is_outdated(self, receipt: Receipt) -> None:
        if receipt.framework == DEFAULT_FRAMEWORK and receipt.proof and not receipt.capabilities:
            self._context.reporter.note(
                f"The proof of {receipt.date} did not try what language models need. "
                "With --retry, the installed build is proven again without a download."
            )

    def _improve_if_possible(self, job: Job, receipt: Receipt, continues: bool) -> JobResult:
        """Keep a proven build, unless a better one that was out of reach can be installed now."""
        retry = job_for_better_builds(job, receipt, self._context)
        if retry is None:
            return JobResult(receipt, changed=False)
        better = retry.plan.candidates[0].build.title
        self._context.reporter.note(f"{receipt.candidate['name']} was a fallback. Trying {better} again.")
        try:
            new_receipt = install_framework(retry, self._context, continues, has_fallback=True)
        except NothingBetterError:
            return JobResult(receipt, changed=False)
        return JobResult(new_receipt, changed=True)

    def _repair_guard(self) -> None:
        """Bring the pip guard up to date, as installing a build would have done."""
        python = self.target.machine.python
        if python.guard_fault is None or python.writable is False:
            return
        with self.target.locked():
            repair_guard(python, self._context.catalog)
        self.target.refresh()
        self._context.reporter.note("Updated the guard that keeps pip from replacing the build.")

    def _builds_installed(self) -> list[str]:
        return [result.receipt.candidate["name"] for result in self.results if result.changed]

    def _valid_receipt(self, job: Job) -> Receipt | None:
        """Return the receipt of an earlier install if that has done all that the job asks."""
        if job.request.upgrade or job.faults:
            return None
        receipt = read_receipt(self.target.workspace, job.request.framework)
        if receipt is None:
            return None
        needs_a_proof = receipt.proof is None and self._context.options.verify
        if needs_a_proof or not still_holds(receipt, job.machine, job.request, job.plan):
            return None
        return receipt


def _from_installed_backend(job: Job, receipt: Receipt) -> Job:
    """Return the job without the routes above the installed build, so that it starts by proving that again."""
    routes = itertools.dropwhile(lambda route: route[0].backend != receipt.backend, job.plan.routes)
    return replace(job, plan=replace(job.plan, routes=tuple(routes)))

"""Chooses a program's environment: the user's own if it will do as it is, and otherwise a cached one."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment import layout, transaction
from gpudoctor.environment.dependencies import without_hashes
from gpudoctor.environment.history import fingerprint
from gpudoctor.environment.receipt import Receipt, read_receipt, receipt_path
from gpudoctor.environment.workspace import Workspace
from gpudoctor.install.application_jobs import ApplicationPlanner
from gpudoctor.install.batch import Batch
from gpudoctor.install.job import Job, plan_jobs, settings_for
from gpudoctor.install.request import make_requests
from gpudoctor.install.requirements import Requirements
from gpudoctor.install.target import describe_python
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Attempt, Question, Reporter
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.record import Record
from gpudoctor.model.request import Options, Request
from gpudoctor.model.versions import series
from gpudoctor.plan.cards import software_device
from gpudoctor.probes import python as python_probe
from gpudoctor.run import contents, pythons
from gpudoctor.run.cache import Cache, Label, digest, discard
from gpudoctor.run.fast_path import ReadyEnvironment
from gpudoctor.run.needs import Needs
from gpudoctor.run.program import Program
from gpudoctor.run.reminders import reminders
from gpudoctor.system import files
from gpudoctor.system.file_stamps import FileStamps
from gpudoctor.system.host import user_environment
from gpudoctor.text import hide_secrets

_MISSING_NAMED = 5


class EnvironmentChoice(Record):
    """The environment that a program is to run in."""

    needs: Needs
    batch: Batch
    receipts: list[Receipt] | None
    """One for each framework; None until the environment has been built."""
    cached: bool
    why_not_own: str = ""
    """Why the user's own environment does not serve."""

    @property
    def missing(self) -> list[str]:
        """The unknown imports that the environment does not happen to have."""
        return contents.not_importable(self.batch.target.machine.python, self.needs.unknown)

    @property
    def wastes_a_gpu(self) -> bool:
        on_cpu = any(receipt.backend == "cpu" for receipt in self.receipts or ())
        return on_cpu and self.batch.jobs[0].wants_a_gpu

    def requirements(self) -> list[str]:
        """Return what the environment is to hold, for showing."""
        requirements = []
        for job in self.batch.jobs:
            for name in (job.request.framework, *job.request.companions):
                requirements.append(name + job.request.bound_on(name))
        for line in self.needs.everything().lines:
            requirements.append(hide_secrets(without_hashes(line)))
        return requirements


class EnvironmentChooser:
    """Chooses, and if need be builds, the environment for one program."""

    def __init__(
        self,
        program: Program,
        machine: Machine,
        options: Options,
        reporter: Reporter,
        catalog: Catalog,
        cache: Cache,
        stamps: FileStamps,
    ) -> None:
        """Every file that the choice rests on is added to `stamps`."""
        self.program = program
        self.cache = cache
        self.stamps = stamps
        self.attempts: list[Attempt] = []
        """What was tried, whether `build` returns or raises."""
        self._machine = machine
        self._options = options
        self._reporter = reporter
        self._catalog = catalog
        self._settings = settings_for(machine.python.prefix, options)

    def choose(self, confirmed: Collection[str]) -> EnvironmentChoice:
        """Choose, and build nothing. `confirmed` are the unknown imports whose package has the same name."""
        own = self._try_own_environment(confirmed)
        if isinstance(own, EnvironmentChoice):
            return own
        present = self._machine.python
        if present.prefix is None or present.on_path:
            present = python_probe.own()
        python = pythons.first_choice(present, self.program, self._catalog)
        needs = self._needs(python, confirmed)
        jobs = self._jobs(python, needs.everything())
        better = pythons.with_better_route(jobs, self.program, self._catalog)
        if better:
            needs = self._needs(better, confirmed)
            jobs = self._jobs(better, needs.everything())
        location = self.cache.environments / self._cache_key(jobs)
        if location.exists():
            self.cache.hold(location)
        batch = self._cached_batch([replace(job, location=location) for job in jobs])
        planner = ApplicationPlanner(self._options, self._reporter, self._catalog)
        batch = self._batch_in_cache(planner.fit(list(batch.jobs)))
        may_be_ready = batch.target.exists and not self._options.retry
        receipts = batch.already_proven() if may_be_ready else None
        return EnvironmentChoice(needs, batch, receipts, cached=True, why_not_own=own)

    def build(self, choice: EnvironmentChoice) -> EnvironmentChoice:
        """Install and prove a cached environment, and return the choice with its receipts."""
        location = choice.batch.target.location
        self.cache.hold(location)
        with self.cache.building(
            lambda: self._reporter.note("Waiting for another `gpudoctor run` to build.")
        ):
            transaction.recover_if_idle(Workspace(location))
            batch = self._cached_batch(choice.batch.jobs)  # another run may have built it meanwhile
            if not batch.target.exists:
                discard(location)  # half made, or its Python has been removed
                self._confirm_python_download(batch.target.machine.python)
            try:
                receipts = batch.install()
            finally:
                self.attempts += batch.log.attempts
            builds = " and ".join(receipt.candidate["name"] for receipt in receipts)
            self.cache.label(location, Label(builds, files.replace_surrogates(self.program.identity)))
        return replace(choice, batch=self._cached_batch(batch.jobs), receipts=receipts)

    def ready(self, choice: EnvironmentChoice) -> ReadyEnvironment:
        """Return a built environment, with what its user is told at every run."""
        receipts = choice.receipts
        assert receipts, "it has to be built first"
        machine = choice.batch.target.machine
        name = self.program.name
        self._stamp_environment(machine.python)
        notes = list(choice.needs.notes)
        for module in choice.missing:
            notes.append(
                f"{name} imports {module}, for which nothing was installed, since no package is known to "
                "provide it. Name its package in requirements.txt beside the script."
            )
        for receipt in receipts:
            notes += reminders(name, receipt, machine, self._catalog)
        return ReadyEnvironment(
            prefix=machine.python.prefix or "",
            python=machine.python.executable or "",
            cached=choice.cached,
            candidate=receipts[0].candidate,
            proven=all(receipt.proof is not None for receipt in receipts),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _try_own_environment(self, confirmed: Collection[str]) -> EnvironmentChoice | str:
        """Return the user's environment, or why it does not serve."""
        python = self._machine.python
        if python.prefix is None:
            return ""
        self._stamp_environment(python)
        if not pythons.suits(python, self.program):
            return f"{python.prefix} has Python {python.version}, not {self.program.inline.requires_python}."
        needs = self._needs(python, confirmed)
        missing_imports, left_out = _missing_packages(python, needs)
        wanted = needs.everything(without=left_out)
        for request in self._requests(python, wanted):
            if read_receipt(Workspace(Path(python.prefix)), request.framework) is None:
                return f"{python.prefix} has no proven build of {request.framework}."
        required, dispensable = _split_declared_lines(python, needs)
        unsatisfied = contents.missing_requirements(python, required)
        # If `install -r` was given the same file, the receipt vouches for its paths and URLs too.
        wanted = replace(wanted, lines=needs.declared.lines if unsatisfied else [])
        batch = Batch(self._jobs(python, wanted), self._options, self._reporter, self._catalog)
        receipts = None if missing_imports else batch.already_proven()
        if receipts:
            for package in left_out:
                needs.notes.append(
                    f"{package} is not installed, and {self.program.name} imports it only in some runs. "
                    f"If this one needs it: gpudoctor install {package}"
                )
            if dispensable:
                needs.notes.append(
                    f"The project lists {', '.join(dispensable[:_MISSING_NAMED])}, which {python.prefix} lacks "
                    f"and {self.program.name} may not need. To add the project's packages, run "
                    "`gpudoctor install -r pyproject.toml` in its directory."
                )
            return EnvironmentChoice(needs, batch, receipts, cached=False)
        if batch.has_faults:
            return ""  # their findings say why
        missing = [*missing_imports, *unsatisfied]
        if missing:
            return f"{python.prefix} lacks {', '.join(missing[:_MISSING_NAMED])}."
        return f"The build in {python.prefix} is not proven for this machine and what the script asks of it."

    def _needs(self, python: Python, confirmed: Collection[str]) -> Needs:
        catalog = self._catalog
        return Needs(self.program, python.version, confirmed, catalog.imports, catalog, self.stamps)

    def _requests(self, python: Python, wanted: Requirements) -> list[Request]:
        variables = user_environment() | self.program.variables
        # The script's own choice of a back end holds even if it imports another framework for its data.
        backends = []
        for front_end in self._catalog.db.front_end:
            framework = variables.get(front_end.variable, "")
            if front_end.name in wanted.front_ends and framework in frameworks_by_name(self._catalog):
                backends.append(framework)
        return make_requests(backends, wanted, self._options, python, variables, self._catalog)

    def _jobs(self, python: Python, wanted: Requirements) -> list[Job]:
        # The probes measured the disk of the user's environment; the installer checks the cache's own.
        disks = tuple(disk for disk in self._machine.disks if disk.role != "environment")
        machine = replace(self._machine, python=python, disks=disks)
        requests = self._requests(python, wanted)
        return plan_jobs(machine, requests, wanted, self._settings, self._reporter, self._catalog)

    def _cache_key(self, jobs: Sequence[Job]) -> str:
        """Return the name of the cached environment. Programs with the same needs share one."""
        machine = jobs[0].machine
        cards = {card.pci_id or card.name for card in jobs[0].plan.cards}
        python = (
            series(machine.python.version),
            machine.python.abi_flags,
            self.program.inline.requires_python,
        )
        wanted = []
        limits = set()
        for job in jobs:
            request = job.request
            build = (request.framework, request.front_ends, request.backend, request.companions)
            wanted.append((*build, request.application, request.constraints))
            for limit in request.limits:
                limits.add((limit.package, limit.specifier))
        return digest(
            fingerprint(machine), sorted(cards), software_device(machine), python, wanted, sorted(limits)
        )

    def _cached_batch(self, jobs: Sequence[Job]) -> Batch:
        """Return the jobs as a batch for their cached environment, as it is on disk now."""
        existing = _existing_python(jobs[0].location, self._catalog)
        if existing:
            jobs = [replace(job, machine=replace(job.machine, python=existing)) for job in jobs]
        return self._batch_in_cache(jobs)

    def _batch_in_cache(self, jobs: Sequence[Job]) -> Batch:
        return Batch(jobs, self._options, self._reporter, self._catalog, history_file=self.cache.attempts)

    def _confirm_python_download(self, python: Python) -> None:
        text = (
            f"{self.program.name} needs Python {python.version}, which is not on this machine. Download it?"
        )
        if python.executable is None and not self._reporter.confirm(Question("python", text)):
            raise GpuDoctorError(
                "Cancelled. Nothing was changed.", f"Install Python {python.version}, then run this again."
            )

    def _stamp_environment(self, python: Python) -> None:
        workspace = Workspace(Path(python.prefix or ""))
        self.stamps.add(Path(python.executable or ""))
        self.stamps.add(Path(python.site_packages or ""))
        self.stamps.add(workspace.journal)
        for framework in frameworks_by_name(self._catalog):
            self.stamps.add(receipt_path(workspace.prefix, framework))


def _missing_packages(python: Python, needs: Needs) -> tuple[list[str], list[str]]:
    """Return the missing packages that the program surely imports, and those that it may never import."""
    certain = []
    uncertain = []
    for module in contents.missing_imports(python, needs):
        package = needs.inferred[module][0]
        if module in needs.uncertain:
            uncertain.append(package)
        else:
            certain.append(package)
    return certain, uncertain


def _split_declared_lines(python: Python, needs: Needs) -> tuple[list[str], list[str]]:
    """Return the declared lines that an environment must satisfy, and the missing ones that it can do without."""
    dispensable = contents.missing_requirements(python, needs.only_for_the_project)
    # Any of the project's packages may be the one that provides an unknown import.
    if dispensable and contents.not_importable(python, needs.unknown):
        return needs.declared.lines, []
    required = [line for line in needs.declared.lines if line not in needs.only_for_the_project]
    return required, dispensable


def _existing_python(location: Path, catalog: Catalog) -> Python | None:
    """Return a cached environment's Python, unless it is missing or in the middle of a change."""
    interpreter = layout.interpreter_in(location)
    is_venv = os.path.exists(interpreter) and os.path.exists(location / "pyvenv.cfg")
    if not is_venv or Workspace(location).journal.exists():
        return None
    return describe_python(interpreter, catalog)

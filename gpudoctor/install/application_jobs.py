"""Plans an install around its application: the newest release comes first, and then the builds that it allows."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment.distributions import installed_in
from gpudoctor.index.sources import Sources
from gpudoctor.install import downgrades
from gpudoctor.install.application_failure import needs_a_framework_to_build, unresolved_problem
from gpudoctor.install.batch import Batch
from gpudoctor.install.job import Job, make_jobs
from gpudoctor.install.markers import marker_values
from gpudoctor.install.needed_frameworks import with_needed_frameworks
from gpudoctor.install.unlisted import with_unlisted_builds
from gpudoctor.model.application import Downgrade, ResolvedApplication
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import DEFAULT_FRAMEWORK
from gpudoctor.model.record import Record
from gpudoctor.model.request import Constraint, Options, Request
from gpudoctor.model.versions import within
from gpudoctor.plan.addons import (
    AddonHost,
    name_in,
    source_only_requirements,
    unusable_addons,
    wheels_by_url,
    with_addons,
)
from gpudoctor.resolve.application import ApplicationResolver
from gpudoctor.resolve.cross_platform import empty_environments
from gpudoctor.resolve.solution import Solution
from gpudoctor.resolve.uv import UvRequest
from gpudoctor.resolve.uv_errors import UvError, failed_package, packages_named_in

ChangePython = Callable[[list[Job]], list[Job]]
"""Returns the jobs on another Python, or the very same list."""


def _same_python(jobs: list[Job]) -> list[Job]:
    return jobs


class ApplicationPlanner(Record):
    """Fits the jobs of one command to their application. It downloads only metadata, and changes nothing."""

    options: Options
    reporter: Reporter
    catalog: Catalog
    foreign: bool = False
    """The plan is for another machine, whose environment is taken to be empty."""
    from_scratch: bool = False
    """Resolve for an empty environment, whatever is installed and proven here."""

    def fit(self, jobs: list[Job], change_python: ChangePython = _same_python) -> list[Job]:
        """Return jobs for the frameworks that the application needs, in the releases that it allows.

        If it cannot be resolved, the last job's request says why. `change_python` is called once.
        """
        if not self._has_something_to_resolve(jobs):
            return change_python(jobs)
        self.reporter.step("Resolving the application")
        with self._open_resolver(jobs) as resolver:
            if resolver.sources.bypassed:  # the install stops for that, and says why
                return change_python(jobs)
            try:
                return self._fit(jobs, resolver, change_python)
            except UvError as error:
                return self._unresolved(jobs, error, resolver, change_python)

    def _has_something_to_resolve(self, jobs: list[Job]) -> bool:
        if not jobs[-1].request.application:
            return False
        if self.foreign or self.from_scratch:
            return True
        batch = Batch(jobs, self.options, self.reporter, self.catalog)
        return not batch.has_faults and batch.already_proven() is None

    def _fit(self, jobs: list[Job], resolver: ApplicationResolver, change_python: ChangePython) -> list[Job]:
        alone = self._solve_alone(resolver)
        resolver.leave_out(self._unusable_addons(jobs, alone))
        alone, held_back = downgrades.within_the_runtime(alone, _best_hosts(jobs), resolver, self.catalog)
        return _with_downgrades(self._fit_around(alone, jobs, resolver, change_python), held_back)

    def _fit_around(
        self, alone: Solution, jobs: list[Job], resolver: ApplicationResolver, change_python: ChangePython
    ) -> list[Job]:
        try:
            newest = resolver.solve_around(alone)
        except UvError:  # its packages' newest releases disagree about the framework
            newest = resolver.solve_within()

        requests = with_needed_frameworks(jobs, newest, resolver, self.foreign, self.reporter, self.catalog)
        if requests:
            return self.fit(self._remake(jobs, requests), change_python)

        fitted = self._jobs_for(jobs, newest, resolver)
        moved = change_python(fitted)
        if moved is not fitted:
            requests = [replace(job.request, preferences=()) for job in jobs]
            return self.fit(self._remake(moved, requests))
        for job, fitted_job in zip(jobs, fitted, strict=True):
            if downgrades.loses_its_backend(job, fitted_job) and resolver.limits(newest):
                return self._with_older_releases(jobs, job, fitted, newest, resolver)
        return _with_downgrades(fitted, downgrades.behind_the_index(newest, jobs[-1], resolver))

    def _solve_alone(self, resolver: ApplicationResolver) -> Solution:
        """Resolve the newest releases. An add-on that PyPI lacks may yet come from a source of its own."""
        addons = {addon.name for addon in self.catalog.addons.addon if not addon.is_application}
        while True:
            try:
                return resolver.solve_alone()
            except UvError as error:
                blamed = (addons & packages_named_in(error.log)) - set(resolver.request.excluded)
                is_a_conflict_of_the_users = error.is_conflict and not failed_package(error.output)
                if is_a_conflict_of_the_users or not blamed:
                    raise
                resolver.leave_out(sorted(blamed))

    def _unusable_addons(self, jobs: list[Job], solution: Solution) -> list[str]:
        """Return the add-ons that no build for the GPU can have. They must not hold the framework back."""
        request = with_addons(jobs[-1].request, solution.packages, self.catalog)
        return [choice.name for choice in unusable_addons(request, _best_hosts(jobs), self.catalog)]

    def _with_older_releases(
        self,
        jobs: list[Job],
        unmet: Job,
        fitted: list[Job],
        newest: Solution,
        resolver: ApplicationResolver,
    ) -> list[Job]:
        """Return jobs for the newest releases that the best backend can run, or else the next backend."""
        position = jobs.index(unmet)
        limits = resolver.limits(newest)
        for backend in downgrades.backends_to_try(unmet):
            if downgrades.backend_of(fitted[position]) == backend:
                break
            try:
                older = resolver.solve_within(downgrades.bounds_for(jobs, unmet, backend, resolver))
                older_jobs = self._jobs_for(jobs, older, resolver)
            except UvError:
                continue
            if downgrades.backend_of(older_jobs[position]) == backend:
                found = downgrades.between(newest, older, limits, unmet, backend, resolver, self.catalog)
                return _with_downgrades(older_jobs, found)
        if fitted[position].plan.routes:
            self.reporter.note(downgrades.describe_lost_backend(limits, unmet, self.catalog))
        return fitted

    def _jobs_for(self, jobs: list[Job], solution: Solution, resolver: ApplicationResolver) -> list[Job]:
        """Return the jobs with a solution's bounds, companions and add-ons."""
        limits = resolver.limits(solution)
        packages = [*solution.packages, *resolver.left_out]
        requests = [self._within_limits(job, limits, packages) for job in jobs]
        versions = {name: each for name, each in solution.versions.items() if name not in resolver.members}
        pins = {}
        for name in solution.dependants(resolver.members):
            if versions[name] and not self._follows_the_build(name):
                pins[name] = versions[name]
        requests[-1] = replace(requests[-1], resolved=ResolvedApplication(versions, pins))
        return self._remake(jobs, requests)

    def _within_limits(self, job: Job, limits: Sequence[Constraint], packages: Sequence[str]) -> Request:
        request = job.request
        framework = frameworks_by_name(self.catalog)[request.framework]
        companions = [name for name in framework.companions if name in (*request.companions, *packages)]
        own_limits = [limit for limit in limits if limit.package in (framework.name, *framework.companions)]
        request = replace(request, companions=tuple(companions), limits=(*request.limits, *own_limits))
        request = with_addons(request, packages, self.catalog)
        bound = ",".join(limit.specifier for limit in own_limits if limit.package == framework.name)
        is_listed = any(within(release[framework.name], bound) for release in framework.releases)
        if is_listed or self.foreign:
            return request
        return with_unlisted_builds(job.machine, request, job.settings, self.reporter, self.catalog)

    def _follows_the_build(self, package: str) -> bool:
        """Tell whether a package's version is chosen for each build, as an add-on's is."""
        addon = self.catalog.addons.find(package)
        return addon is not None and not addon.is_application

    def _unresolved(
        self, jobs: list[Job], error: UvError, resolver: ApplicationResolver, change_python: ChangePython
    ) -> list[Job]:
        request = jobs[-1].request
        is_project = "://" in (failed_package(error.output) or "")
        if is_project and needs_a_framework_to_build(error):
            self.reporter.note(
                "The project can only be read by building it, so its version limits are not known yet."
            )
            return change_python(jobs)
        problem = unresolved_problem(error, request, resolver.sources, resolver.installed, self.catalog)
        if problem is None:
            self.reporter.note(
                "The application's versions are not known, because an index cannot be reached."
            )
            return change_python(jobs)
        request = replace(request, resolved=ResolvedApplication(problem=problem))
        return [*jobs[:-1], replace(jobs[-1], request=request)]

    def _remake(self, jobs: list[Job], requests: Sequence[Request]) -> list[Job]:
        first = jobs[0]
        return make_jobs(first.machine, requests, first.settings, self.reporter, self.catalog, first.location)

    @contextlib.contextmanager
    def _open_resolver(self, jobs: list[Job]) -> Iterator[ApplicationResolver]:
        job = jobs[-1]
        machine = job.machine
        names = {DEFAULT_FRAMEWORK, *(each.request.framework for each in jobs)}
        frameworks = [info for name, info in frameworks_by_name(self.catalog).items() if name in names]
        installed = {} if self.foreign or self.from_scratch else installed_in(machine.python)
        pins = []
        for name, distribution in list(installed.items()):
            if distribution.conda_owned and distribution.version:
                pins.append(f"{name}=={distribution.version}")
            elif job.request.upgrade and name in job.request.origins:
                del installed[name]
        # The install itself reports a source that is down.
        with empty_environments(machine, not self.foreign, job.settings, _ignore, self.catalog) as platforms:
            environment = platforms[-1]  # the newest, which has every package that the others have
            environment.sources.prefetch([])
            resolver = ApplicationResolver(
                self._uv_request(job.request, pins, environment.sources),
                frameworks,
                installed,
                environment.new_uv(),
                Path(environment.python.executable or ""),
                marker_values(environment.python.version, machine.system),
            )
            resolver.declared = source_only_requirements(self.catalog)
            downgrades.add_planned_releases(jobs, resolver)
            yield resolver

    def _uv_request(self, request: Request, pins: Sequence[str], sources: Sources) -> UvRequest:
        """Return the application without what depends on the build: its libraries, and wheels made for one torch."""
        database = self.catalog.db
        patterns = (*database.runtime_packages, *database.vendor_only)
        libraries = [name for name in patterns if name_in(name) == name]
        compiled = wheels_by_url(request)
        return UvRequest(
            requirements=(),
            constraints=(*pins, *request.constraints),
            excluded=tuple(libraries),
            application=tuple(line for line in request.application if name_in(line) not in compiled),
            application_sources={name: sources.vendor(url) for name, url in request.package_indexes.items()},
        )


def _best_hosts(jobs: list[Job]) -> list[AddonHost]:
    """Return what add-ons would meet beside each build of the best backend: torch's, if a job is for torch."""
    job = next((each for each in jobs if each.request.framework == DEFAULT_FRAMEWORK), jobs[-1])
    best = job.plan.best
    hosts = []
    for route in job.plan.routes:
        for candidate in route:
            if best and candidate.backend == best.backend and candidate.addon_host:
                hosts.append(candidate.addon_host)
    return hosts


def _with_downgrades(jobs: list[Job], found: Sequence[Downgrade]) -> list[Job]:
    """Return the jobs with these downgrades too. One replaces an earlier one of the same package."""
    request = jobs[-1].request
    by_package = {each.package: each for each in (*request.resolved.downgrades, *found)}
    resolved = replace(request.resolved, downgrades=tuple(by_package.values()))
    return [*jobs[:-1], replace(jobs[-1], request=replace(request, resolved=resolved))]


def _ignore(note: str) -> None:
    pass

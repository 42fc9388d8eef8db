"""Finds out why an application cannot have its newest releases, and asks the user about that."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from packaging.version import Version

from gpudoctor.catalog import Catalog
from gpudoctor.install.application_failure import listed_versions, named_requirements
from gpudoctor.install.job import Job
from gpudoctor.model.application import Downgrade
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Question, Reporter
from gpudoctor.model.machine import Backend
from gpudoctor.model.request import Constraint, Request
from gpudoctor.model.versions import numbers, satisfies, series, within
from gpudoctor.plan import plan
from gpudoctor.plan.addons import AddonHost, usable_sources
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.plan.constraints import unmet_constraint
from gpudoctor.resolve.application import ApplicationResolver
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.solution import Solution
from gpudoctor.resolve.uv_errors import UvError


def backend_of(job: Job) -> Backend | None:
    """Return the backend of the build that a job tries first, without a risk."""
    best = job.plan.best
    return best.backend if best else None


def loses_its_backend(before: Job, after: Job) -> bool:
    """Tell whether an application's bounds rule out every build of the job's best backend."""
    backend = backend_of(before)
    return backend is not None and not _candidates(after, backend)


def backends_to_try(job: Job) -> list[Backend]:
    """Return a job's backends, best first. The CPU is no reason for a downgrade, unless it is the best."""
    backends = list(dict.fromkeys(each.backend for each in job.plan.candidates if not each.risk))
    return [backend for backend in backends if backend != "cpu"] or backends


def add_planned_releases(jobs: Sequence[Job], resolver: ApplicationResolver) -> None:
    """Let the jobs' own builds resolve, under their full versions, though the database may not list them."""
    for job in jobs:
        for route in job.plan.routes:
            for candidate in route:
                build = candidate.build
                resolver.add_releases(build.package, [build.release, build.pin(build.release)])


def bounds_for(jobs: Sequence[Job], unmet: Job, backend: Backend, resolver: ApplicationResolver) -> list[str]:
    """Return constraints that allow only the releases with a build: on `backend` for `unmet`, else on the best."""
    bounds = []
    for job in jobs:
        candidates = _candidates(job, backend if job is unmet else backend_of(job))
        if not candidates:
            continue
        framework = candidates[0].build.framework
        releases = {candidate.build.release for candidate in candidates}
        for package in framework.packages:
            bounds.append(_only(package, releases, resolver.releases_of(package)))
        for name in candidates[0].build.companions:
            known = resolver.releases_of(name)
            versions = {each.build.companions[name] for each in candidates if name in each.build.companions}
            all_series = set(map(series, versions))
            later_patches = {version for version in known if series(version) in all_series}
            bounds.append(_only(name, versions | later_patches, known))
    return bounds


def _only(package: str, allowed: set[str], known: Iterable[str]) -> str:
    """Return a requirement that allows these releases, and no other that is known."""
    ordered = sorted(allowed, key=numbers)
    others = sorted({version.partition("+")[0] for version in known} - allowed)
    clauses = [f">={ordered[0]}", f"<={ordered[-1]}", *(f"!={version}" for version in others)]
    return package + ",".join(clauses)


def _candidates(job: Job, backend: Backend | None) -> list[CandidateBuild]:
    candidates: list[CandidateBuild] = []
    for route in job.plan.routes:
        candidates += [each for each in route if each.backend == backend and not each.risk]
    return candidates


def within_the_runtime(
    newest: Solution, hosts: Sequence[AddonHost], resolver: ApplicationResolver, catalog: Catalog
) -> tuple[Solution, list[Downgrade]]:
    """Hold back each application, such as vllm, whose newest release is built for a runtime that no host has."""
    bounds = {}
    for name, version in newest.versions.items():
        addon = catalog.addons.find(name)
        if not (addon and addon.is_application and version):
            continue
        sources = [source for host in hosts for source in usable_sources(addon, host)]
        if sources and not any(within(version, source.version) for source in sources):
            bounds[name] = name + sources[0].version
    if not bounds:
        return newest, []
    unbounded = resolver.request
    resolver.constrain(list(bounds.values()))
    try:
        older = resolver.solve_alone()
    except UvError:  # the user wants that very release, and each build will say why it cannot have it
        resolver.request = unbounded
        return newest, []
    found = []
    for name in sorted(bounds.keys() & older.packages.keys()):
        if Version(older.versions[name]) < Version(newest.versions[name]):
            reason = "that is built for a release of CUDA that this card or its driver cannot run"
            found.append(Downgrade(name, older.versions[name], newest.versions[name], reason, forced=True))
    return older, found


def between(
    newest: Solution,
    older: Solution,
    limits: Sequence[Constraint],
    job: Job,
    backend: Backend,
    resolver: ApplicationResolver,
    catalog: Catalog,
) -> list[Downgrade]:
    """Return the packages that are older in one solution. `limits` are the newest's, which `job` cannot meet."""
    limit = _hardest_limit(limits, job, backend, catalog)
    obstacle = f"which has no {backend} build for this machine and Python"
    users_limits = _users_limits_in_the_way(limits, job, backend, catalog)
    if users_limits:
        asked = users_limits[0]
        obstacle = f"and {asked.origin} asks for {asked.package}{asked.specifier}"
    found = []
    for name in newest.dependants(resolver.members):
        version = older.versions.get(name)
        newest_version = newest.versions[name]
        if not (version and newest_version) or Version(version) >= Version(newest_version):
            continue
        subject = "that" if limit.origin == newest.label(name) else limit.origin
        reason = f"{subject} needs {limit.package}{limit.specifier}, {obstacle}"
        found.append(Downgrade(name, version, newest_version, reason, forced=not users_limits))
    return found


def _hardest_limit(
    limits: Sequence[Constraint], job: Job, backend: Backend | None, catalog: Catalog
) -> Constraint:
    """Return the limit that rules out most of a backend's builds. Among equals, one on the framework itself."""
    request = replace(job.request, companions=tuple(limit.package for limit in limits))
    builds = [candidate.build for candidate in _candidates(job, backend)]

    def hardness(limit: Constraint) -> tuple[int, bool]:
        unmet = [build for build in builds if unmet_constraint(build, [limit], request, job.machine, catalog)]
        return len(unmet), limit.package == request.framework

    return max(limits, key=hardness)


def _users_limits_in_the_way(
    limits: Sequence[Constraint], job: Job, backend: Backend, catalog: Catalog
) -> list[Constraint]:
    """Return the user's own bounds on the framework, if the application's limits could be met without them."""
    companions = (*job.request.companions, *(limit.package for limit in limits))
    request = replace(job.request, limits=tuple(limits), companions=companions)
    if not _candidates(replace(job, plan=plan(job.machine, request, catalog)), backend):
        return []
    own = [limit for limit in job.request.limits if limit.package != "numpy"]
    return sorted(own, key=lambda limit: limit.package != request.framework)


def describe_lost_backend(limits: Sequence[Constraint], job: Job, catalog: Catalog) -> str:
    """Say why the job's best backend is not used."""
    backend = backend_of(job)
    limit = _hardest_limit(limits, job, backend, catalog)
    return (
        f"{limit.origin} needs {limit.package}{limit.specifier}, which has no {backend} build for this machine "
        "and Python. No other release of the application fits one, either."
    )


def behind_the_index(solution: Solution, job: Job, resolver: ApplicationResolver) -> list[Downgrade]:
    """Return the named packages that are older than the index's newest, even with any release of the framework."""
    dependants = solution.dependants(resolver.members)
    found = []
    for name, requirement in dict(named_requirements(job.request)).items():
        if name not in dependants or name in resolver.installed or name in job.request.package_indexes:
            continue
        version = solution.versions[name]
        is_pinned = any(specifier.operator in ("==", "===") for specifier in requirement.specifier)
        if is_pinned or not version:
            continue
        releases = [each for each in listed_versions(name, resolver.sources) if not each.is_prerelease]
        allowed = [each for each in releases if satisfies(str(each), requirement.specifier)]
        if allowed and Version(allowed[-1].public) > Version(version):
            reason = _why_not(f"{name}=={allowed[-1].public}", job, resolver)
            found.append(Downgrade(name, version, allowed[-1].public, reason))
    return found


def _why_not(release: str, job: Job, resolver: ApplicationResolver) -> str:
    try:
        resolver.solve_within([release])
    except UvError as error:
        return reason_for(error, job.request.origins).text
    return "that needs an older release of another package"


def confirm_downgrades(request: Request, reporter: Reporter) -> None:
    """Ask about the downgrades that this machine forces. Raises GpuDoctorError if the answer is no.

    `--yes` accepts an older dependency. It does not accept an older release of a package that the user names.
    """
    forced = [downgrade for downgrade in request.resolved.downgrades if downgrade.forced]
    if not forced:
        return
    named = [downgrade for downgrade in forced if downgrade.package in request.origins]
    shown = named or forced
    problem = " ".join(map(str, shown))
    question = Question("downgrade" if named else "collateral", f"{problem} Install the older release?")
    if reporter.confirm(question):
        return
    pins = " ".join(f"{downgrade.package}=={downgrade.version}" for downgrade in shown)
    raise GpuDoctorError(f"{problem} Nothing was changed.", f"To install the older release, ask for {pins}.")

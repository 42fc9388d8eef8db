"""Keeps the reasons why an install ends on a worse build, and plans the next install's try at the better ones."""

from msgspec.structs import replace

from gpudoctor.diagnose.fallback import better_backend
from gpudoctor.environment.receipt import Receipt, read_receipt
from gpudoctor.install.context import InstallContext
from gpudoctor.install.job import Job
from gpudoctor.model.fallback import NOT_REQUESTED, PassedOver
from gpudoctor.plan import RouteCandidates, plan
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.text import hide_secrets

_DETAIL_CHARACTERS = 400


class FallbackRecord:
    """The first reason for giving up each route, in one framework's install."""

    def __init__(self, job: Job, context: InstallContext) -> None:
        self._job = job
        self._context = context
        self._by_route: dict[str, PassedOver] = {}

    @property
    def has_nothing_new(self) -> bool:
        """Whether every route that has been given up is still only out of reach."""
        return all(entry.may_work_now for entry in self._by_route.values())

    def add(self, candidate: CandidateBuild, cause: str, detail: str) -> None:
        """Note why a build was given up. One that the database does not list is not known to be better."""
        build = candidate.build
        if build.origin in ("newer", "installed"):
            return
        detail = hide_secrets(detail)[:_DETAIL_CHARACTERS]
        entry = PassedOver(build.title, candidate.backend, build.route.name, cause, detail)
        self._by_route.setdefault(entry.route, entry)

    def better_than(self, resolution: Resolution) -> tuple[PassedOver, ...]:
        """Return what this install or the one before has given up, and ranks above the build, best first."""
        candidate = resolution.candidate
        own_route = candidate.build.route.name
        entries = self._earlier_entries(resolution) | self._by_route
        better = []
        for route in _routes_best_first(self._job, self._context):
            name = route[0].build.route.name
            is_better = name != own_route or route[0].build != candidate.build
            if name in entries and is_better:
                better.append(entries.pop(name))
            if name == own_route:
                break
        if any(entry.backend != candidate.backend for entry in better):
            return tuple(better)
        job = self._job
        other_backend = better_backend(candidate.backend, job.request, job.machine, self._context.catalog)
        if other_backend:
            better.insert(0, other_backend)
        return tuple(better)

    def _earlier_entries(self, resolution: Resolution) -> dict[str, PassedOver]:
        receipt = read_receipt(self._context.target.workspace, self._job.request.framework)
        if receipt is None:
            return {}
        entries = {entry.route: entry for entry in receipt.passed_over}
        if not resolution.available.is_installed:
            entries.pop(resolution.candidate.build.route.name, None)
        return entries


def job_for_better_builds(job: Job, receipt: Receipt, context: InstallContext) -> Job | None:
    """Return a job that tries the builds that were only out of reach, and ends with the installed one.

    Return None if there are no such builds. With --retry, those that failed count too.
    """
    names = set()
    for entry in receipt.passed_over:
        if entry.may_work_now or (context.options.retry and entry.cause != NOT_REQUESTED):
            names.add(entry.route)
    if not names:
        return None
    routes = []
    for route in _routes_best_first(job, context):
        titles = [candidate.build.title for candidate in route]
        position = len(route)
        if receipt.candidate["name"] in titles:
            position = titles.index(receipt.candidate["name"])
        better_builds = route[:position]
        if better_builds and route[0].build.route.name in names:
            routes.append(better_builds)
        if position < len(route):
            installed = (route[position],)
            return replace(job, plan=replace(job.plan, routes=(*routes, installed))) if routes else None
    return None


def _routes_best_first(job: Job, context: InstallContext) -> list[RouteCandidates]:
    """Return the job's routes as they rank without favouring the installed build."""
    routes = plan(job.machine, replace(job.request, upgrade=True), context.catalog).routes
    return [route for route in routes if route[0].build.origin not in ("newer", "installed")]

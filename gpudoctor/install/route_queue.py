"""Decides what an install tries after a failure: the same build again, a worse one, or nothing."""

from collections import deque
from collections.abc import Iterator

from gpudoctor.index.sources import Sources
from gpudoctor.install.application_failure import application_error
from gpudoctor.install.consent import Consent, SkippedError
from gpudoctor.install.context import InstallContext
from gpudoctor.install.fallback import FallbackRecord
from gpudoctor.install.job import Job
from gpudoctor.install.repair import FailedProofError
from gpudoctor.install.system_check import SystemNotReadyError, missing_library_in
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError
from gpudoctor.model.fallback import SYSTEM_NOT_READY, UNREACHABLE, PassedOver
from gpudoctor.model.machine import Backend
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.available import is_out_of_reach, why_unavailable
from gpudoctor.resolve.outages import OutageError
from gpudoctor.resolve.resolution import Resolution


class NothingBetterError(Exception):
    """The better builds are still out of reach, so the installed one stays as it is."""


class RouteQueue:
    """The routes that are left to try, and the record of those that have been given up."""

    def __init__(
        self, job: Job, consent: Consent, sources: Sources, context: InstallContext, has_fallback: bool
    ) -> None:
        """With `has_fallback`, the job's last route is the installed build, and the others are better ones."""
        self._job = job
        self._consent = consent
        self._sources = sources
        self._context = context
        self._has_fallback = has_fallback
        self._routes = deque(job.plan.routes)
        self._record = FallbackRecord(job, context)
        self._system_faults: dict[Backend, str] = {}
        self._downloads_retried: set[str] = set()

    def __iter__(self) -> Iterator[RouteCandidates]:
        """Yield the routes, best first. One comes again if a download is worth another try."""
        while self._routes:
            route = self._routes.popleft()
            is_the_fallback = self._has_fallback and not self._routes
            if is_the_fallback and self._record.has_nothing_new:
                raise NothingBetterError
            fault = self._system_faults.get(route[0].backend)
            if fault and not is_the_fallback:
                self._context.log.record_skip(
                    route[0], "same-cause", f"it would fail in the same way: {fault}"
                )
                continue
            yield route

    @property
    def remaining(self) -> list[CandidateBuild]:
        """The best build of each route that is left."""
        return [route[0] for route in self._routes]

    def note_skip(self, candidate: CandidateBuild, skipped: SkippedError) -> None:
        """Record a route that was not tried."""
        self._context.log.record_skip(candidate, skipped.cause, skipped.reason)
        if skipped.cause != "risky":  # such a route does not count as a better one
            self._record.add(candidate, skipped.cause, skipped.reason)

    def note_failure(self, route: RouteCandidates, candidate: CandidateBuild, error: AttemptError) -> None:
        """Record a failed attempt, and decide what comes next. Raises GpuDoctorError if the install stops."""
        if isinstance(error, OutageError):
            self._handle_outage(route, error)
            return
        self._context.log.record_attempt(candidate, error.outcome, error.detail)
        if isinstance(error, FailedProofError):
            error = missing_library_in(f"{error.log}\n{error.detail}", self._context) or error
        else:
            self._stop_if_the_application_failed(error)
        if isinstance(error, SystemNotReadyError):
            self._handle_unready_system(candidate, error)
            return
        self._consent.note_failure(candidate, error.outcome)
        if isinstance(error, FailedProofError):
            self._handle_failed_proof(candidate, error)
        elif error.outcome == "unavailable" and is_out_of_reach(candidate, self._sources):
            self._record.add(candidate, UNREACHABLE, error.detail)
        else:
            self._record.add(candidate, error.outcome, error.detail)

    def passed_over(self, route: RouteCandidates, resolution: Resolution) -> tuple[PassedOver, ...]:
        """Return the builds that are better than the one that is about to be committed."""
        best = route[0]
        is_older = resolution.candidate.build != best.build
        source = resolution.available.packages[0].source
        # A user who supplies the wheels has chosen among the route's releases.
        is_users_choice = self._job.settings.offline or source in self._sources.links
        if is_older and not is_users_choice and is_out_of_reach(best, self._sources):
            self._record.add(best, UNREACHABLE, why_unavailable(route, self._sources))
        return self._record.better_than(resolution)

    def _stop_if_the_application_failed(self, error: AttemptError) -> None:
        """Stop if one of the application's packages cannot be fetched or built: every build would meet that."""
        failure = application_error(error, self._job.request, self._context.catalog)
        if failure:
            raise failure

    def _handle_failed_proof(self, candidate: CandidateBuild, error: FailedProofError) -> None:
        detail = error.detail
        if error.cause:
            self._context.reporter.note(f"Likely cause: {error.cause}.")
            detail += f". Likely cause: {error.cause}"
        if error.is_system_fault:
            self._system_faults[candidate.backend] = error.cause
        self._record.add(candidate, error.outcome, detail)

    def _handle_unready_system(self, candidate: CandidateBuild, error: SystemNotReadyError) -> None:
        if error.whole_backend:
            self._system_faults[candidate.backend] = error.detail
        self._record.add(candidate, SYSTEM_NOT_READY, f"{error.detail}. {error.advice}")
        problem = f"{candidate.build.title} cannot work yet: {error.detail}."
        self._stop_unless_lesser_is_wanted(candidate, problem, f"{error.advice} Then run this again.")

    def _handle_outage(self, route: RouteCandidates, error: OutageError) -> None:
        """Try the build's other sources, and a broken download once more. Only then give the build up."""
        sources = self._sources
        candidate = error.candidate
        title = candidate.build.title
        if error.mark_source_broken(sources):
            self._context.reporter.note(
                f"A download from {error.source} failed. Looking for the same build again."
            )
            self._routes.appendleft(route)
            return
        download_has_failed = bool(error.log or sources.broken)
        if download_has_failed and not sources.outages_accepted and title not in self._downloads_retried:
            self._downloads_retried.add(title)
            sources.broken.clear()
            self._routes.appendleft(route)
            return

        self._context.log.record_attempt(candidate, error.outcome, error.detail)
        self._stop_if_the_application_failed(error)
        self._record.add(candidate, UNREACHABLE, error.detail)
        if sources.outages_accepted or self._has_fallback or self._is_only_a_guess(candidate):
            return
        problem = f"{title} could not be downloaded, because a server or the connection failed."
        advice = "Run this again later, or name another source with --mirror or --find-links."
        builds = [other.build for other in route]
        older_releases = route[builds.index(candidate.build) + 1 :]
        if older_releases:
            self._routes.appendleft(older_releases)
        self._stop_unless_lesser_is_wanted(candidate, problem, advice)
        sources.outages_accepted = True

    def _is_only_a_guess(self, candidate: CandidateBuild) -> bool:
        """Tell whether an unlisted release was tried unasked, ahead of a listed build that serves as well."""
        return candidate.build.origin == "newer" and any(
            other.backend == candidate.backend and other.build.origin == "listed" for other in self.remaining
        )

    def _stop_unless_lesser_is_wanted(self, candidate: CandidateBuild, problem: str, advice: str) -> None:
        if self._has_fallback:
            return
        if self._routes and self._consent.accepts_lesser_build(problem):
            return
        hint = advice
        for other in self.remaining:
            if other.backend != candidate.backend:
                hint += f" To install the next best build now, add --backend {other.backend}."
                break
        raise GpuDoctorError(f"{problem} The environment's packages are unchanged.", hint)

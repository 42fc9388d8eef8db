"""What every step of an install works with, and the log of what the install has tried."""

from collections.abc import Iterable

from gpudoctor.catalog import Catalog
from gpudoctor.install.target import TargetEnvironment
from gpudoctor.model.events import Attempt, Outcome, Reporter
from gpudoctor.model.record import Record
from gpudoctor.model.request import Options
from gpudoctor.plan import Rejection
from gpudoctor.plan.candidate import CandidateBuild


class InstallLog:
    """The builds that were tried or ruled out. It is complete whether the install returns or raises."""

    def __init__(self, reporter: Reporter, rejected: Iterable[Rejection] = ()) -> None:
        self._reporter = reporter
        self.attempts: list[Attempt] = []
        self.rejected = list(rejected)

    def record_attempt(self, candidate: CandidateBuild, outcome: Outcome, detail: str) -> None:
        """Record and report how trying a build ended."""
        attempt = Attempt(candidate.build.title, candidate.backend, outcome, detail, candidate.framework)
        self.attempts.append(attempt)
        self._reporter.attempt(attempt)

    def record_skip(self, candidate: CandidateBuild, cause: str, reason: str) -> None:
        """Record and report that a build was not tried."""
        title = candidate.build.title
        self.rejected.append(Rejection(title, candidate.backend, cause, reason, candidate.framework))
        self._reporter.note(f"Skipping {title}: {reason}.")


class InstallContext(Record):
    """What all the frameworks of one install command share."""

    target: TargetEnvironment
    options: Options
    reporter: Reporter
    log: InstallLog
    catalog: Catalog

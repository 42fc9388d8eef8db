"""The events and questions that an install sends to its caller. The installer neither prints nor prompts."""

from collections.abc import Callable
from typing import Literal, TypedDict

from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.model.record import Record

Outcome = Literal["passed", "unavailable", "conflict", "crashed", "hung", "wrong-results", "failed"]


DEFAULT_TIMEOUT_S = 300.0
"""A first import from a slow disk, MIOpen's first convolution and Vulkan's first pipelines can take minutes."""


class _Planned(TypedDict):
    name: str
    framework: str
    backend: Backend
    route: str
    index_url: str
    indexes: dict[str, str]
    requirements: list[str]
    python: str
    env: dict[str, str]
    masks: dict[str, str]
    gpus: list[str]
    confidence: str
    reasons: list[str]
    sources: list[str]
    risk: str | None
    usage: str
    origin: str


class Candidate(_Planned, total=False):
    """One build, with the keys that `--json` gives it.

    `source`, `download_bytes`, `changes` and `problem` are added once it has been resolved.
    """

    source: str | None
    download_bytes: int | None
    changes: dict[str, str | None]
    problem: str | None
    application: dict[str, str]
    downgrades: list[dict[str, str | bool]]
    source_builds: list[str]
    addons: list[dict[str, str | None]]
    """What is done about each add-on. It is absent from older receipts."""


class Attempt(Record):
    """One build that was tried, and how that ended."""

    name: str
    backend: Backend
    outcome: Outcome
    detail: str = ""
    framework: str = DEFAULT_FRAMEWORK


class Proposal(Record):
    """The build that is about to be tried."""

    candidate: Candidate
    replaced: dict[str, str]
    """The present version of each package that it changes."""
    fallbacks: tuple[str, ...]


class Question(Record):
    """A yes-or-no question to the user."""

    kind: Literal[
        "install",
        "mask",
        "collateral",
        "python",
        "other-python",
        "clean",
        "step-down",
        "risk",
        "cpu",
        "lesser",
        "downgrade",
        "compile",
        "community-wheel",
    ]
    text: str

    @property
    def ordinary(self) -> bool:
        """Whether a blanket yes may answer it."""
        return self.kind not in (
            "other-python",
            "step-down",
            "risk",
            "cpu",
            "compile",
            "community-wheel",
            "lesser",
            "downgrade",
        )


class AttemptError(Exception):
    """One candidate build failed. The next may still work."""

    def __init__(self, outcome: Outcome, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.outcome = outcome
        self.detail = detail
        self.log = log


class Event(Record):
    """One thing that happened during an install."""

    kind: Literal["step", "note", "finding", "proposal", "download", "attempt"]
    text: str
    """One line to show; for a download, the package's name."""
    detail: Finding | Proposal | Attempt | None = None
    done: int = 0
    total: int = 0
    """A download's bytes."""


class Reporter:
    """Sends an operation's events to one listener, and asks its questions."""

    def __init__(
        self,
        listener: Callable[[Event], None] | None = None,
        confirm: Callable[[Question], bool] | None = None,
    ) -> None:
        self._listener = listener
        self._confirm = confirm

    def step(self, text: str) -> None:
        """Report what is being done now."""
        self._send(Event("step", text))

    def note(self, text: str) -> None:
        """Report something that the user should know."""
        self._send(Event("note", text))

    def finding(self, finding: Finding) -> None:
        """Report a problem of the machine that bears on the install."""
        self._send(Event("finding", finding.title, finding))

    def download(self, package: str, done: int, total: int) -> None:
        """Report how many of a package's bytes have arrived."""
        self._send(Event("download", package, done=done, total=total))

    def proposal(self, proposal: Proposal) -> None:
        """Report the build that is about to be tried."""
        self._send(Event("proposal", f"Trying {proposal.candidate['name']}", proposal))

    def attempt(self, attempt: Attempt) -> None:
        """Report how trying a build ended."""
        self._send(Event("attempt", f"{attempt.outcome}: {attempt.name}: {attempt.detail}", attempt))

    def confirm(self, question: Question) -> bool:
        """Ask a question. With nobody to ask, answer as `--yes` does."""
        if self._confirm is None:
            return question.ordinary
        return self._confirm(question)

    def _send(self, event: Event) -> None:
        if self._listener is not None:
            self._listener(event)

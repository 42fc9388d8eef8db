"""Shows an operation's events on the terminal, and asks its questions."""

import contextlib
from collections.abc import Iterator

from rich.console import Group
from rich.live import Live
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from gpudoctor.cli import output, verbose, views
from gpudoctor.cli.views import candidate as candidate_view
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Attempt, Event, Proposal, Question, Reporter
from gpudoctor.model.finding import Finding
from gpudoctor.text import strip_escapes

_VISIBLE_BARS = 6


class Terminal:
    """A spinner and download bars on a terminal; one line for each step in a log."""

    def __init__(self, yes: bool = False, allow_resets: bool = False, repeats: bool = True) -> None:
        """Without `repeats`, each note is shown only once."""
        self._yes = yes
        self._allow_resets = allow_resets
        self._repeats = repeats
        self._notes_shown: set[str] = set()
        self._console = output.console(stderr=True)
        label = TextColumn("{task.description}", markup=False)
        self._status = Progress(SpinnerColumn("line"), label, TimeElapsedColumn(), console=self._console)
        self._downloads = Progress(
            label, BarColumn(), DownloadColumn(binary_units=True), console=self._console
        )
        self._step = self._status.add_task("")
        self._bars: dict[str, TaskID] = {}
        self._live: Live | None = None
        self._last_step = ""

    @property
    def reporter(self) -> Reporter:
        """A reporter whose events and questions come to this terminal."""
        return Reporter(self.show, self.confirm)

    @contextlib.contextmanager
    def showing(self) -> Iterator["Terminal"]:
        """Remove the spinner and the bars when the block ends."""
        try:
            yield self
        finally:
            self._pause()

    def show(self, event: Event) -> None:
        """Show one event."""
        if isinstance(event.detail, Finding):
            show_finding(event.detail, to_stdout=False)
        elif isinstance(event.detail, Proposal):
            _show_proposal(event.detail)
        elif isinstance(event.detail, Attempt):
            output.print_stderr(event.text, "green" if event.detail.outcome == "passed" else "yellow")
        elif event.kind == "download":
            self.downloading(event.text, event.done, event.total)
        elif event.kind == "step":
            self.working(event.text)
        else:
            self.note(event.text)

    def note(self, text: str) -> None:
        """Print something that the user should know."""
        if self._repeats or text not in self._notes_shown:
            self._notes_shown.add(text)
            output.print_stderr(text)

    def working(self, text: str) -> None:
        """Show what is being done now, in place of the step before."""
        for bar in self._downloads.task_ids:
            self._downloads.remove_task(bar)
        self._bars.clear()
        if self._console.is_interactive:
            self._status.reset(self._step, description=strip_escapes(text))
            self._resume()
        elif text != self._last_step:
            output.print_stderr(f"... {text}")
        self._last_step = text

    def downloading(self, package: str, done: int, total: int) -> None:
        """Update a package's download bar."""
        if package not in self._bars:
            self._bars[package] = self._downloads.add_task(f"  {package}", total=total)
        self._downloads.update(self._bars[package], completed=done)
        # uv does not redraw a finished download, so the largest ones are shown and the rest are not.
        largest_first = sorted(self._downloads.tasks, key=lambda task: task.total or 0, reverse=True)
        for position, task in enumerate(largest_first):
            self._downloads.update(task.id, visible=position < _VISIBLE_BARS)

    def confirm(self, question: Question) -> bool:
        """Answer a question from the command's flags, or else ask the user."""
        answered_by_yes = self._yes and question.ordinary
        answered_by_allow_resets = self._allow_resets and question.kind == "risk"
        if answered_by_yes or answered_by_allow_resets:
            if question.kind != "install":
                output.print_stderr(f"{question.text} Yes.")
            return True
        if output.at_terminal():
            self._pause()
            return output.ask(question.text, default=question.ordinary)
        if question.ordinary:
            raise GpuDoctorError(
                f"There is no terminal to ask: {question.text} Nothing was changed.", "Add --yes to accept."
            )
        return False

    def _resume(self) -> None:
        if self._live is None:
            display = Group(self._status, self._downloads)
            self._live = Live(display, console=self._console, transient=True, redirect_stdout=False)
            self._live.start()

    def _pause(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


def show_finding(finding: Finding, to_stdout: bool) -> None:
    """Print a finding that bears on an install, set apart if it stops the install."""
    show = output.print_stdout if to_stdout else output.print_stderr
    show()
    show(views.finding(finding))
    if finding.blocks and not to_stdout:  # a plan starts with a blank line of its own
        show()


def _show_proposal(proposal: Proposal) -> None:
    changes = proposal.candidate["changes"]
    replacements = [f"{name} {old} with {changes[name]}" for name, old in proposal.replaced.items()]
    removals = [name for name, version in changes.items() if version is None]
    rows = []
    if replacements:
        rows.append(("replaces", ", ".join(replacements)))
    if removals:
        rows.append(("removes", " ".join(removals)))
    if proposal.fallbacks:
        rows.append(("fallback", f"If it fails its test: {', then '.join(proposal.fallbacks)}."))
    output.print_stderr()
    output.print_stderr(f"Install {candidate_view.subject(proposal.candidate)}", "bold")
    output.print_stderr(candidate_view.lay_out(proposal.candidate, verbose.is_on(), rows))
    output.print_stderr()

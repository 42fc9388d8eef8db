"""What a dry run shows: the build that would be installed, its size, and what follows if it fails."""

from collections.abc import Sequence
from typing import NoReturn

import typer

from gpudoctor import api
from gpudoctor.check.application import ApplicationAdvice
from gpudoctor.cli import output, verbose, views
from gpudoctor.cli.views import candidate as candidate_view
from gpudoctor.cli.views.application import show_start_command
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.model.events import Candidate
from gpudoctor.model.machine import Backend, Machine
from gpudoctor.model.versions import series
from gpudoctor.text import format_size

_BUILDS_NAMED = 4
"""A longer list of builds that were ruled out for one reason is cut short."""
_GENERIC_BACKENDS = ("directml", "vulkan", "cpu")
_OTHER_VENDOR = "wrong-vendor-build"


def end_with_plan(
    plan: api.Plan,
    machine: Machine,
    backend: Backend | None,
    as_json: bool,
    application: ApplicationAdvice | None = None,
    **more: object,
) -> NoReturn:
    """Print a dry run's plan, with `more` keys in its JSON, and exit with 1 if it cannot be carried out."""
    result = {**more, "candidates": plan.candidates, "rejected": plan.rejected, "findings": plan.findings}
    if plan.problem:
        error = plan.problem.as_error()
        output.emit(result | {"error": output.error_as_json(error)})
        raise error
    output.emit(result)
    nothing_to_install = plan.feasible and not plan.candidates
    if nothing_to_install and not as_json:
        output.print_stdout()
        output.print_stdout("Nothing needs to be installed.", "bold green")
    elif not as_json:
        cpu_needs_consent = bool(machine.gpus) and backend is None
        _PlanView(plan, machine, cpu_needs_consent, application).show()
    raise typer.Exit(0 if plan.feasible else 1)


class _PlanView:
    """Prints each framework's first build in full, and the later ones in a line each unless --verbose."""

    def __init__(
        self, plan: api.Plan, machine: Machine, cpu_needs_consent: bool, application: ApplicationAdvice | None
    ) -> None:
        self._plan = plan
        self._machine = machine
        self._cpu_needs_consent = cpu_needs_consent
        self._application = application
        self._in_detail = verbose.is_on()

    def show(self) -> None:
        for framework in self._plan.frameworks:
            self._show_framework(framework)
        output.print_stdout()
        if self._plan.feasible:
            show_start_command(self._application)
        elif has_error(self._plan.findings):
            output.print_stdout("The install cannot start until the error above is fixed.", "bold red")
        closing = "This was a dry run, so nothing was changed."
        if not self._in_detail:
            closing += " Add -v for more detail."
        output.print_stdout(closing, "dim")

    def _show_framework(self, framework: str) -> None:
        candidates = [entry for entry in self._plan.candidates if entry["framework"] == framework]
        available = [entry for entry in candidates if not entry.get("problem")]
        output.print_stdout()
        if available:
            self._show_first(available[0])
            self._show_fallbacks(available[1:])
        else:
            output.print_stdout(f"No build of {framework} can be installed.", "bold red")
        self._show_unavailable(candidates, available)

        rejections = [rejection for rejection in self._plan.rejected if rejection.framework == framework]
        if self._in_detail:
            reasons = list(map(_describe_rejection, rejections))
        else:
            reasons = _why_no_vendor_build(rejections, candidates)
        _show_reasons("Builds that do not fit this machine:", reasons)

    def _show_first(self, entry: Candidate) -> None:
        name = self._application.name if self._application else None
        rows = []
        if entry["python"] != series(self._machine.python.version):
            rows.append(("python", f"It needs an environment with Python {entry['python']}."))
        if self._needs_consent(entry):
            rows.append(("note", "It is installed only if you agree when asked, or add --backend cpu."))
        output.print_stdout(f"Would install {candidate_view.subject(entry, name)}", "bold")
        output.print_stdout(candidate_view.lay_out(entry, self._in_detail, rows, name))

    def _show_fallbacks(self, entries: Sequence[Candidate]) -> None:
        if not entries:
            return
        output.print_stdout()
        output.print_stdout("If that fails its test, these are tried in order:", "bold")
        for number, entry in enumerate(entries, 2):
            remarks = []
            size = entry.get("download_bytes")
            if size:
                remarks.append(format_size(size))
            if entry["risk"] or self._needs_consent(entry):
                remarks.append("only if you agree")
            line = ", ".join([entry["name"], *remarks])
            output.print_stdout(views.labelled([(f"  {number}.", line)], width=len("  2. ")))
            if self._in_detail:
                output.print_stdout(candidate_view.lay_out(entry, in_detail=True))

    def _show_unavailable(self, candidates: Sequence[Candidate], available: Sequence[Candidate]) -> None:
        """Say why builds cannot be installed. Those that are worse than the chosen one are a detail."""
        if available and not self._in_detail:
            candidates = candidates[: candidates.index(available[0])]
        reasons = [f"{entry['name']}: {entry['problem']}" for entry in candidates if entry.get("problem")]
        _show_reasons("Builds that fit, but cannot be installed now:", reasons, "bold yellow")

    def _needs_consent(self, entry: Candidate) -> bool:
        return entry["backend"] == "cpu" and self._cpu_needs_consent


def _why_no_vendor_build(rejections: Sequence[api.Rejection], candidates: Sequence[Candidate]) -> list[str]:
    """Return the reasons why the card does not get its own vendor's build, if it does not."""
    if candidates and candidates[0]["backend"] not in _GENERIC_BACKENDS:
        return []
    offered = {entry["backend"] for entry in candidates}
    reasons = []
    for rejection in rejections:
        if rejection.cause != _OTHER_VENDOR and rejection.backend not in offered:
            reasons.append(f"{views.BACKEND_TITLES[rejection.backend]}: {rejection.reason}")
    return list(dict.fromkeys(reasons))


def _show_reasons(heading: str, reasons: Sequence[str], style: str = "bold") -> None:
    if reasons:
        output.print_stdout()
        output.print_stdout(heading, style)
        output.print_stdout(views.labelled((("  -", reason) for reason in reasons), width=len("  - ")))


def _describe_rejection(rejection: api.Rejection) -> str:
    names = rejection.name.split(", ")
    if len(names) <= _BUILDS_NAMED:
        return f"{rejection.name}: {rejection.reason}"
    return f"{names[0]}, {names[1]} and {len(names) - 2} more: {rejection.reason}"

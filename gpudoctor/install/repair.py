"""Finds the cause of a failed proof in its log, and tries the fixes that live inside the environment."""

from collections.abc import Callable

from msgspec.structs import replace

from gpudoctor.catalog.fixes import StartupFix, Symptom
from gpudoctor.explain import explain
from gpudoctor.install.context import InstallContext
from gpudoctor.install.stage import StagedBuild, adjust, with_startup
from gpudoctor.model.adjustment import Adjustment
from gpudoctor.model.events import AttemptError
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Backend
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.plan.visibility import FILTERS
from gpudoctor.proof import Verdict

Prove = Callable[[StagedBuild], Verdict]

_DEVICE_VARIABLES: dict[Backend, str] = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
}
_OPENING_STAGE = "opening the device"


class FailedProofError(AttemptError):
    """A build has failed its proof, and no fix has helped."""

    def __init__(self, verdict: Verdict, cause: str, is_system_fault: bool) -> None:
        """`cause` is empty if it is not known. With a system fault, the backend's other builds would fail too."""
        super().__init__(verdict.outcome, verdict.detail, verdict.log)
        self.cause = cause
        self.is_system_fault = is_system_fault


class _ProofLog:
    """A failed proof's whole log, with what `explain` finds in it."""

    def __init__(self, verdict: Verdict, candidate: CandidateBuild, context: InstallContext) -> None:
        text = f"{verdict.output}\n{verdict.detail}"
        machine = context.target.machine
        # The log is the staged build's, so what is wrong with the installed ones does not explain it.
        python = replace(machine.python, torch=None, frameworks={}, startup=candidate.startup)
        self.findings: list[Finding] = explain(text, replace(machine, python=python), context.catalog)
        self._text = text.lower()
        self._stage = verdict.stage
        self._candidate = candidate

    def shows(self, symptom: Symptom) -> bool:
        """Return whether the failure is of this kind."""
        candidate = self._candidate
        if candidate.backend not in symptom.backends or candidate.framework not in symptom.frameworks:
            return False
        if symptom.stages and self._stage not in symptom.stages:
            return False
        if symptom.findings and not any(finding.code in symptom.findings for finding in self.findings):
            return False
        return not symptom.phrases or any(phrase.lower() in self._text for phrase in symptom.phrases)


def select_card(
    staged: StagedBuild, verdict: Verdict, context: InstallContext, prove: Prove
) -> tuple[StagedBuild, Verdict]:
    """If device 0 was not the intended card, find that among the build's own devices, and prove again.

    A build can number the cards differently from the driver, on which the plan's numbers rest.
    """
    candidate = staged.candidate
    variable = _DEVICE_VARIABLES.get(candidate.backend)
    failed_to_open = verdict.outcome == "failed" and verdict.stage == _OPENING_STAGE
    if variable is None or not failed_to_open or not candidate.gpus:
        return staged, verdict

    if candidate.startup.yields:
        context.reporter.note("The build does not find the intended card. Proving again with no card hidden.")
        staged = _with_every_card_visible(staged, context)
        verdict = prove(staged)
    intended = [device for device in verdict.devices if device.intended]
    if not intended:
        return staged, verdict

    numbers = ",".join(str(device.index) for device in intended)
    reason = (
        f"This build lists {verdict.devices[0].name} first, and {intended[0].name} as device "
        f"{intended[0].index}, so {variable}={numbers} selects it."
    )
    context.reporter.note(f"{reason} Proving again.")
    staged = _with_only_devices(staged, variable, numbers, context)
    staged = adjust(staged, Adjustment(reason=reason), context)
    return staged, prove(staged)


def _with_every_card_visible(staged: StagedBuild, context: InstallContext) -> StagedBuild:
    startup = staged.candidate.startup
    defaults = {name: value for name, value in startup.defaults.items() if name not in startup.yields}
    return with_startup(staged, replace(startup, defaults=defaults, yields={}, card_order=()), context)


def _with_only_devices(
    staged: StagedBuild, variable: str, numbers: str, context: InstallContext
) -> StagedBuild:
    """Return the build with a variable that shows these devices, unless the user selects devices."""
    startup = staged.candidate.startup
    cards = staged.candidate.gpus
    user_filters: list[str] = []
    for names in FILTERS.get(cards[0].vendor, ()):
        user_filters += names
    slots = {card.slot: card.pci_id for card in cards if card.slot and card.pci_id}
    selecting = replace(
        startup,
        defaults=startup.defaults | {variable: numbers},
        yields={variable: tuple(user_filters)},
        slots=startup.slots | slots,
    )
    return with_startup(staged, selecting, context)


def apply_fix(staged: StagedBuild, verdict: Verdict, context: InstallContext) -> StagedBuild | None:
    """Return the build with the database's first untried fix for this failure, or None if there is none."""
    log = _ProofLog(verdict, staged.candidate, context)
    startup = staged.candidate.startup
    for fix in context.catalog.fixes.fix:
        adjustment = Adjustment(fix.env, fix.switches, _describe(fix))
        is_untried = adjustment.apply(startup) != startup
        if is_untried and log.shows(fix.when):
            context.reporter.note(f"{adjustment.reason} Proving again.")
            return adjust(staged, adjustment, context)
    return None


def _describe(fix: StartupFix) -> str:
    settings = [f"{name}={value}" for name, value in fix.env.items()]
    settings += fix.switches
    return f"{fix.problem}. With {' and '.join(settings)}, {fix.effect}."


def failure_of(verdict: Verdict, staged: StagedBuild, context: InstallContext) -> FailedProofError:
    """Return the error for a failed proof, with its cause if the log shows one."""
    log = _ProofLog(verdict, staged.candidate, context)
    for fault in context.catalog.fixes.system_fault:
        if log.shows(fault.when):
            return FailedProofError(verdict, fault.problem, is_system_fault=True)
    if not log.findings:
        return FailedProofError(verdict, "", is_system_fault=False)
    likeliest = log.findings[0]
    # Only a finding that the probes confirm has `blocks`. A mere suspicion must not cost a route.
    return FailedProofError(verdict, likeliest.title, staged.candidate.backend in likeliest.blocks)

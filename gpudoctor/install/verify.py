"""The prove step: trains with a staged build, and judges a failure."""

import functools

from gpudoctor import probes
from gpudoctor.environment.history import History
from gpudoctor.install.capabilities import settle_capabilities
from gpudoctor.install.context import InstallContext
from gpudoctor.install.repair import apply_fix, failure_of, select_card
from gpudoctor.install.side_effects import check_side_effects
from gpudoctor.install.stage import StagedBuild
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record
from gpudoctor.proof import Verdict, card_traits, prove, says_gpu_is_busy
from gpudoctor.resolve.available import build_key


class GpuUnavailableError(GpuDoctorError):
    """The GPU is hung or busy, so the proof of another build would say nothing about that build."""

    def __init__(self, verdict: Verdict, problem: str, hint: str) -> None:
        super().__init__(f"{problem} The environment is unchanged.", hint)
        self.verdict = verdict


class ProvenBuild(Record):
    """A staged build that may be committed."""

    staged: StagedBuild
    """With every adjustment that the proof has led to."""
    verdict: Verdict | None
    """None if proofs are switched off."""
    fixes: tuple[str, ...] = ()
    """A sentence for each adjustment without which the proof failed."""
    packages: dict[str, PackageVerdict] = {}
    """The verdicts on the application's packages."""

    @property
    def proof(self) -> str | None:
        """What the proof found."""
        return self.verdict.detail if self.verdict else None


def verify(staged: StagedBuild, context: InstallContext) -> ProvenBuild:
    """Prove a staged build, unless proofs are switched off.

    Raises AttemptError if the build fails, or breaks something else in the environment.
    """
    if not context.options.verify:
        return ProvenBuild(staged, None)
    planned_reasons = staged.candidate.reasons
    staged, verdict = _prove_with_fixes(staged, context)
    fixes = staged.candidate.reasons[len(planned_reasons) :]
    staged, verdict = settle_capabilities(staged, verdict, context, run_proof)
    if verdict.outcome != "passed":
        raise _diagnose_failure(verdict, staged, context)
    check_side_effects(staged, context)
    return ProvenBuild(staged, verdict, fixes)


def _prove_with_fixes(staged: StagedBuild, context: InstallContext) -> tuple[StagedBuild, Verdict]:
    """Prove a build, and again after each fix that its failure calls for. Return the last settings and verdict."""
    # All these proofs count as the planned build's, since that is what the next install looks up.
    history_key = build_key(staged.resolution.available)
    prove_build = functools.partial(run_proof, context=context, history_key=history_key)
    verdict = prove_build(staged)
    if _may_have_a_fix(verdict):
        staged, verdict = select_card(staged, verdict, context, prove_build)
    while _may_have_a_fix(verdict):
        fixed = apply_fix(staged, verdict, context)
        if fixed is None:
            break
        staged = fixed
        verdict = prove_build(staged)
    return staged, verdict


def _may_have_a_fix(verdict: Verdict) -> bool:
    """No setting helps a full card, and after a hang the card itself may no longer answer."""
    return (
        verdict.outcome not in ("passed", "hung") and not verdict.unkillable and not says_gpu_is_busy(verdict)
    )


def run_proof(staged: StagedBuild, context: InstallContext, history_key: str | None = None) -> Verdict:
    """Run the proof, and keep it in the history, so that one that freezes the machine is not run again."""
    candidate = staged.candidate
    companions = [pin.name for pin in candidate.pins[1:]]
    history = History(context.target.workspace, context.target.machine)
    history.begin(
        candidate.build.title, candidate.backend, history_key or build_key(staged.resolution.available)
    )
    try:
        verdict = prove(
            staged.clone.python,
            candidate.backend,
            card_traits(candidate.gpus, candidate.startup),
            payload=candidate.build.framework.payload,
            provider=candidate.build.route.provider,
            imports=["numpy", *companions],
            own=True,
            bytecode=True,  # uv compiles nothing; this spares the user's first import the wait
            capabilities=True,
            timeout=context.options.timeout,
            on_stage=lambda step: context.reporter.step(f"Proving: {step}"),
        )
    except BaseException:
        history.abandon()
        raise
    log = "" if verdict.outcome == "passed" else verdict.log
    history.finish(verdict.outcome, verdict.detail, log)
    return verdict


def _diagnose_failure(verdict: Verdict, staged: StagedBuild, context: InstallContext) -> Exception:
    """Return the error for a failed proof: the build's own failure, or one that would fail every build."""
    if _gpu_is_hung(verdict, context):
        return GpuUnavailableError(
            verdict,
            f"The GPU no longer answers after {staged.candidate.build.title} {verdict.outcome}.",
            "Reboot, then run the same command: it continues with the next build.",
        )
    if _gpu_is_busy(verdict, staged):
        return GpuUnavailableError(
            verdict,
            "The GPU is busy or its memory is full.",
            "Close the programs that use it, then run this again.",
        )
    return failure_of(verdict, staged, context)


def _gpu_is_hung(verdict: Verdict, context: InstallContext) -> bool:
    if verdict.unkillable:
        return True
    if verdict.outcome != "hung":
        return False
    context.reporter.step("Checking that the GPU still answers")
    before = _responding_parts(context.target.machine)
    after = _responding_parts(probes.detect(None, context.catalog))
    return not before <= after


def _responding_parts(machine: Machine) -> set[object]:
    """Return the probes, cards and Vulkan devices that answer."""
    parts: set[object] = {probe.name for probe in machine.probes if probe.status == "ok"}
    parts.update((gpu.slot, gpu.indices) for gpu in machine.gpus)
    parts.update(device.pci_id for device in machine.vulkan.devices)
    return parts


def _gpu_is_busy(verdict: Verdict, staged: StagedBuild) -> bool:
    if not says_gpu_is_busy(verdict):
        return False
    # A new ROCm build that lacks the card's code can say "out of memory" too.
    is_new_build = staged.candidate.build.package in staged.resolution.added
    return staged.candidate.backend == "cuda" or not is_new_build

"""Acts on the proof's tests of optional features: turns on what works, and turns off what does not."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from gpudoctor.catalog.schema import CapabilityRule
from gpudoctor.environment.history import History
from gpudoctor.install.context import InstallContext
from gpudoctor.install.stage import StagedBuild, adjust, write_startup
from gpudoctor.model.adjustment import Adjustment
from gpudoctor.model.capability import CAPABILITY_LABELS, Capability
from gpudoctor.plan.capabilities import find_rule, mark_emulated
from gpudoctor.proof import Verdict, says_gpu_is_busy
from gpudoctor.resolve.available import build_key

RunProof = Callable[[StagedBuild, InstallContext], Verdict]

_STAGES_WITH_ATTENTION = ("attention", "transformer's backward pass", "transformer's training run")


def settle_capabilities(
    staged: StagedBuild, verdict: Verdict, context: InstallContext, run_proof: RunProof
) -> tuple[StagedBuild, Verdict]:
    """Return the build with its optional features set, and the verdict of the proof with those settings.

    The verdict is a failure if a feature gives wrong numbers and cannot be turned off.
    """
    trials = _Trials(staged, verdict, context, run_proof)
    if _may_be_fault_of_fused_attention(verdict):
        trials.turn_off("fused_attention", verdict.detail)
    for name in CAPABILITY_LABELS:
        capability = trials.verdict.capabilities.get(name)
        if capability is None:
            continue
        if capability.is_faulty:
            trials.turn_off(name, capability.detail)
        elif capability.status == "absent":
            trials.turn_on(name)
    return trials.staged, trials.final_verdict()


def _may_be_fault_of_fused_attention(verdict: Verdict) -> bool:
    """After a hang nothing is tried: the GPU itself may no longer answer."""
    can_try_again = verdict.outcome not in ("passed", "hung") and not says_gpu_is_busy(verdict)
    return can_try_again and verdict.stage in _STAGES_WITH_ATTENTION


class _Trials:
    """Holds the best settings so far, and their verdict. A change is kept only if the whole proof passes."""

    def __init__(
        self, staged: StagedBuild, verdict: Verdict, context: InstallContext, run_proof: RunProof
    ) -> None:
        self.staged = staged
        self.verdict = verdict
        self._context = context
        self._run_proof = run_proof
        self._explained: dict[str, Capability] = {}
        """What the trials know about a capability, and a single proof does not."""

    def turn_on(self, name: str) -> None:
        """Try the database's way to turn on an absent feature, unless the user has made that choice."""
        rule = self._rule(name, "turn-on")
        if rule is None or any(variable in os.environ for variable in rule.env):
            return
        settings = " ".join(f"{variable}={value}" for variable, value in rule.env.items())
        reason = f"Turned {CAPABILITY_LABELS[name]} on with {settings}. {rule.text}"
        self._context.reporter.step(f"Trying to turn {CAPABILITY_LABELS[name]} on")
        problem = self._try(rule, reason, wanted_status="works")
        if problem is None:
            self._explained[name] = Capability("works", f"turned on with {settings}")
        else:
            self._explained[name] = Capability("absent", f"it was left off: with {settings}, {problem}")

    def turn_off(self, name: str, fault: str) -> None:
        """Try the database's way to keep scripts away from a faulty feature."""
        rule = self._rule(name, "turn-off")
        if rule is None:
            return
        reason = f"Turned {CAPABILITY_LABELS[name]} off, because it failed its test: {fault}. {rule.text}"
        self._context.reporter.step(f"Proving again without {CAPABILITY_LABELS[name]}")
        if self._try(rule, reason, wanted_status="switched-off") is None:
            self._explained[name] = Capability("switched-off", f"{fault}. {rule.text}")

    def final_verdict(self) -> Verdict:
        """Return the verdict of the kept settings. Wrong numbers that remain make it a failure."""
        if self.verdict.outcome != "passed":
            return self.verdict
        candidate = self.staged.candidate
        capabilities = self.verdict.capabilities | self._explained
        capabilities = mark_emulated(capabilities, candidate.backend, candidate.gpus, self._context.catalog)
        verdict = replace(self.verdict, capabilities=capabilities)
        for name, capability in capabilities.items():
            if capability.status == "wrong-results":
                self._record_wrong_results(capability.detail)
                return replace(verdict, outcome="wrong-results", detail=capability.detail, stage=name)
        return verdict

    def _record_wrong_results(self, detail: str) -> None:
        """Add the failure to the history, which so far says that the proof passed."""
        candidate = self.staged.candidate
        history = self._history()
        history.begin(candidate.build.title, candidate.backend, build_key(self.staged.resolution.available))
        history.finish("wrong-results", detail, "")

    def _try(self, rule: CapabilityRule, reason: str, wanted_status: str) -> str | None:
        """Prove the build with a rule's settings, and keep them. If that fails, undo them and return why."""
        adjusted = adjust(self.staged, Adjustment(rule.env, rule.switches, reason), self._context)
        problem = self._history().objection(build_key(adjusted.resolution.available))
        if problem is None:
            verdict = self._run_proof(adjusted, self._context)
            problem = self._find_problem(verdict, rule.name, wanted_status)
            if problem is None:
                self.staged = adjusted
            if problem is None or verdict.unkillable:  # With a stuck driver, the install cannot go on.
                self.verdict = verdict
        if problem is not None:
            write_startup(self.staged, self._context)
        return problem

    def _find_problem(self, verdict: Verdict, name: str, wanted_status: str) -> str | None:
        """Return why a trial's settings must not be kept, or None."""
        if verdict.outcome != "passed":
            return verdict.detail
        changed = verdict.capabilities[name]
        if changed.status != wanted_status:
            return changed.detail
        for other_name, before in self.verdict.capabilities.items():
            after = verdict.capabilities[other_name]
            if after.is_faulty and not before.is_faulty:
                return after.detail
        return None

    def _rule(self, name: str, effect: str) -> CapabilityRule | None:
        candidate = self.staged.candidate
        return find_rule(name, effect, candidate.backend, candidate.gpus, self._context.catalog)

    def _history(self) -> History:
        target = self._context.target
        return History(target.workspace, target.machine)

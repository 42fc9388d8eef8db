"""Decides whether a setting helps, from runs with it and without it."""

import statistics
from collections.abc import Callable, Sequence

from gpudoctor.bench.formatting import format_ratio
from gpudoctor.bench.script.losses import TOLERANCE, difference, loss_difference
from gpudoctor.catalog.performance import Goal
from gpudoctor.model.record import Record

MIN_GAIN = 0.05
_MAX_SLOWDOWN = 0.03
"""What a step may lose for a gain in something else, which is about what can be measured."""
_GRADIENT_TOLERANCE = 0.05
_GAINS = {
    "step": "A step is {} as fast",
    "first-step": "The first step is {} as fast",
    "memory": "The memory that torch reserves is {} smaller",
    "all-reduce": "All-reduce is {} as fast",
}


class Trial(Record):
    """One run in a fresh process."""

    failure: str = ""
    """Why it gave no figures, or wrong ones."""
    times_ms: dict[str, float] = {}
    """The time of a step, for each part of the work."""
    first_ms: float = 0
    reserved_bytes: int | None = None
    losses: tuple[float | None, ...] = ()
    gradient_norm: float | None = None


class Judgement(Record):
    helps: bool
    speedup: float | None
    """By how many times the goal has improved."""
    detail: str


def find_fault(trial: Trial, reference: Trial) -> str:
    """Return why a run cannot be accepted, or nothing if its numbers are those of the reference."""
    if trial.failure:
        return trial.failure
    if reference.losses and loss_difference(trial.losses, reference.losses) > TOLERANCE:
        return "the losses changed"
    # A few steps barely move the loss, so the losses alone would hide a wrong backward pass.
    gradient_error = difference([trial.gradient_norm], [reference.gradient_norm])
    if reference.gradient_norm is not None and gradient_error > _GRADIENT_TOLERANCE:
        return "the gradients changed"
    return ""


def judge(goal: Goal, without: Sequence[Trial], with_setting: Sequence[Trial]) -> Judgement:
    """Return whether the numbers stayed right, and the gain exceeds both MIN_GAIN and the noise."""
    for trial in with_setting:
        fault = find_fault(trial, without[0])
        if fault:
            return Judgement(False, None, f"Rejected: {fault}.")
    if any(trial.failure for trial in without):
        return _judge_repair(without)

    before = [_cost(trial, goal) for trial in without]
    after = [_cost(trial, goal) for trial in with_setting]
    if not all(before + after):
        return Judgement(False, None, "This backend does not report the figure that it should improve.")
    speedup = statistics.median(before) / statistics.median(after)
    if speedup < 1 + MIN_GAIN:
        return Judgement(False, speedup, f"No gain: {speedup - 1:+.0%}.")

    gain = _GAINS[goal].format(format_ratio(speedup))
    noise = max(_spread(before), _spread(after))
    if speedup - 1 <= noise or max(after) >= min(before):
        return Judgement(False, speedup, f"{gain}, but that is within the noise: runs differ by {noise:.0%}.")
    slower = _find_slower_part(without, with_setting)
    if slower:
        return Judgement(False, speedup, f"{gain}, but {slower}.")
    return Judgement(True, speedup, f"{gain}, with the same numbers. Runs differ by {noise:.0%}.")


def _judge_repair(without: Sequence[Trial]) -> Judgement:
    """Judge a setting with which every run passed, when some failed without it."""
    if all(trial.failure for trial in without):
        return Judgement(True, None, f"It works only with this setting. Without it: {without[0].failure}.")
    return Judgement(False, None, "Some of the runs without it failed, so there is nothing to compare with.")


def _cost(trial: Trial, goal: Goal) -> float:
    if goal == "first-step":
        return trial.first_ms
    if goal == "memory":
        return trial.reserved_bytes or 0
    return statistics.geometric_mean(trial.times_ms.values())


def _spread(values: Sequence[float]) -> float:
    return (max(values) - min(values)) / statistics.median(values)


def _find_slower_part(without: Sequence[Trial], with_setting: Sequence[Trial]) -> str:
    """Return a phrase about a part of the work that was slower in every run with the setting, if there is one."""
    for name in without[0].times_ms:
        before = [trial.times_ms[name] for trial in without]
        after = [trial.times_ms[name] for trial in with_setting if name in trial.times_ms]
        if not after:
            return f"{name} no longer runs"
        slowdown = statistics.median(after) / statistics.median(before) - 1
        if slowdown > _MAX_SLOWDOWN and min(after) > max(before):
            return f"{name} takes {slowdown:.0%} longer"
    return ""


def compare(
    goal: Goal, without: list[Trial], run_without: Callable[[], Trial], run_with: Callable[[], Trial]
) -> tuple[Judgement, list[Trial]]:
    """Judge a setting, and return its runs too. New runs without it are added to `without`.

    One run rules most settings out. The others are run twice more, in turn with runs without them, so that a
    card that warms up, or a program that starts, affects both sides.
    """
    with_setting = [run_with()]
    judgement = judge(goal, without, with_setting)
    is_promising = judgement.helps or (judgement.speedup or 0) >= 1 + MIN_GAIN
    if not is_promising:
        return judgement, with_setting
    for _ in range(2):
        without.append(run_without())
        with_setting.append(run_with())
    return judge(goal, without[-3:], with_setting), with_setting

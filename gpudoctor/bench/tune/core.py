"""Tries each setting in turn, on top of those that have helped so far, and keeps the winners."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.bench.script.runs import TrainingScript
from gpudoctor.bench.target import BenchTarget
from gpudoctor.bench.tune import choice, judging, trials
from gpudoctor.bench.tune.judging import Judgement, Trial
from gpudoctor.catalog.performance import Goal, Setting
from gpudoctor.environment import tuning
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.system.host import user_environment

_SEARCH_TIMEOUT_S = 1800
_TUNABLE_OP_FILE = "PYTORCH_TUNABLEOP_FILENAME"
_TUNABLE_OP_TUNING = "PYTORCH_TUNABLEOP_TUNING"
_TUNABLE_OP_NAME = "tunableop%d.csv"
"""torch puts the device's number in place of %d."""


class SettingResult(Record):
    """An entry of `settings` in the JSON output."""

    name: str
    value: str
    kept: bool
    speedup: float | None
    detail: str
    goal: Goal = "step"


class Tuner:
    """One `gpudoctor tune`. Without a script, it measures bench's own models."""

    def __init__(
        self,
        target: BenchTarget,
        script: TrainingScript | None,
        own_settings: Sequence[Setting],
        timeout: float,
    ) -> None:
        self._target = target
        self._script = script
        self._timeout = timeout
        self._settings = [*choice.listed_settings(target), *own_settings]
        self._kept_variables: dict[str, str] = {}
        self._baseline: list[Trial] = []
        """The runs with the settings that are kept so far."""

    def _obstacle(self, setting: Setting) -> str:
        if setting.name in self._kept_variables:
            return "Not tried: a different value of this setting was kept."
        return choice.find_obstacle(setting, self._target, user_environment(), self._script is not None)

    @property
    def settings_to_try(self) -> list[Setting]:
        return [setting for setting in self._settings if not self._obstacle(setting)]

    def plan(self) -> list[SettingResult]:
        """Return what would be tried, and what would not, without running anything."""
        results = []
        for setting in self._settings:
            detail = self._obstacle(setting) or f"Would be tried. {setting.text}"
            results.append(_result_of(setting, Judgement(False, None, detail)))
        return results

    def run(self, on_stage: Callable[[str], None]) -> list[SettingResult]:
        """Try the settings, and put those that help in the start-up hook, in place of any earlier ones."""
        results = []
        with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as directory:
            for setting in self._settings:
                obstacle = self._obstacle(setting)
                if obstacle:
                    judgement = Judgement(False, None, obstacle)
                else:
                    judgement = self._try(setting, Path(directory), on_stage)
                results.append(_result_of(setting, judgement))
            self._save(results, Path(directory))
        return results

    def _try(self, setting: Setting, directory: Path, on_stage: Callable[[str], None]) -> Judgement:
        label = f"{setting.name}={setting.value}"
        goal = setting.goal
        if goal == "all-reduce":
            on_stage("running all-reduce as it is")
            without = [self._measure(goal, {})]
        else:
            without = self._baseline or self._measure_baseline(on_stage)

        variables = {setting.name: setting.value}
        if setting.tunable_op:
            on_stage(f"{label}: searching for kernels, which can take minutes")
            variables[_TUNABLE_OP_FILE] = str(directory / _TUNABLE_OP_NAME)
            search = self._search_for_kernels(variables)
            if search.failure or not any(directory.iterdir()):
                return Judgement(False, None, f"Rejected: {search.failure or 'it wrote no results'}.")
            variables[_TUNABLE_OP_TUNING] = "0"

        on_stage(f"trying {label}")
        judgement, with_setting = judging.compare(
            goal, without, lambda: self._measure(goal, {}), lambda: self._measure(goal, variables)
        )
        # A rerun that failed counts against this setting alone.
        self._baseline = [trial for trial in self._baseline if not trial.failure]
        if judgement.helps:
            self._kept_variables.update(variables)
        if judgement.helps and goal != "all-reduce":
            self._baseline = with_setting
        return judgement

    def _search_for_kernels(self, variables: Mapping[str, str]) -> Trial:
        """Run the script once while TunableOp times every kernel, which makes a step far slower."""
        assert self._script is not None
        patient = replace(self._script, timeout=max(self._timeout, _SEARCH_TIMEOUT_S))
        return trials.try_script(
            self._target, patient, {**self._kept_variables, **variables, _TUNABLE_OP_TUNING: "1"}
        )

    def _measure_baseline(self, on_stage: Callable[[str], None]) -> list[Trial]:
        """Run the work twice as it is. Raises GpuDoctorError unless it gives the same numbers both times."""
        on_stage("measuring without any setting")
        first = self._measure("step", {})
        if first.failure:
            raise GpuDoctorError(
                f"There is nothing to compare with: {first.failure}. Nothing was changed.",
                "`gpudoctor bench`, with the same script if you named one, says more.",
            )
        second = self._measure("step", {})
        fault = judging.find_fault(second, first)
        if fault:
            raise GpuDoctorError(
                f"tune could not tell if a setting is harmful: between two identical runs, {fault}. "
                "Nothing was changed.",
                "Give the script's random numbers a fixed seed and keep it from resuming, or tune without a script.",
            )
        self._baseline = [first, second]
        return self._baseline

    def _measure(self, goal: Goal, variables: Mapping[str, str]) -> Trial:
        variables = {**self._kept_variables, **variables}
        if goal == "all-reduce":
            return trials.try_all_reduce(self._target, self._timeout, variables)
        if self._script:
            return trials.try_script(self._target, self._script, variables)
        return trials.try_models(self._target, self._timeout, variables)

    def _save(self, results: Sequence[SettingResult], directory: Path) -> None:
        machine = self._target.machine
        kept = []
        for setting, result in zip(self._settings, results, strict=True):
            if not result.kept:
                continue
            variables = {setting.name: setting.value}
            if setting.tunable_op:
                variables[_TUNABLE_OP_FILE] = str(tuning.files_directory(machine.python) / _TUNABLE_OP_NAME)
                variables[_TUNABLE_OP_TUNING] = "0"
            kept.append(tuning.KeptSetting(variables, setting.yields_to, result.speedup, result.detail))
        files = list(directory.iterdir()) if _TUNABLE_OP_FILE in self._kept_variables else []
        tuning.keep(machine.python, self._target.backend, choice.training_card(self._target), kept, files)


def _result_of(setting: Setting, judgement: Judgement) -> SettingResult:
    return SettingResult(
        setting.name, setting.value, judgement.helps, judgement.speedup, judgement.detail, setting.goal
    )

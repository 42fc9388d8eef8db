"""`gpudoctor tune`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gpudoctor.cli import options, output, script_options
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.model.machine import Python

if TYPE_CHECKING:
    from gpudoctor.bench.tune.core import SettingResult, Tuner

_Reset = Annotated[bool, typer.Option("--reset", help="Remove the settings that were kept.")]
_Try = Annotated[
    list[str] | None, typer.Option("--try", metavar="NAME=VALUE", help="Also try a variable of your own.")
]


def tune(
    script: script_options.Script = None,
    arguments: script_options.Arguments = None,
    python: options.Python = None,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    reset: _Reset = False,
    assignments: _Try = None,
    steps: script_options.Steps = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    as_json: options.Json = False,
) -> None:
    """Try the settings that may make this card faster, and keep those that are measured to help."""
    output.prepare(as_json)  # a --json after the script is the script's
    from gpudoctor.bench.options import BenchOptions
    from gpudoctor.bench.script.runs import DEFAULT_STEPS, TrainingScript
    from gpudoctor.bench.target import choose_target
    from gpudoctor.bench.tune import choice
    from gpudoctor.bench.tune.core import Tuner

    if reset:
        if script is not None or assignments:
            raise UsageError("--reset only removes settings.", "Leave out the script and --try.")
        _reset(options.examine(python).python, dry_run)
        return
    own_settings = [choice.parse_setting(text) for text in assignments or ()]
    training_script = None
    if script is not None:
        training_script = TrainingScript(script, tuple(arguments or ()), timeout, steps or DEFAULT_STEPS)

    machine = options.examine(python)
    target = choose_target(machine, load_catalog(), BenchOptions(timeout=timeout, framework="torch"))
    tuner = Tuner(target, training_script, own_settings, timeout)
    _mention_earlier_settings(machine.python)
    if not tuner.settings_to_try:
        settings = tuner.plan()
        summary = (
            f"There is no setting to try with this card and build ({target.backend}). Nothing was changed."
        )
    elif dry_run:
        settings = tuner.plan()
        summary = "Nothing was run or changed."
    else:
        settings = _run(tuner, machine.python, script, yes)
        summary = _summarise(settings, machine.python)
    kept_names = [setting.name for setting in settings if setting.kept]
    _print(settings, summary, list(choice.advice(target, kept_names)), machine.python)


def _run(tuner: "Tuner", python: Python, script: str | None, yes: bool) -> list["SettingResult"]:
    """Say what will happen, ask, and try the settings."""
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.environment.tuning import require_own_environment

    require_own_environment(python)
    count = len(tuner.settings_to_try)
    if script is not None:
        script_options.announce_runs(script, f"{2 + count} times or more")
    names = ", ".join(f"{setting.name}={setting.value}" for setting in tuner.settings_to_try)
    output.print_stderr(
        f"To try: {names}. What helps is kept in {python.prefix}, in place of any earlier settings."
    )
    script_options.require_consent(yes)
    with Terminal().showing() as terminal:
        return tuner.run(terminal.working)


def _summarise(settings: Sequence["SettingResult"], python: Python) -> str:
    if not any(setting.kept for setting in settings):
        return "Nothing helps here, so the defaults stay."
    return (
        f"What was kept now applies to every script in {python.prefix}, until the build, the card or the driver "
        "changes. `gpudoctor tune --reset` removes it."
    )


def _mention_earlier_settings(python: Python) -> None:
    from gpudoctor.environment import tuning

    earlier = tuning.read_tuning(python)
    if earlier is None:
        return
    change = tuning.find_change(python, earlier)
    for setting in earlier.kept:
        name, value = setting.assignment
        state = f"It no longer applies, because the {change} has changed." if change else setting.detail
        output.print_stderr(f"Kept earlier: {name}={value}. {state}")


def _reset(python: Python, dry_run: bool) -> None:
    from gpudoctor.bench.tune.core import SettingResult
    from gpudoctor.environment import tuning

    earlier = tuning.read_tuning(python)
    settings = []
    for setting in earlier.kept if earlier else ():
        detail = "Would be removed." if dry_run else "Removed."
        settings.append(SettingResult(*setting.assignment, dry_run, setting.speedup, detail))
    if dry_run:
        _print(settings, "Nothing was changed.", [], python)
        return
    if python.site_packages:
        tuning.reset(python)
    _print(settings, "The defaults apply again." if settings else "No setting had been kept.", [], python)


def _print(settings: Sequence["SettingResult"], summary: str, advice: Sequence[str], python: Python) -> None:
    from gpudoctor.cli.views import tune as tune_view

    if not output.emit(
        {"settings": settings, "summary": summary, "advice": advice, "environment": python.prefix}
    ):
        tune_view.show(settings, summary, advice)

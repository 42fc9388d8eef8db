"""`gpudoctor bench`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from gpudoctor.cli import options, output, script_options
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S

if TYPE_CHECKING:
    from gpudoctor.bench.core import BenchOutcome
    from gpudoctor.bench.options import BenchOptions
    from gpudoctor.bench.results import BenchRun
    from gpudoctor.bench.script.runs import TrainingScript
    from gpudoctor.model.machine import Machine

_FIRST_RANK_GRACE_S = 3
"""torchrun ends every rank when one fails, so the first is given this long to print."""

_Framework = Annotated[
    str | None,
    typer.Option(
        "--framework", metavar="NAME", help="torch, tensorflow or jax. Default: the first installed."
    ),
]
_Devices = Annotated[
    list[str] | None,
    typer.Option("--device", metavar="N", help="A device's number, or cpu. Default: every GPU."),
]
_Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="TASK", help="Run just this task, such as cnn, fp16 or sweep."),
]
_Stress = Annotated[
    float | None,
    typer.Option("--stress", metavar="MINUTES", help="Then keep each device loaded, and checked."),
]
_Distributed = Annotated[bool, typer.Option("--distributed", help="Test all-reduce under torchrun instead.")]
_Processes = Annotated[
    int | None,
    typer.Option(
        "--processes", metavar="N", min=2, max=256, help="For --distributed. Default: one a GPU, or 2."
    ),
]
_CpuArguments = Annotated[
    list[str] | None,
    typer.Option("--cpu-arg", metavar="TEXT", help="An argument to add when the script runs on the CPU."),
]


def bench(
    script: script_options.Script = None,
    arguments: script_options.Arguments = None,
    python: options.Python = None,
    framework: _Framework = None,
    devices: _Devices = None,
    only: _Only = None,
    quick: Annotated[bool, typer.Option("--quick", help="Time fewer steps.")] = False,
    stress: _Stress = None,
    is_distributed: _Distributed = False,
    processes: _Processes = None,
    save: Annotated[Path | None, typer.Option("--save", metavar="FILE", help="Keep this run.")] = None,
    against: Annotated[
        Path | None, typer.Option("--against", metavar="FILE", help="Compare with a kept run.")
    ] = None,
    steps: script_options.Steps = None,
    cpu_arguments: _CpuArguments = None,
    yes: options.Yes = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    as_json: options.Json = False,
) -> None:
    """Train on each GPU and on the CPU, check the numbers, and say whether the GPU is worth using.

    With a script, run that for a few steps instead, and say why it is slow.
    """
    output.prepare(as_json)  # a --json after the script is the script's
    from gpudoctor.bench.distributed import is_secondary_rank
    from gpudoctor.bench.options import BenchOptions, device_numbers, split_values

    device_names = split_values(devices)
    bench_options = BenchOptions(
        timeout=timeout,
        framework=framework,
        quick=quick,
        only=split_values(only),
        devices=device_numbers(device_names),
        cpu_only="cpu" in device_names,
        stress_minutes=stress,
        distributed=is_distributed,
        processes=processes,
        save=save,
        against=against,
    )
    if script is not None:
        from gpudoctor.bench.script.runs import DEFAULT_STEPS, TrainingScript

        training_script = TrainingScript(script, tuple(arguments or ()), timeout, steps or DEFAULT_STEPS)
        _bench_script(training_script, cpu_arguments or [], python, bench_options, yes)
        return
    if steps or cpu_arguments:
        raise UsageError(
            "--steps and --cpu-arg need a script.", "For example: gpudoctor bench --steps 5 train.py"
        )

    machine = options.examine(python)
    # Under torchrun every rank runs this command, and only the first prints the result.
    if is_distributed and is_secondary_rank():
        run = _run_quietly(machine, bench_options)
    else:
        outcome = _run_with_progress(machine, bench_options, as_json)
        _print_outcome(outcome, as_json)
        if outcome.save_error:
            raise outcome.save_error
        if save:
            output.print_stderr(
                f"Saved in {save}; pass that file to --against to compare a later run with it."
            )
        run = outcome.run
    if not run.correct:
        raise typer.Exit(1)


def _bench_script(
    script: "TrainingScript",
    cpu_arguments: list[str],
    python: str | None,
    bench_options: "BenchOptions",
    yes: bool,
) -> None:
    """Measure the user's script, print the result, and exit with 1 if its losses are wrong."""
    from gpudoctor.bench.options import options_for_script
    from gpudoctor.bench.script.core import ScriptBench
    from gpudoctor.bench.target import choose_target
    from gpudoctor.cli.views import bench_script
    from gpudoctor.cli.views.progress import Terminal

    bench_options = options_for_script(bench_options)
    target = choose_target(options.examine(python), load_catalog(), bench_options)
    script_options.announce_runs(script.path, "on the GPU and then on the CPU")
    script_options.require_consent(yes)
    with Terminal().showing() as terminal:
        result = ScriptBench(target, script, cpu_arguments, terminal.working).run()

    content = {
        "backend": target.backend,
        "device": result.device,
        "correct": result.correct is not False,
        "workloads": (),
        "notes": result.notes,
        "script": result,
    }
    if not output.emit(content):
        bench_script.show(result)
    if result.correct is False:
        raise typer.Exit(1)


def _run_with_progress(machine: "Machine", bench_options: "BenchOptions", as_json: bool) -> "BenchOutcome":
    from gpudoctor.bench.core import run_bench
    from gpudoctor.cli.views import bench as bench_view
    from gpudoctor.cli.views.progress import Terminal

    results_so_far: list[BenchRun] = []
    try:
        with Terminal().showing() as terminal:
            return run_bench(machine, load_catalog(), bench_options, terminal.working, results_so_far.append)
    except KeyboardInterrupt:
        # Cutting a long stress test short does not lose the measurements before it.
        if results_so_far and not as_json:
            bench_view.show(results_so_far[-1], None)
        raise


def _run_quietly(machine: "Machine", bench_options: "BenchOptions") -> "BenchRun":
    """Run as a rank other than the first, which prints only a failure."""
    from gpudoctor.bench.core import run_secondary_rank

    run = run_secondary_rank(machine, load_catalog(), bench_options)
    if not run.correct:
        output.print_stderr(run.devices[0].verdict[0], "bold red")
        time.sleep(_FIRST_RANK_GRACE_S)
    return run


def _print_outcome(outcome: "BenchOutcome", as_json: bool) -> None:
    from gpudoctor.cli.views import bench as bench_view

    if not as_json:
        bench_view.show(outcome.run, outcome.comparison)
        return
    content = {**msgspec.structs.asdict(outcome.run), "comparison": outcome.comparison}
    if outcome.save_error:
        content["error"] = output.error_as_json(outcome.save_error)
    output.emit(content)

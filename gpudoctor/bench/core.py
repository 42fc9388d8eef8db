"""A whole `gpudoctor bench`: choose the framework, measure, then compare and save the result."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from gpudoctor.bench import distributed, run_file, saved
from gpudoctor.bench.comparison import RunComparison, compare
from gpudoctor.bench.options import BenchOptions
from gpudoctor.bench.results import BenchRun
from gpudoctor.bench.suite import Suite
from gpudoctor.bench.target import choose_target
from gpudoctor.catalog import Catalog
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record


class BenchOutcome(Record):
    """A finished run, with what `--against` and `--save` made of it."""

    run: BenchRun
    comparison: RunComparison | None
    save_error: GpuDoctorError | None
    """Returned instead of raised, so that a file which cannot be written does not lose the measurements."""


def run_bench(
    machine: Machine,
    catalog: Catalog,
    options: BenchOptions,
    on_stage: Callable[[str], None],
    on_result: Callable[[BenchRun], None],
) -> BenchOutcome:
    """Measure the machine's devices, and keep the run for `gpudoctor report`.

    `on_result` receives the results so far before each stress test, and the final ones at the end.
    """
    # Bad files are refused first, so that the minutes of a run are not lost to a typo.
    baseline = None
    if options.against:
        baseline = run_file.read(options.against)
    if options.save:
        run_file.check_writable(options.save)
    target = choose_target(machine, catalog, options)

    def record(run: BenchRun) -> None:
        on_result(run)
        if machine.python.prefix:
            saved.remember(Path(machine.python.prefix), msgspec.to_builtins(run))

    if options.distributed:
        run = distributed.measure(target, options, on_stage)
    else:
        run = Suite(target, options, on_stage, before_stress=record).run()
    record(run)

    comparison = None
    if baseline:
        comparison = compare(baseline, run)
    if options.save:
        try:
            run_file.write(options.save, run)
        except GpuDoctorError as error:
            return BenchOutcome(run, comparison, save_error=error)
    return BenchOutcome(run, comparison, save_error=None)


def run_secondary_rank(machine: Machine, catalog: Catalog, options: BenchOptions) -> BenchRun:
    """Take part in a run under torchrun. Reading and writing files is left to the first rank."""
    target = choose_target(machine, catalog, options)
    return distributed.measure(target, options, on_stage=lambda stage: None)

"""The dialogue of `gpudoctor run` while it chooses and builds an environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from gpudoctor.api.installing import plan_of
from gpudoctor.cli import options, output, views
from gpudoctor.cli.views.dry_run import end_with_plan
from gpudoctor.cli.views.install import machine_rows, show_findings
from gpudoctor.cli.views.progress import Terminal
from gpudoctor.db.load import load_catalog
from gpudoctor.install.batch import Preview
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Attempt
from gpudoctor.model.request import Options
from gpudoctor.run.answers import Answers
from gpudoctor.run.cache import Cache
from gpudoctor.run.choice import EnvironmentChoice, EnvironmentChooser
from gpudoctor.run.fast_path import FastPath, ReadyEnvironment
from gpudoctor.run.imports import Need
from gpudoctor.run.needs import could_be_a_package
from gpudoctor.run.program import read_program
from gpudoctor.system.file_stamps import FileStamps

_ROWS_ABOUT_THE_ENVIRONMENT = ("Python", "torch", "Others", "Installed")


class RunSetup:
    """Shows what a program needs, asks the questions, and has its environment built."""

    def __init__(
        self,
        name: str,
        is_module: bool,
        script_argument: str | None,
        python: str | None,
        install_options: Options,
        yes: bool,
        allow_resets: bool,
        cache: Cache,
        more_imports: Sequence[str] = (),
    ) -> None:
        """`more_imports` are needed to start the program, as IPython is for a notebook."""
        stamps = FileStamps()
        self._catalog = load_catalog()
        self._backend = install_options.backend
        # The same requirements are weighed for more than one environment, so notes would repeat.
        self._terminal = Terminal(yes, allow_resets, repeats=False)
        self._program = read_program(name, is_module, stamps, self._catalog, script_argument)
        imports = self._program.imports | dict.fromkeys(more_imports, Need.CERTAIN)
        self._program = replace(self._program, imports=imports)
        for file in install_options.requirements:
            self._program = replace(self._program, requirements_file=Path(file).absolute())
        machine = options.examine(python)
        self._chooser = EnvironmentChooser(
            self._program, machine, install_options, self._terminal.reporter, self._catalog, cache, stamps
        )
        self._answers = Answers(cache, self._program.identity)

    @property
    def attempts(self) -> list[Attempt]:
        return self._chooser.attempts

    def prepare(self, fast_path: FastPath) -> ReadyEnvironment:
        """Return an environment in which the program can start, and store the choice for the next run."""
        chooser = self._chooser
        choice = self._choose()
        if choice.needs.declared.lines:  # they may well provide the unknown imports
            choice = self._build(choice)
        confirmed_before = self._answers.confirmed
        self._ask_about_unknown_imports(choice)
        if self._answers.confirmed != confirmed_before:
            choice = self._choose()
        choice = self._build(choice)
        self._answers.save()  # only now, so that a name that cannot be installed is asked about again
        chooser.stamps.add(self._answers.path)
        ready = chooser.ready(choice)
        if not choice.wastes_a_gpu:  # consent to that holds for one run
            fast_path.save(ready, chooser.stamps.signatures)
        return ready

    def end_with_plan(self, as_json: bool) -> NoReturn:
        """Print what a run would do, and exit."""
        choice = self._choose()
        batch = choice.batch
        unknown = choice.missing
        self._show_choice(choice, to_stdout=not as_json)
        for note in choice.needs.notes:
            output.print_note(note)
        for module in unknown:
            output.print_note(f"No package is known to provide {module}.")
        if choice.receipts:
            installed = choice.receipts[0].candidate
            preview = Preview((), feasible=True)
        else:
            installed = None
            with self._terminal.showing():
                preview = batch.preview()
        end_with_plan(
            plan_of(batch, preview),
            batch.target.machine,
            self._backend,
            as_json,
            environment=str(batch.target.location),
            cached=choice.cached,
            installed=installed,
            requirements=choice.requirements(),
            unknown_imports=unknown,
        )

    def _choose(self) -> EnvironmentChoice:
        with self._terminal.showing():
            return self._chooser.choose(self._answers.confirmed)

    def _ask_about_unknown_imports(self, choice: EnvironmentChoice) -> None:
        """Ask at a terminal only. Anyone can publish a package under a module's name, so --yes is no answer."""
        if not output.at_terminal():
            return
        for module in filter(could_be_a_package, choice.missing):
            if module in self._answers.given:
                continue
            output.print_stderr(
                f"{self._program.name} imports {module}, and gpudoctor does not know which package provides that."
            )
            question = f"Install the package named {module}? It may be unrelated, or harmful."
            self._answers.given[module] = output.ask(question, default=False)

    def _build(self, choice: EnvironmentChoice) -> EnvironmentChoice:
        if choice.receipts:
            return choice
        self._show_choice(choice, to_stdout=False)
        try:
            with self._terminal.showing():
                choice = self._chooser.build(choice)
        except GpuDoctorError as error:
            findings = choice.batch.findings
            output.emit(
                {"attempts": self.attempts, "findings": findings, "error": output.error_as_json(error)}
            )
            raise
        output.print_stderr("The environment is ready. `gpudoctor clean` frees its space.", "bold green")
        return choice

    def _show_choice(self, choice: EnvironmentChoice, to_stdout: bool) -> None:
        job = choice.batch.jobs[0]
        summary = machine_rows(job.machine, self._catalog)
        rows = [row for row in summary if row[0] not in _ROWS_ABOUT_THE_ENVIRONMENT]
        state = "ready" if choice.receipts else "to be built"
        rows.append(("Python", job.machine.python.version))
        rows.append(("Needs", " ".join(choice.requirements())))
        rows.append(("Runs in", f"{job.location} ({state})"))
        if choice.why_not_own:
            rows.append(("", f"{choice.why_not_own} It is left as it is."))
        show = output.print_stdout if to_stdout else output.print_stderr
        show(views.labelled(rows))
        show_findings(choice.batch.findings, to_stdout)

"""From a program's imports and declarations to the packages that it needs. No name is ever guessed."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.imports import ImportTable
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.install.requirements import Requirements, RequirementsReader, describe_malformed
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import DEFAULT_FRAMEWORK
from gpudoctor.model.request import Constraint
from gpudoctor.run.imports import Need
from gpudoctor.run.program import Program
from gpudoctor.system.file_stamps import FileStamps

_PACKAGE_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")


class Needs:
    """What a program needs on one version of Python, since markers depend on that."""

    def __init__(
        self,
        program: Program,
        python: str,
        confirmed: Collection[str],
        table: ImportTable,
        catalog: Catalog,
        stamps: FileStamps,
    ) -> None:
        """`confirmed` are the unknown imports for which the user wants the package of the same name."""
        self._program = program
        self._python = python
        self._table = table
        self._catalog = catalog
        self.inferred: dict[str, tuple[str, ...]] = {}
        """Each imported module that is not declared, and the packages that provide it, the usual one first."""
        self.uncertain: set[str] = set()
        """Those of them that this run may never reach."""
        self.unknown: list[str] = []
        """Imports that are sure to be reached, and whose package nobody has named."""
        self.notes: list[str] = []
        self._used_frameworks: set[str] = set()

        modules = self._imported_modules()
        self.declared = self._with_chosen_frameworks(_declared(program, python, catalog, stamps), modules)
        """What the program's metadata and requirements file state."""
        for module, need in sorted(modules.items()):
            if self._is_for_a_chosen_framework(module):
                self._infer_package(module, need, confirmed)
        self.only_for_the_project = self._find_project_lines_not_imported(modules)
        """The declared lines that serve the program's project, and that this run may never import."""

    def everything(self, without: Collection[str] = ()) -> Requirements:
        """Return what a new environment gets: the declared requirements and the inferred ones, `without` some."""
        reader = RequirementsReader(self._python, self._catalog, start=self.declared)
        for package in sorted({packages[0] for packages in self.inferred.values()} - set(without)):
            reader.add(package, self._program.name)
        return replace(reader.requirements, companions=sorted(set(reader.requirements.companions)))

    def _imported_modules(self) -> dict[str, Need]:
        modules: dict[str, Need] = {}
        for name, need in self._program.imports.items():
            if not self._table.is_standard(name):
                module, _ = self._table.lookup(name)
                modules[module] = max(need, modules.get(module, need))
        return modules

    def _with_chosen_frameworks(self, declared: Requirements, modules: dict[str, Need]) -> Requirements:
        """Keep the frameworks that the program surely uses, or else those that it may. Each costs gigabytes."""
        certain = set()
        possible = set(declared.frameworks)
        for module, need in modules.items():
            framework = self._table.framework_of_import(module)
            if framework:
                possible.add(framework)
                if need == Need.CERTAIN:
                    certain.add(framework)
        framework_of_line = {line: self._table.framework_of_package(_name(line)) for line in declared.lines}
        possible.update(filter(None, framework_of_line.values()))

        chosen = certain or self._likeliest_frameworks(possible, declared, modules)
        self._used_frameworks = set(chosen)
        lines = [line for line in declared.lines if framework_of_line[line] in (None, *chosen)]
        if DEFAULT_FRAMEWORK in possible and lines:
            chosen = chosen | {DEFAULT_FRAMEWORK}  # any of those packages may bring PyPI's build of it
        for name in sorted(possible - chosen):
            self.notes.append(
                f"Leaving out {name}, which {self._program.name} does not seem to use. "
                "To install it, import it at the top of the script."
            )
        return replace(declared, lines=lines, frameworks=sorted(chosen))

    def _likeliest_frameworks(
        self, possible: set[str], declared: Requirements, modules: dict[str, Need]
    ) -> set[str]:
        """Choose when no import is certain. A requirements file often lists more than any one script uses."""
        front_ends = self._catalog.db.front_end
        uses_a_front_end = any(modules.get(front_end.name) == Need.CERTAIN for front_end in front_ends)
        if DEFAULT_FRAMEWORK in declared.frameworks or (
            DEFAULT_FRAMEWORK in possible and not uses_a_front_end
        ):
            return {DEFAULT_FRAMEWORK}
        return possible

    def _find_project_lines_not_imported(self, modules: dict[str, Need]) -> list[str]:
        """Return the lines from the project's pyproject.toml whose package the program is not sure to import."""
        is_declared_for_the_program = self._program.requirements_file or self._program.inline.dependencies
        if is_declared_for_the_program:
            return []
        imported: set[str] = set()
        for module, need in modules.items():
            if need == Need.CERTAIN:
                _, packages = self._table.lookup(module)
                imported.update(map(canonical_name, packages or [module]))
        return [line for line in self.declared.lines if _name(line) not in imported]

    def _is_for_a_chosen_framework(self, module: str) -> bool:
        return self._table.framework_of_import(module) in (None, *self._used_frameworks)

    def _infer_package(self, module: str, need: Need, confirmed: Collection[str]) -> None:
        _, packages = self._table.lookup(module)
        declared_names = set(map(_name, self.declared.lines))
        is_declared = not declared_names.isdisjoint(map(canonical_name, packages or [module]))
        if is_declared or module in self._table.with_builds:
            return
        if packages or module in confirmed:
            self.inferred[module] = packages or (module,)
            if need != Need.CERTAIN:
                self.uncertain.add(module)
        elif need == Need.CERTAIN:
            self.unknown.append(module)


def could_be_a_package(module: str) -> bool:
    return bool(_PACKAGE_NAME.fullmatch(module))


def _name(line: str) -> str:
    name = _PACKAGE_NAME.match(line)
    return canonical_name(name[0]) if name else ""


def _declared(program: Program, python: str, catalog: Catalog, stamps: FileStamps) -> Requirements:
    reader = RequirementsReader(python, catalog, on_read=stamps.add)
    for line in program.inline.dependencies:
        try:
            reader.add(" ".join(line.split()), program.name)
        except ValueError as error:
            raise UsageError(
                f"{program.name}: cannot read the dependency {describe_malformed(line, error)}",
                "Fix it in the `# /// script` block.",
            ) from None
    if program.requirements_file:
        previous_directory = os.getcwd()
        # `-e .` means the script's project, wherever it is run from.
        os.chdir(program.requirements_file.parent)
        try:
            reader.read_any(program.requirements_file)
        finally:
            os.chdir(previous_directory)
    if program.pyproject and not program.inline.dependencies:
        if program.requirements_file is None:
            reader.read_listed_dependencies(program.pyproject)
        elif not reader.requirements.limits:
            reader.requirements.limits.extend(_bounds_in(program.pyproject, python, catalog))
    return reader.requirements


def _bounds_in(pyproject: Path, python: str, catalog: Catalog) -> list[Constraint]:
    reader = RequirementsReader(python, catalog)
    reader.read_listed_dependencies(pyproject)
    return reader.requirements.limits

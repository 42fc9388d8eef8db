"""Gathers what the user's application needs, from the command line and from the project around it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.environment.recipes import Recipe, recipe_here
from gpudoctor.install import requirements_file
from gpudoctor.install.arguments import Arguments, require_existing
from gpudoctor.install.requirements import PYTHON_SERIES, Requirements, RequirementsReader, describe_malformed
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import COMMAND_LINE, Constraint, Options, Request
from gpudoctor.model.versions import series
from gpudoctor.plan import plan

_PYPROJECT = Path("pyproject.toml")


def read_application(
    arguments: Arguments, options: Options, machine: Machine, catalog: Catalog
) -> Requirements:
    """Return the requirements of all the packages, projects and files that are named, for this machine."""
    files = [*options.requirements, *arguments.files]
    has_a_project = files or options.editable or any(map(_is_directory, arguments.application))
    if (options.extras or options.groups) and not has_a_project:
        raise UsageError("--extra and --group choose parts of a project.", "Add . or -r pyproject.toml.")
    reader = RequirementsReader(machine.python.version, catalog, system=machine.system)
    for file in files:
        reader.read_any(Path(file), options.extras, options.groups)
    for location in options.editable:
        require_existing(str(location))
        reader.add_project(str(location), True, options.extras, options.groups)
    for word in arguments.application:
        try:
            if _is_directory(word) and not _has_build_files(word):  # an application that is run in place
                reader.read_any(_path_of(word), options.extras, options.groups)
            elif _is_directory(word):
                reader.add_project(word, False, options.extras, options.groups)
            else:
                reader.add(word, COMMAND_LINE)
        except ValueError as error:
            raise UsageError(
                f"Cannot read {describe_malformed(word, error)}", "Write it as you would for pip."
            ) from None
    return reader.requirements


def note_other_pythons(requirements: Requirements, python_version: str, reporter: Reporter) -> None:
    """Say which project files ask for another Python, since their pins may have no wheels for this one."""
    for file, bound in requirements.other_pythons.items():
        reporter.note(
            f"{file} asks for Python {bound}, and this is {python_version}. "
            "If its packages do not install, choose a version with --python."
        )


def with_recipe(
    packages: Sequence[str], options: Options, machine: Machine, reporter: Reporter, catalog: Catalog
) -> tuple[Sequence[str], Options]:
    """In a well-known application's directory, a command that names nothing is about that application."""
    recipe = recipe_here()
    if recipe is None or packages or options.requirements or options.editable:
        return packages, options
    file = _requirements_file_of(recipe, machine, options, catalog)
    reporter.note(f"This is the folder of {recipe.name}, so its own packages are included.")
    if file:
        options = replace(options, requirements=(file,))
    return recipe.packages, replace(options, editable=recipe.editable)


def pythons_against_the_recipe(machine: Machine) -> list[str]:
    """Return the series of Python that the application here does not support, if it supports the target's."""
    recipe = recipe_here()
    if recipe is None or series(machine.python.version) not in recipe.python:
        return []
    return [version for version in PYTHON_SERIES if version not in recipe.python]


def project_bounds(
    machine: Machine, options: Options, reporter: Reporter, catalog: Catalog
) -> list[Constraint]:
    """Return the bounds that the current directory's project puts on the frameworks, and say so."""
    recipe = recipe_here()
    file = _requirements_file_of(recipe, machine, options, catalog) if recipe else None
    reader = RequirementsReader(machine.python.version, catalog, system=machine.system)
    try:
        if file:
            reader.read(file)
        elif _PYPROJECT.is_file():
            reader.read_listed_dependencies(_PYPROJECT)
    except UsageError as error:
        reporter.note(f"The project's own version limits on torch are not used. {error.message}")
        return []
    limits = reader.requirements.limits
    if limits:
        bounds = " and ".join(limit.package + limit.specifier for limit in limits)
        command = "gpudoctor install" if recipe else "gpudoctor install ."
        reporter.note(
            f"{file or _PYPROJECT} asks for {bounds}. `{command}` installs the rest of the project."
        )
    return limits


def _requirements_file_of(
    recipe: Recipe, machine: Machine, options: Options, catalog: Catalog
) -> Path | None:
    best = plan(machine, Request(backend=options.backend), catalog).best
    return recipe.requirements_file(machine.system.os, best.backend if best else None)


def _is_directory(word: str) -> bool:
    return requirements_file.is_location(word) and _path_of(word).is_dir()


def _has_build_files(word: str) -> bool:
    return any((_path_of(word) / name).is_file() for name in ("pyproject.toml", "setup.py"))


def _path_of(word: str) -> Path:
    path, _ = requirements_file.split_extras(word)
    return Path(path).expanduser()

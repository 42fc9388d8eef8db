"""Recognises the directory of a well-known application, which keeps an environment of its own."""

import datetime
import functools
import os
from pathlib import Path

import msgspec
import tomli

from gpudoctor.environment.layout import DEFAULT_ENVIRONMENT, interpreter_in
from gpudoctor.model.machine import Backend, Os
from gpudoctor.model.record import Record


class RequirementsChoice(Record, forbid_unknown_fields=True):
    """One of an application's requirements files, and the machines that it is for."""

    file: str
    os: tuple[Os, ...] = ()
    backends: tuple[Backend, ...] = ()


class Recipe(Record, forbid_unknown_fields=True):
    """How one application is laid out and started. recipes.toml explains the keys."""

    name: str
    source: str
    checked: datetime.date
    files: tuple[str, ...]
    environments: tuple[str, ...]
    start: dict[str, str]
    python: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    requirements: tuple[RequirementsChoice, ...] = ()
    flags: str = ""
    backend_flags: dict[Backend, str] = {}
    advice: str = ""

    def existing_environment(self) -> Path | None:
        """Return the application's own environment, if it has one yet."""
        for name in self.environments:
            if os.path.lexists(interpreter_in(Path(name))):
                return Path(name)
        return None

    def requirements_file(self, system: Os, backend: Backend | None) -> Path | None:
        """Return the application's requirements file for a machine. Older releases may lack some."""
        for choice in self.requirements:
            fits_system = not choice.os or system in choice.os
            fits_backend = not choice.backends or backend in choice.backends
            if fits_system and fits_backend and os.path.isfile(choice.file):
                return Path(choice.file)
        return None

    def start_command(self, system: Os, backend: Backend | None) -> str:
        """Return the command that starts the application on a build, without installing another torch."""
        environment = self.existing_environment() or Path(self.environments[0])
        interpreter = interpreter_in(environment)
        if system == "windows" and not interpreter.exists():
            interpreter = environment / "Scripts/python.exe"
        command = self.start.get(system, self.start["other"])
        command = command.format(python=interpreter, scripts=os.path.join(interpreter.parent, ""))
        backend_flags = self.backend_flags.get(backend, "") if backend else ""
        return " ".join(filter(None, (command, self.flags, backend_flags)))


def recipe_here() -> Recipe | None:
    """Return the recipe of the application whose directory is the current one."""
    for recipe in _recipes():
        if all(map(os.path.exists, recipe.files)):
            return recipe
    return None


def default_environment() -> Path:
    """Return the environment of the current directory, which need not exist: the application's, or ./.venv."""
    recipe = recipe_here()
    if recipe is None:
        return DEFAULT_ENVIRONMENT
    return recipe.existing_environment() or Path(recipe.environments[0])


@functools.cache
def _recipes() -> list[Recipe]:
    with Path(__file__).with_name("recipes.toml").open("rb") as file:
        return msgspec.convert(tomli.load(file)["recipe"], list[Recipe])

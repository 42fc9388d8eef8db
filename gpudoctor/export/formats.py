"""Writes stacks in the format that `export` is asked for, with the advice that goes with each format."""

from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import Any

from gpudoctor.catalog import Catalog
from gpudoctor.export import dockerfile, env, pyproject, requirements
from gpudoctor.export.stack import Stack, conflicting_variables, variables_to_set, variables_to_unset
from gpudoctor.install.job import Job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import System
from gpudoctor.model.record import Record


class ExportedFile(Record):
    """The text of an export, and what the user has to know about it."""

    text: str
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    """The keys that only this format adds to the JSON."""


def as_requirements(stacks: Sequence[Stack]) -> ExportedFile:
    """Return a requirements file."""
    text = requirements.render(stacks)
    warnings = []
    ambiguous = requirements.ambiguous_packages(stacks)
    if ambiguous:
        warnings.append(
            f"Without its index, this file cannot stop pip from installing PyPI's own {', '.join(ambiguous)} instead. "
            "`gpudoctor export pyproject` can."
        )
    return ExportedFile(text, (*warnings, *_variable_warnings(stacks), *_hook_warnings(stacks)))


def as_pyproject(stacks: Sequence[Stack], system: System) -> ExportedFile:
    """Return a pyproject.toml for uv."""
    warnings = (*_variable_warnings(stacks), *_hook_warnings(stacks))
    return ExportedFile(pyproject.render(stacks, system), warnings)


def as_dockerfile(stacks: Sequence[Stack], job: Job, with_gpudoctor: bool, catalog: Catalog) -> ExportedFile:
    """Return a Dockerfile. gpudoctor does the install in it if a stack needs the start-up hook."""
    needs_hook = any(stack.hooked for stack in stacks) or bool(conflicting_variables(stacks))
    image = dockerfile.render(
        stacks, job.machine, with_gpudoctor or needs_hook, job.settings.mirrors, catalog
    )
    details = {"docker_build": image.build, "docker_run": image.run}
    return ExportedFile(image.dockerfile, image.warnings, details)


def as_shell_statements(stacks: Sequence[Stack], shell: str) -> ExportedFile:
    """Return the statements that give a shell the stacks' variables."""
    conflicting = conflicting_variables(stacks)
    if conflicting:
        raise GpuDoctorError(
            f"These frameworks need different values of {' and '.join(conflicting)}.",
            "Export one at a time. After `gpudoctor install`, each gets its own value as it is imported.",
        )
    text = env.render(variables_to_set(stacks), variables_to_unset(stacks), shell)
    warnings = []
    if not _has_variables(stacks):
        warnings.append("It needs no variable.")
    warnings += _hook_warnings([stack for stack in stacks if stack.origin == "planned"])
    return ExportedFile(text, tuple(warnings), {"shell": shell})


def save(text: str, path: Path) -> Path:
    """Write a new file, and return its path. One that exists may hold the user's work, and is never replaced."""
    path = Path(expanduser(path))
    content = text.encode(errors="replace")
    try:
        if not (path.is_file() and path.read_bytes() == content):
            with path.open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise GpuDoctorError(f"{path} exists already.", "Delete it, or name another file.") from None
    except OSError as error:
        raise GpuDoctorError(f"Cannot write {path}: {error.strerror}.", "Name another file.") from None
    return path


def _has_variables(stacks: Sequence[Stack]) -> bool:
    return bool(variables_to_set(stacks) or variables_to_unset(stacks))


def _variable_warnings(stacks: Sequence[Stack]) -> list[str]:
    if _has_variables(stacks):
        return ["It also needs the variables that `gpudoctor export env` prints."]
    return []


def _hook_warnings(stacks: Sequence[Stack]) -> list[str]:
    warnings = []
    for stack in stacks:
        if stack.hooked:
            warnings.append(
                f"Without gpudoctor's start-up hook, scripts may not reach the GPU with {stack.name}. "
                f"`gpudoctor install {stack.framework} --backend {stack.backend}` adds it afterwards."
            )
    return warnings

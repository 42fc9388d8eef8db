"""Whether an environment has what a program needs. None of its packages is imported to find out."""

from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

from gpudoctor.environment import metadata
from gpudoctor.environment.dependencies import requirement_in, without_hashes
from gpudoctor.environment.distributions import Distribution, applies, installed_in
from gpudoctor.model.machine import Python
from gpudoctor.model.versions import satisfies
from gpudoctor.run.needs import Needs
from gpudoctor.system import process
from gpudoctor.system.process import CHILD_DEADLINE_S
from gpudoctor.text import hide_secrets

# Only Python itself knows where an editable install leads. A bare directory of the same name has no origin.
_FIND = """
import importlib.util, sys
for name in sys.argv[1:]:
    spec = importlib.util.find_spec(name)
    if spec and (spec.origin or any("-packages" in p for p in spec.submodule_search_locations or ())):
        print("found", name)
"""


def not_importable(python: Python, modules: Iterable[str]) -> list[str]:
    """Return those of the modules that are not there. A dotted one counts as missing: finding it runs code."""
    wanted = list(modules)
    if not (wanted and python.prefix and python.executable):
        return wanted
    top_level = [name for name in wanted if "." not in name]
    command = [python.executable, "-B", "-c", _FIND, *top_level]
    lines = process.run(command, timeout=CHILD_DEADLINE_S, cwd=Path(python.prefix)).output.splitlines()
    return [name for name in wanted if f"found {name}" not in lines]


def missing_imports(python: Python, needs: Needs) -> list[str]:
    """Return the imported modules that the environment lacks."""
    without_package = []
    for module, providers in needs.inferred.items():
        if python.packages.keys().isdisjoint(map(metadata.canonical_name, providers)):
            without_package.append(module)
    return not_importable(python, without_package)


def missing_requirements(python: Python, lines: Iterable[str]) -> list[str]:
    """Return the lines of a requirements file that the environment is not known to satisfy, for showing."""
    installed = installed_in(python)
    missing = []
    for line in lines:
        requirement = requirement_in(line)
        # Nothing tells whether a path or a URL is what was installed.
        if requirement is None or requirement.url or not _is_satisfied(requirement, python, installed):
            missing.append(hide_secrets(without_hashes(line)))
    return missing


def _is_satisfied(
    wanted: Requirement,
    python: Python,
    installed: dict[str, Distribution],
    parents: frozenset[str] = frozenset(),
) -> bool:
    """Tell whether a requirement holds, with its extras. `parents` are the requirements that led to it."""
    name = metadata.canonical_name(wanted.name)
    if name not in python.packages:
        return False
    if wanted.specifier and not satisfies(python.packages[name], wanted.specifier):
        return False
    if name not in installed or not wanted.extras or str(wanted) in parents:
        return True
    for requirement in metadata.requirements(installed[name].info):
        is_needed = any(applies(requirement, python.version, extra) for extra in wanted.extras)
        if is_needed and not _is_satisfied(requirement, python, installed, parents | {str(wanted)}):
            return False
    return True

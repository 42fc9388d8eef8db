"""A requirements file that means the same to pip and to uv.

Such a file cannot tie a package to an index. With `--extra-index-url`, uv takes all that it can from the
vendor, stale copies included, and pip takes PyPI's packages of the same names where they are newer. So the
vendor's index is never named as one: a package whose version has a +suffix gets its own page as `--find-
links`, and any other is named by its file.
"""

from collections.abc import Sequence

from gpudoctor.export.stack import ExportedPackage, Stack, comment, heading, variables_to_set
from gpudoctor.model.errors import GpuDoctorError


def ambiguous_packages(stacks: Sequence[Stack]) -> list[str]:
    """Return the packages for which an installer could still prefer PyPI's package of the same name."""
    names = []
    for stack in stacks:
        for package in stack.packages:
            if package.vendor and not (package.has_suffix or package.url):
                names.append(package.name)
    return names


def render(stacks: Sequence[Stack]) -> str:
    """Return the requirements file."""
    options = []
    requirements = []
    for stack in stacks:
        for package in stack.packages:
            if package.url:
                requirements.append(f"{package.label} @ {package.url}")
            else:
                requirements.append(package.requirement)
                options += _options_for(package, stack)
        requirements += stack.application
    lines = heading(stacks)
    assignments = [f"{name}={value}" for name, value in variables_to_set(stacks).items()]
    if assignments:
        lines.append(comment(f"It needs {' '.join(assignments)}; `gpudoctor export env` sets that."))
    return "\n".join([*lines, *dict.fromkeys(options), *dict.fromkeys(requirements), ""])


def _options_for(package: ExportedPackage, stack: Stack) -> list[str]:
    if not package.vendor:
        return []
    if package.pinned and "*" in package.specifier:
        raise GpuDoctorError(
            f"{stack.name} has a new version each night, and its index could not be asked for it.",
            "Try again where the index can be reached, or use `gpudoctor export pyproject`.",
        )
    options = [f"--find-links {package.index}/{package.name}/"]
    if package.pinned and not package.has_suffix:
        options.append(f"--only-binary {package.name}")  # or PyPI's source would be built for the CPU
    return options

"""`gpudoctor export`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpudoctor.cli import application_options, export_options, options, output, views
from gpudoctor.cli.shells import Shell, current_shell
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Options

if TYPE_CHECKING:
    from gpudoctor.export.formats import ExportedFile
    from gpudoctor.export.stack import Stack
    from gpudoctor.install.job import Job

Format = Annotated[
    Literal["requirements", "pyproject", "dockerfile", "env"],
    typer.Argument(
        metavar="FORMAT", case_sensitive=False, help="requirements, pyproject, dockerfile or env."
    ),
]
ForShell = Annotated[
    Shell | None, typer.Option("--shell", help="For env. Default: the shell that runs this.")
]
WithGpudoctor = Annotated[
    bool,
    typer.Option("--with-gpudoctor", help="For dockerfile: let gpudoctor do the install, and keep it there."),
]
Destination = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to a new file.")
]
Unchecked = Annotated[bool, typer.Option("--offline", help="Do not check the versions against the indexes.")]


def export(
    form: Format,
    packages: export_options.Packages = None,
    destination: Destination = None,
    files: application_options.Files = None,
    extra: application_options.Extras = None,
    group: application_options.Groups = None,
    python: options.Python = None,
    python_version: export_options.PythonVersion = None,
    backend: export_options.OnlyBackend = None,
    allow_resets: export_options.AllowResets = False,
    allow_community_wheels: options.AllowCommunityWheels = False,
    shell: ForShell = None,
    with_gpudoctor: WithGpudoctor = False,
    offline: Unchecked = False,
    mirror: options.Mirrors = None,
    gpu: options.Gpus = None,
    os: options.System = None,
    env: options.Variables = None,
    report: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Print the stack as a requirements file, a pyproject.toml, a Dockerfile or a shell's variables.

    It is the one that was proven in the environment if there is one, and otherwise the database's best.
    """
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.export.choice import StackChooser, choose_stacks
    from gpudoctor.export.containers import in_a_container
    from gpudoctor.export.machine import adapt_machine, blocking_findings, parse_python_version, plan_export
    from gpudoctor.resolve.addons import ConsentByFlags

    if shell and form != "env":
        raise UsageError("--shell works only with `gpudoctor export env`.", "Leave it out.")
    if with_gpudoctor and form != "dockerfile":
        raise UsageError("--with-gpudoctor works only with `gpudoctor export dockerfile`.", "Leave it out.")
    catalog = load_catalog()
    other_python = parse_python_version(python_version)
    host = adapt_machine(options.select_machine(python, gpu, os, env, report), other_python, bool(report))
    in_image = form == "dockerfile"
    machine = in_a_container(host, backend) if in_image else host
    is_this_machine = report is None and not host.described and machine.system.os == host.system.os
    wanted = Options(
        backend=backend,
        requirements=tuple(files or ()),
        extras=tuple(extra or ()),
        groups=tuple(group or ()),
        offline=offline,
        mirrors=tuple(mirror or ()),
    )

    with Terminal(repeats=False).showing() as terminal:
        jobs = plan_export(machine, packages or [], wanted, is_this_machine, terminal.reporter, catalog)
        for finding in blocking_findings(jobs):
            output.print_stderr(views.finding(finding, brief=True))
        choosers = [
            StackChooser(job, is_this_machine, allow_resets, terminal.note, catalog, in_image) for job in jobs
        ]
        consent = ConsentByFlags(allow_community_wheels=allow_community_wheels)
        stacks = choose_stacks(
            choosers, ask_indexes=form != "env", reporter=terminal.reporter, consent=consent
        )
    for stack in stacks:
        output.print_stderr(f"{stack.name}. {stack.provenance}", "green" if stack.origin == "proven" else "")
    exported = _render(form, stacks, jobs[0], shell, with_gpudoctor)
    _deliver(form, exported, stacks, destination)


def _render(
    form: str, stacks: list["Stack"], job: "Job", shell: Shell | None, with_gpudoctor: bool
) -> "ExportedFile":
    from gpudoctor.export import formats

    if form == "requirements":
        return formats.as_requirements(stacks)
    if form == "pyproject":
        return formats.as_pyproject(stacks, job.machine.system)
    if form == "dockerfile":
        return formats.as_dockerfile(stacks, job, with_gpudoctor, load_catalog())
    return formats.as_shell_statements(stacks, shell or _likely_shell(job.machine))


def _likely_shell(machine: Machine) -> Shell:
    """Return the shell that runs this, unless the export is for a system of another kind."""
    is_for_windows = machine.system.os == "windows"
    if is_for_windows == (sys.platform == "win32"):
        return current_shell()
    return "powershell" if is_for_windows else "bash"


def _deliver(form: str, exported: "ExportedFile", stacks: list["Stack"], destination: Path | None) -> None:
    """Print the warnings, and put the text into its file, the JSON or standard output."""
    from gpudoctor.export import formats
    from gpudoctor.export.stack import variables_to_set, variables_to_unset

    for warning in exported.warnings:
        output.print_stderr(warning, "yellow")
    if destination:
        output.print_stderr(f"Wrote {formats.save(exported.text, destination)}.")
    result = {
        "format": form,
        "text": exported.text,
        "stacks": list(map(_as_json, stacks)),
        "env": variables_to_set(stacks),
        "unset": variables_to_unset(stacks),
    }
    if output.emit(result | exported.details) or destination:
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        # TOML is UTF-8 whatever Windows' code page, and Git Bash takes a carriage return for a command.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="\n")
    output.verbatim(exported.text)


def _as_json(stack: "Stack") -> dict[str, Any]:
    return {
        "framework": stack.framework,
        "name": stack.name,
        "backend": stack.backend,
        "origin": stack.origin,
        "resolved": stack.resolved,
        "python": stack.python,
        "index_url": stack.vendor,
        "requirements": [package.requirement for package in stack.packages],
        "application": stack.application,
    }

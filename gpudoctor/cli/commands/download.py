"""`gpudoctor download`."""

import os.path
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpudoctor.cli import application_options, export_options, options, output, views
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import Question
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Options
from gpudoctor.model.versions import series
from gpudoctor.text import format_size

if TYPE_CHECKING:
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.export.download import Downloader
    from gpudoctor.install.job import Job

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder to fill. It is made if need be.")]
WithSource = Annotated[
    bool,
    typer.Option("--allow-compile", help="Take an add-on's source if it has no wheel, to compile it there."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before downloading.")]


def download(
    folder: Folder,
    packages: export_options.Packages = None,
    files: application_options.Files = None,
    extra: application_options.Extras = None,
    group: application_options.Groups = None,
    python: options.Python = None,
    python_version: export_options.PythonVersion = None,
    backend: export_options.OnlyBackend = None,
    allow_resets: export_options.AllowResets = False,
    allow_compile: WithSource = False,
    allow_community_wheels: options.AllowCommunityWheels = False,
    yes: Yes = False,
    dry_run: options.DryRun = False,
    find_links: options.FindLinks = None,
    mirror: options.Mirrors = None,
    gpu: options.Gpus = None,
    os: options.System = None,
    env: options.Variables = None,
    report: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Fill a folder with every build that an offline machine may need, fallbacks included.

    There, `gpudoctor install --offline --find-links DIR` tries them in turn. Run this again to resume it.
    """
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.export.download import Downloader
    from gpudoctor.export.machine import adapt_machine, blocking_findings, parse_python_version, plan_export
    from gpudoctor.install.downgrades import confirm_downgrades
    from gpudoctor.resolve.addons import ConsentByFlags
    from gpudoctor.resolve.cross_platform import empty_environments

    catalog = load_catalog()
    directory = _parse_directory(folder)
    other_python = parse_python_version(python_version)
    machine = adapt_machine(options.select_machine(python, gpu, os, env, report), other_python, bool(report))
    is_this_machine = report is None and not machine.described
    _show_machine(machine, python_is_assumed=machine.described and not (python or python_version))
    wanted = Options(
        backend=backend,
        requirements=tuple(files or ()),
        extras=tuple(extra or ()),
        groups=tuple(group or ()),
        allow_compile=allow_compile,
        allow_community_wheels=allow_community_wheels,
        find_links=tuple(find_links or ()),
        mirrors=tuple(mirror or ()),
    )
    terminal = Terminal(yes, repeats=False)
    with terminal.showing():
        jobs = plan_export(
            machine, packages or [], wanted, is_this_machine, terminal.reporter, catalog, from_scratch=True
        )
        if not dry_run:
            confirm_downgrades(jobs[-1].request, terminal.reporter)
    for finding in blocking_findings(jobs):
        output.print_stderr(views.finding(finding, brief=True))

    consent = ConsentByFlags(allow_compile, allow_community_wheels)
    targets = empty_environments(machine, is_this_machine, jobs[0].settings, terminal.note, catalog, consent)
    with terminal.showing(), targets as environments:
        downloader = Downloader(environments, terminal.reporter, catalog)
        version = series(machine.python.version)
        result: dict[str, Any] = {"folder": str(directory), "python": version, "builds": downloader.builds}
        try:
            _find(downloader, jobs, allow_resets)
            result["bytes"] = downloader.total_bytes()
            if not dry_run:
                _fill(downloader, directory, terminal, result)
        except GpuDoctorError as error:
            output.emit(result | {"error": output.error_as_json(error)})
            raise
    if output.emit(result):
        return
    if dry_run:
        output.print_stdout(f"{format_size(result['bytes'])} would be put into {directory}.")
        return
    arguments = [
        *_install_arguments(packages, jobs, wanted, allow_resets),
        "--offline",
        "--find-links",
        folder,
    ]
    _show_result(downloader.builds, folder, _quote_for(machine.system.os, arguments), version)


def _parse_directory(folder: str) -> Path:
    from gpudoctor.cli.commands.completion import package_names

    directory = Path(os.path.abspath(os.path.expanduser(folder)))
    if not folder.strip() or (os.path.lexists(directory) and not os.path.isdir(directory)):
        raise UsageError(f"{folder!r} is not a folder.", "Name one that exists, or a new one.")
    if not directory.exists() and re.split("[=<>~]", folder)[0] in package_names(load_catalog()):
        raise UsageError(
            f"The folder comes first, and {folder} is a package.",
            f"Try `gpudoctor download wheels {shlex.quote(folder)}`, or write ./{folder} for a folder of that name.",
        )
    return directory


def _show_machine(machine: Machine, python_is_assumed: bool) -> None:
    from gpudoctor.diagnose.summary import summarise

    rows = [row for row in summarise(machine, load_catalog()) if row[0] in ("GPU", "System")]
    version = series(machine.python.version)
    if python_is_assumed:
        version += " (--python-version names another)"
    output.print_stderr(views.labelled([*rows, ("Python", version)]))


def _find(downloader: "Downloader", jobs: list["Job"], allow_resets: bool) -> None:
    for job in jobs:
        downloader.find(job, allow_resets)
    output.print_stderr(views.labelled(map(_row, downloader.builds)))
    for job in jobs:
        downloader.require_usable_build(job)


def _row(build: dict[str, Any]) -> tuple[str, str]:
    if build["problem"]:
        return "missing", f"{build['name']}: {build['problem']}"
    return "found", f"{build['name']}: {len(build['files'])} files, {format_size(build['bytes'])}"


def _fill(downloader: "Downloader", directory: Path, terminal: "Terminal", result: dict[str, Any]) -> None:
    """Ask, download, and add to the command's JSON `result` how that went."""
    question = Question("install", f"Put {format_size(result['bytes'])} into {directory}?")
    if output.at_terminal() and not terminal.confirm(question):
        raise GpuDoctorError("Cancelled. Nothing was downloaded.")
    result["fetched_bytes"] = downloader.fill(directory)
    result["complete"] = all(build["ready"] for build in downloader.builds)
    if downloader.failed:
        raise GpuDoctorError(
            f"{' and '.join(downloader.failed)} could not be downloaded.",
            "Run this again; it continues where it stopped.",
        )


def _install_arguments(
    packages: list[str] | None, jobs: list["Job"], wanted: Options, allow_resets: bool
) -> list[str]:
    """Return the arguments with which `gpudoctor install` asks for what was downloaded."""
    arguments = list(packages or ())
    if not (packages or wanted.requirements):
        for job in jobs:
            arguments += [job.request.framework, *job.request.front_ends]
    for file in wanted.requirements:
        arguments += ["-r", str(file)]
    for name in wanted.extras:
        arguments += ["--extra", name]
    for name in wanted.groups:
        arguments += ["--group", name]
    if wanted.backend:
        arguments += ["--backend", wanted.backend]
    if allow_resets:
        arguments.append("--allow-resets")
    if wanted.allow_compile:
        arguments.append("--allow-compile")
    return arguments


def _quote_for(system: str, arguments: list[str]) -> str:
    """Join arguments for a system's shell. Double quotes are the only ones that cmd and PowerShell both know."""
    if system != "windows":
        return shlex.join(arguments)
    quoted = []
    for argument in arguments:
        is_plain = re.fullmatch(r"[\w.:/\\+-]+", argument)
        quoted.append(argument if is_plain else f'"{argument}"')
    return " ".join(quoted)


def _show_result(builds: list[dict[str, Any]], folder: str, arguments: str, python: str) -> None:
    ready = [build["name"] for build in builds if build["ready"]]
    missing = [build["name"] for build in builds if not build["ready"]]
    output.print_stdout(f"{folder} holds {'; '.join(ready)}.", "bold green")
    if missing:
        output.print_stdout(f"It lacks {'; '.join(missing)}, for the reasons above.", "bold yellow")
    output.print_stdout(f"On the offline machine, with Python {python}:")
    output.verbatim(f"  gpudoctor install {arguments}\n")

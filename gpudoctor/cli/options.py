"""The options that several commands share, and the machine that they point at."""

import sys
from typing import Annotated

import msgspec
import typer

from gpudoctor.cli import output
from gpudoctor.cli.examining import examine as examine
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Backend, Machine, Os
from gpudoctor.model.machine import Python as PythonRecord
from gpudoctor.probes import python as python_probe
from gpudoctor.probes import system
from gpudoctor.probes.runner import ProbeError

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for other programs.")]
Yes = Annotated[
    bool,
    typer.Option("--yes", "-y", help="Answer yes to ordinary questions. It never accepts a CPU-only build."),
]
Python = Annotated[
    str | None,
    typer.Option(
        "--python",
        metavar="PATH",
        help="An interpreter, an environment, or a version such as 3.12. Default: the active one, else ./.venv.",
    ),
]
SystemPython = Annotated[
    bool,
    typer.Option("--system", help="Change the Python that `python` runs, as in a notebook or a container."),
]
Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="TEXT", help="Describe another machine's GPU: a name, PCI ID or architecture."
    ),
]
System = Annotated[Os | None, typer.Option("--os", help="Describe another machine's system.")]
Variables = Annotated[
    list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="Suppose that a variable is set.")
]
From = Annotated[
    str | None,
    typer.Option("--from", metavar="REPORT", help="Use the machine in a report; - reads standard input."),
]
Timeout = Annotated[
    float,
    typer.Option("--timeout", metavar="SECONDS", min=0.1, help="Stop a test that is silent for this long."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]
OnlyBackend = Annotated[Backend | None, typer.Option("--backend", help="Try only this way of using the GPU.")]
Retry = Annotated[
    bool,
    typer.Option("--retry", help="Prove the installed build again, and retry those that crashed or hung."),
]
AllowResets = Annotated[
    bool, typer.Option("--allow-resets", help="Also try builds that are known to reset the GPU.")
]
AllowCompile = Annotated[
    bool, typer.Option("--allow-compile", help="Compile an add-on, such as flash-attn, if it has no wheel.")
]
AllowCommunityWheels = Annotated[
    bool, typer.Option("--allow-community-wheels", help="Accept an add-on's wheel from a community member.")
]
NoVerify = Annotated[bool, typer.Option("--no-verify", help="Do not test it on the GPU.")]
Offline = Annotated[bool, typer.Option("--offline", help="Do not use the network.")]
FindLinks = Annotated[
    list[str] | None,
    typer.Option("--find-links", metavar="DIR", help="Also take packages from this directory."),
]
Mirrors = Annotated[
    list[str] | None,
    typer.Option(
        "--mirror", metavar="FROM=TO", help="Download from a mirror: in URLs, replace FROM with TO."
    ),
]


def select_machine(
    python: str | None,
    gpus: list[str] | None,
    os: Os | None,
    assignments: list[str] | None,
    report: str | None,
    allow_unknown_gpus: bool = False,
) -> Machine:
    """Return the machine that a command is about: this one, a described one, or one from a report."""
    variables = system.relevant(dict(map(_parse_assignment, assignments or ())))
    if report is not None:
        if python or gpus or os:
            raise UsageError(
                "--from already describes the whole machine.", "Leave out --python, --gpu and --os."
            )
        machine = _machine_from_report(report)
    elif gpus or os:
        machine = _described_machine(python, gpus or [], os, allow_unknown_gpus)
    else:
        machine = examine(python)
    return msgspec.structs.replace(machine, variables=machine.variables | variables)


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UsageError(
            f"--env takes NAME=VALUE, not {text!r}.", "For example: --env HSA_OVERRIDE_GFX_VERSION=10.3.0"
        )
    return name, value


def _described_machine(
    python: str | None, gpus: list[str], os: Os | None, allow_unknown_gpus: bool
) -> Machine:
    from gpudoctor.catalog.describe import describe

    catalog = load_catalog()
    try:
        interpreter = None
        if python is not None:
            interpreter = python_probe.locate(python)
        target = python_probe.probe(interpreter, catalog)
    except python_probe.MissingPythonError as missing:  # the other machine may have it
        target = PythonRecord(missing.version)
    except (ProbeError, OSError) as error:
        raise UsageError(
            f"{python} does not start as a Python: {error}", "Name another with --python."
        ) from None
    return describe(gpus, os, target, catalog, allow_unknown_gpus)


def _machine_from_report(path: str) -> Machine:
    from gpudoctor.report import LARGEST_BYTES, machine_from

    if path == "-":
        return machine_from(_read_pasted_report(LARGEST_BYTES + 1), "standard input")
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.", "--from takes a saved `gpudoctor report`."
        ) from None
    return machine_from(content, path)


def _read_pasted_report(max_bytes: int) -> bytes:
    if sys.stdin is None:
        raise UsageError("--from - reads standard input, which is closed.", "Name the report's file.")
    output.ask_for_paste("report")
    return sys.stdin.buffer.read(max_bytes)

"""`gpudoctor check`."""

from typing import Annotated

import typer
from msgspec.structs import replace

from gpudoctor.catalog.describe import unknown_names
from gpudoctor.catalog.names import unknown_gpu
from gpudoctor.check.next_step import Invocation
from gpudoctor.check.result import check_machine
from gpudoctor.cli import checking, options, output, views
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.text import hide_secrets


def check(
    python: options.Python = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also train a small model with each installed framework.")
    ] = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    show_all: Annotated[
        bool, typer.Option("--all", help="Show every detail, even if it takes more than one screen.")
    ] = False,
    gpu: options.Gpus = None,
    os: options.System = None,
    env: options.Variables = None,
    report: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Find out whether your GPU is ready for training, and what to do next.

    It looks at the card, the driver, your access to it, Python and the installed frameworks, and changes
    nothing. The marks are [ok] works, [!] warning, [X] error, and [-] not there or not checked.
    """
    if deep and (gpu or os or env or report is not None):
        raise UsageError(
            "--deep works only on this machine, because it trains a real model.",
            "Leave out --gpu, --os, --env and --from.",
        )
    machine = options.select_machine(python, gpu, os, env, report, allow_unknown_gpus=True)
    catalog = load_catalog()
    unknown = unknown_names(gpu or (), catalog)
    result = replace(check_machine(machine, catalog), unknown_gpus=tuple(unknown))
    if deep:
        from gpudoctor.check.deep import prove_installed
        from gpudoctor.cli.views.progress import Terminal

        with Terminal().showing() as terminal:
            result = prove_installed(result, catalog, timeout, terminal.working)
    invocation = _invocation(python, gpu, os, env, report)
    refusal = _note_unknown_names(unknown)
    if refusal is None:
        raise typer.Exit(checking.print_result(result, invocation, as_json, show_all))
    if as_json:
        output.emit({"error": {**output.error_as_json(refusal), "diagnosis": result.as_json(catalog)}})
    else:
        checking.print_result(result, invocation, as_json, show_all)
    raise refusal


def _invocation(
    python: str | None, gpus: list[str] | None, os: str | None, env: list[str] | None, report: str | None
) -> Invocation:
    machine = ""
    for gpu in gpus or ():
        machine += views.option("--gpu", gpu)
    machine += views.option("--os", os)
    for assignment in env or ():
        machine += views.option("--env", hide_secrets(assignment))
    machine += views.option("--from", report)
    return Invocation(views.option("--python", python), machine)


def _note_unknown_names(unknown: dict[str, UsageError]) -> UsageError | None:
    """Say which names are unknown, except for the first that tells no vendor either, whose error is returned.

    Such a name is wrong usage, and scripts may rely on that status, so it ends the command after the diagnosis.
    """
    refusal = None
    for name, error in unknown.items():
        if refusal is None and unknown_gpu(name) is None:
            refusal = error
        else:
            output.print_stderr(f"{error.message} {error.hint}")
    return refusal

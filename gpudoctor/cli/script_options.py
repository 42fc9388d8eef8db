"""What the commands that measure the user's own script share: its arguments, and the consent to run it."""

from typing import Annotated

import typer

from gpudoctor.cli import output
from gpudoctor.model.errors import GpuDoctorError

Script = Annotated[
    str | None,
    typer.Argument(metavar="[SCRIPT]", help="Your training script. Default: gpudoctor's own models."),
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ARGUMENT]...", help="Everything after the script is the script's."),
]
Steps = Annotated[
    int | None,
    typer.Option("--steps", metavar="N", min=1, max=10_000, help="The script's steps to time. Default: 20."),
]


def announce_runs(script: str, how_often: str) -> None:
    """Say that a script will really run."""
    output.print_stderr(
        f"{script} will really run, {how_often}, and is stopped after a few training steps each time. "
        "Until then it downloads, logs and saves files as usual.",
        "yellow",
    )


def require_consent(yes: bool) -> None:
    """Ask whether to go on, unless --yes was given. Raises GpuDoctorError without consent."""
    if yes:
        return
    if not output.at_terminal():
        raise GpuDoctorError(
            "There is no terminal to ask whether to go on. Nothing was run.",
            "Add --yes, before the name of any script.",
        )
    if not output.ask("Go on?", default=True):
        raise GpuDoctorError("Nothing was run.")

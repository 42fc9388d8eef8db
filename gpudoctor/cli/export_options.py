"""The options that `export` and `download` share: both make a stack ready to be installed elsewhere."""

from typing import Annotated

import typer

from gpudoctor.model.machine import Backend

Packages = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PACKAGE]...", help="As for `install`. Default: what gpudoctor has installed, else torch."
    ),
]
PythonVersion = Annotated[
    str | None,
    typer.Option(
        "--python-version", metavar="X.Y", help="For this version of Python, which need not be here."
    ),
]
OnlyBackend = Annotated[Backend | None, typer.Option("--backend", help="This backend only.")]
AllowResets = Annotated[bool, typer.Option("--allow-resets", help="Also take routes known to reset GPUs.")]

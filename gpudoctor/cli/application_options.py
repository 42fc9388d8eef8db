"""The options with which `install`, `export` and `download` name an application."""

from pathlib import Path
from typing import Annotated

import typer

from gpudoctor.model.errors import UsageError

Files = Annotated[
    list[str] | None,
    typer.Option(
        "--requirement",
        "-r",
        metavar="FILE",
        help="The packages in a requirements.txt, pyproject.toml, uv.lock, pylock.toml, environment.yml "
        "or pixi.toml.",
    ),
]
Editable = Annotated[
    list[str] | None,
    typer.Option("--editable", "-e", metavar="DIR", help="A project, linked so that your edits take effect."),
]
Extras = Annotated[
    list[str] | None,
    typer.Option("--extra", metavar="NAME", help="Also these optional dependencies of the project."),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="NAME", help="Also this dependency group of the project."),
]


def require_files(names: list[str]) -> None:
    """Raise an error for a file that is missing, before the machine is examined."""
    missing = [name for name in names if not Path(name).exists()]
    if missing:
        raise UsageError(
            f"The requirements file {missing[0]} does not exist.",
            f"Check its name. A relative path starts from {Path.cwd()}.",
        )

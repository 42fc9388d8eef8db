"""The table of commands, and the Typer application that is built from it."""

import importlib
from collections.abc import Iterable

import typer
from typer.core import TyperGroup

from gpudoctor.cli.global_options import add_global_options

COMMANDS = (
    "check",
    "explain",
    "fix",
    "install",
    "run",
    "bench",
    "tune",
    "fit",
    "report",
    "compare",
    "export",
    "download",
    "db",
    "undo",
    "detach",
    "clean",
    "completion",
)
"""Each command has a module and a function of its name in `commands/`."""

_TAKE_A_SCRIPT = ("run", "bench", "tune")
"""The options after these commands' script are the script's."""


def application(commands: Iterable[str] = COMMANDS) -> TyperGroup:
    """Build the application with these commands, importing only their modules."""
    app = typer.Typer(
        help="Find the machine learning build that works on your GPU, prove it, and install it.",
        callback=lambda: None,  # or typer would take a lone command for the whole program
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": []},
    )
    for name in commands:
        module = importlib.import_module(f"gpudoctor.cli.commands.{name}")
        command = getattr(module, name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(context_settings={"allow_interspersed_args": name not in _TAKE_A_SCRIPT})(command)
    root = typer.main.get_group(app)
    add_global_options(root)
    return root


def application_for(first_argument: str) -> TyperGroup:
    """Build the smallest application that can handle a command line which starts with this argument."""
    if first_argument in COMMANDS:
        return application([first_argument])
    if first_argument == "--version":
        return application([])
    return application()

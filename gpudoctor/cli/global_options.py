"""The options that no command declares: --help and --verbose on every command, and --version on the root."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup

from gpudoctor import __version__
from gpudoctor.cli import output


def add_global_options(root: TyperGroup) -> None:
    """Add --version to the root, and --verbose and --help to it and to every command below it."""
    root.params.append(_flag(["--version"], "Show the version.", _show_version))
    root.params.append(_flag(["--json"], "", lambda _: None))  # for --version
    verbose = _flag(["--verbose", "-v"], "Show more detail, and every command that is run.", _enable_verbose)
    help_flag = _flag(["--help", "-h"], "Show this message.", _show_help)
    _add_to_every_command(root, [verbose, help_flag])


def _add_to_every_command(command: Any, flags: list[Any]) -> None:
    command.params += flags
    for subcommand in getattr(command, "commands", {}).values():
        _add_to_every_command(subcommand, flags)


def _flag(names: list[str], description: str, action: Callable[[typer.Context], None]) -> Any:
    """Return a flag that runs `action` as soon as it is parsed. Without a description it is hidden.

    It is taken from a command that declares it, because the constructor of typer's options changes.
    """

    def callback(context: typer.Context, given: bool) -> None:
        if given:
            action(context)

    option = typer.Option(
        False,
        *names,
        help=description,
        hidden=not description,
        is_eager=True,
        expose_value=False,
        callback=callback,
    )

    def command(flag: bool = option) -> None:
        """Declare the flag."""

    application = typer.Typer(add_completion=False)
    application.command()(command)
    (flag,) = typer.main.get_command(application).params
    flag.name = names[0].removeprefix("--")
    return flag


def _show_version(context: typer.Context) -> None:
    if not output.emit({"version": __version__}):
        output.print_stdout(f"gpudoctor {__version__}")
    raise typer.Exit


def _enable_verbose(context: typer.Context) -> None:
    from gpudoctor.cli import verbose

    verbose.show_commands()


def _show_help(context: typer.Context) -> None:
    from gpudoctor.cli.help import show_help

    show_help(context)
    raise typer.Exit

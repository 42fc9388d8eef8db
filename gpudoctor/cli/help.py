"""What --help shows, fitted to the terminal, and the error for wrong usage."""

import inspect
import re
from typing import Any

import typer

from gpudoctor.cli import output
from gpudoctor.cli.examples import EXAMPLES
from gpudoctor.cli.help_groups import COMMAND_GROUPS, OPTION_GROUPS
from gpudoctor.cli.output import Row, Rows
from gpudoctor.model.errors import UsageError

_MAX_WIDTH = 100
_MAX_NAME_WIDTH = 22
"""A longer name gets a line of its own, above its description."""
_DOUBLED_BRACKETS = re.compile(r"\[\[(\S+?)\](\.\.\.)?\](\.\.\.)?")
"""typer marks an argument as optional or repeated even if its name says so already."""
_TYPE_NAME = re.compile(r" <[^|]*>$")
_REMARKS = re.compile(r"\s+\[((?:default: |required|[\d.]*[<>=]*x[<>=])[^\]]*)\]$")
"""What typer adds to a description: `[default: 300.0; x>=0.1]`."""
_REMOVAL_COMMAND = re.compile(r"No such command '(uninstall|remove|rm|delete|purge|revert|rollback)'")
_REMOVAL_HINT = (
    "`gpudoctor undo` reverses the last install. `gpudoctor detach` removes gpudoctor's own files from an "
    "environment and leaves the packages. `pip uninstall NAME` removes one package."
)


def summary(command: Any) -> str:
    """Return the first sentence of a command's or an option's description."""
    description = _single_line(command.help or "")
    return re.split(r"(?<=\.)\s", description)[0]


def show_help(context: typer.Context) -> None:
    """Print a command's usage, description, subcommands, parameters and examples."""
    command = context.command
    columns = min(output.columns(), _MAX_WIDTH)

    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    usage = _DOUBLED_BRACKETS.sub(lambda match: f"[{match[1]}]{match[2] or match[3] or ''}", usage)
    output.print_stdout(Rows((Row("Usage:", usage, "bold", len("Usage: ")),)), width=columns)
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        output.print_stdout()
        output.print_stdout(_single_line(paragraph), width=columns)

    if context.parent is None:
        _print_main_help(context, columns)
        return
    subcommands = getattr(command, "commands", {})
    summaries = {name: summary(subcommand) for name, subcommand in subcommands.items()}
    _print_section("Commands", {"": summaries}, columns)
    _print_section("Arguments", {"": dict(_help_records(context, "argument").values())}, columns)
    _print_section("Options", _grouped_options(context), columns)
    _print_examples(context.command_path, columns)


def _print_main_help(context: typer.Context, columns: int) -> None:
    """Print the commands last, so that all of them are still on a screen of 24 lines."""
    _print_section("Options", _grouped_options(context), columns)
    _print_section("Commands", COMMAND_GROUPS, columns)
    output.print_stdout()
    output.print_stdout(
        "`gpudoctor` alone runs `check`. `gpudoctor COMMAND --help` shows examples.", width=columns
    )


def usage_error(error: typer.TyperException) -> UsageError:
    """Convert a parsing error into one that points to the right --help."""
    message = error.format_message().replace("Value error, ", "")  # pydantic's words, from typer 0.29 on
    removal = _REMOVAL_COMMAND.match(message)
    if removal:
        return UsageError(f"There is no `{removal[1]}` command.", _REMOVAL_HINT)
    path = "gpudoctor"
    context = getattr(error, "ctx", None)
    if context:
        path = context.command_path
        lacks_subcommand = message.startswith(("Usage:", "Missing command"))
        if lacks_subcommand:
            message = f"`{path}` needs one of: {', '.join(context.command.commands)}."
    return UsageError(_single_line(message), f"`{path} --help` lists the options, with examples.")


def _single_line(text: str) -> str:
    return " ".join(text.split())


def _help_records(context: typer.Context, kind: str) -> dict[str, tuple[str, str]]:
    """Return the label and description of each visible parameter of one kind, by its longest name."""
    records = {}
    for parameter in context.command.params:
        record = parameter.get_help_record(context)
        if record and parameter.param_type_name == kind:
            label, description = record
            name = max(parameter.opts, key=len)
            records[name] = (_TYPE_NAME.sub("", label), _REMARKS.sub(_default_in_words, description))
    return records


def _default_in_words(remarks: re.Match[str]) -> str:
    """Return the default as a sentence. A value out of range gets an error that names the range."""
    for remark in remarks[1].split("; "):
        if remark.startswith("default: "):
            return f" Default: {remark.removeprefix('default: ').removesuffix('.0')}."
    return ""


def _grouped_options(context: typer.Context) -> dict[str, dict[str, str]]:
    """Return the options' descriptions by heading and label. Without groups, the one heading is empty."""
    records = _help_records(context, "option")
    groups = {}
    for heading, names in OPTION_GROUPS.get(context.command_path, {}).items():
        groups[heading] = dict(records.pop(name) for name in names)
    last_heading = "Other" if groups else ""
    groups[last_heading] = dict(records.values())
    return groups


def _print_section(title: str, groups: dict[str, dict[str, str]], columns: int) -> None:
    names = [name for entries in groups.values() for name in entries]
    if not names:
        return
    name_width = max((len(name) for name in names if len(name) <= _MAX_NAME_WIDTH), default=0)
    output.print_stdout(f"\n{title}:", "bold")
    for heading, entries in groups.items():
        if heading:
            output.print_stdout(f" {heading}", "bold cyan", width=columns)
        rows = tuple(Row(f"  {name}", text, "", name_width + 4) for name, text in entries.items())
        output.print_stdout(Rows(rows), width=columns)


def _print_examples(command_path: str, columns: int) -> None:
    examples = _examples(command_path)
    if examples:
        output.print_stdout("\nExamples:", "bold")
    for line, purpose in examples:
        output.print_stdout(Rows((Row("  #", purpose, "dim", 4),)), width=columns)
        output.verbatim(f"  {line}\n")  # not wrapped, so that it can be copied


def _examples(command_path: str) -> list[tuple[str, str]]:
    """Return a command's examples. A subcommand gets those of its group that use it."""
    _, *names = command_path.split()
    examples = EXAMPLES.get(names[0], ())
    if len(names) == 1:
        return list(examples)
    return [(line, purpose) for line, purpose in examples if command_path in line]

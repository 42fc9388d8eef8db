"""`gpudoctor compare`."""

from typing import Annotated

import msgspec
import typer

from gpudoctor.cli import options, output
from gpudoctor.db.load import load_catalog


def compare(
    reports: Annotated[
        list[str],
        typer.Argument(
            metavar="REPORT...",
            help="Reports, folders of them, or output collected by srun or Ansible; - reads standard input.",
        ),
    ],
    show_all: Annotated[bool, typer.Option("--all", help="Show every difference, however many.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what differs between two reports, or find the odd nodes among many."""
    from gpudoctor.cli.views.compare import print_comparison
    from gpudoctor.report.compare import compare_files

    result = compare_files(reports, load_catalog())
    if as_json:
        output.emit({"same": not result.differences, **msgspec.structs.asdict(result)})
    else:
        print_comparison(result, show_all)
    if result.damaged:
        raise typer.Exit(1)

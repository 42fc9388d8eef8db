"""How the results of `tune` look in a terminal."""

from collections.abc import Sequence

from gpudoctor.bench.tune.core import SettingResult
from gpudoctor.cli import output
from gpudoctor.cli.output import Row, Rows


def show(settings: Sequence[SettingResult], summary: str, advice: Sequence[str]) -> None:
    """Print each setting with what became of it, then the summary and the advice."""
    for setting in settings:
        label = "kept" if setting.kept else "-"
        style = "bold green" if setting.kept else "dim"
        heading = Row(label, f"{setting.name}={setting.value}", style, 8)
        output.print_stdout(Rows((heading, Row("", setting.detail, "", 8))))
    if settings:
        output.print_stdout()
    output.print_stdout(summary, "bold")
    for text in advice:
        output.print_stdout()
        output.print_stdout(Rows((Row("advice", text, "bold yellow", 8),)))

"""How machines, findings and plans look in a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gpudoctor.cli import output
from gpudoctor.cli.output import Row, Rows, text
from gpudoctor.diagnose import shell
from gpudoctor.model.finding import Finding
from gpudoctor.text import strip_escapes

if TYPE_CHECKING:
    from rich.console import RenderableType

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}

BACKEND_TITLES = {
    "cuda": "CUDA",
    "rocm": "ROCm",
    "xpu": "XPU",
    "mps": "Metal",
    "directml": "DirectML",
    "vulkan": "Vulkan",
    "cpu": "CPU",
}


def labelled(rows: Iterable[tuple[str, str]], label_style: str = "dim", width: int = 10) -> Rows:
    """Lay out pairs of a label and a text, with each text wrapping under itself."""
    return Rows(tuple(Row(label, content, label_style, width) for label, content in rows))


def finding(found: Finding, brief: bool = False) -> Rows:
    """Lay out a finding. Its code, which `gpudoctor explain` takes, follows the title."""
    rows = [Row(found.severity, f"{found.title} [{found.code}]", _SEVERITY_STYLES[found.severity])]
    if brief:
        return Rows(tuple(rows))
    for fact in found.evidence:
        rows.append(Row("", fact))
    for title in found.consequences:
        rows.append(Row("  also", title))
    if found.fix:
        rows.append(Row("  fix", found.fix))
    return Rows(tuple(rows))


def show_command(purpose: str, command: str) -> None:
    """Print a sentence, and under it a command that is never wrapped, so that it can be copied."""
    output.print_stdout(purpose)
    output.verbatim(f"  {strip_escapes(command)}\n")


def option(name: str, value: str | None) -> str:
    """Return a space and an option with its value quoted for this computer's shell, or nothing without a value."""
    if value is None:
        return ""
    return f" {name} {shell.quote_for(value, windows=sys.platform == 'win32')}"


def height(rows: Rows, columns: int) -> int:
    """Return how many lines the rows take on a screen."""
    return len(list(rows.lines(columns)))


def findings_height(findings: Sequence[Finding], in_full: int, columns: int) -> int:
    """Return how many lines the findings take if the first `in_full` are complete and the rest are titles."""
    lines = 0
    for found in findings[:in_full]:
        lines += 1 + height(finding(found), columns)  # a blank line comes before each
    for found in findings[in_full:]:
        lines += height(finding(found, brief=True), columns)
    if in_full < len(findings):
        lines += 2  # the titles share one blank line, and have a hint after them
    return lines


def fitted(findings: Sequence[Finding], lines: int, columns: int) -> int:
    """Return how many findings fit in full if the rest get only their titles. The first always does."""
    for count in range(len(findings), 1, -1):
        if findings_height(findings, count, columns) <= lines:
            return count
    return 1


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> "RenderableType":
    """Lay out a table whose first and last columns are text, with numbers aligned right between them."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        if position in (0, len(header) - 1):
            grid.add_column(title, justify="left")
        else:
            grid.add_column(title, justify="right")
    for row in rows:
        grid.add_row(*map(text, row))
    return grid

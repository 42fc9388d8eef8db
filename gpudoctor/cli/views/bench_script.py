"""How the bench of a script looks in a terminal."""

from gpudoctor.bench.formatting import format_number, format_speedup
from gpudoctor.bench.script.core import ScriptResult
from gpudoctor.cli import output, views
from gpudoctor.text import format_size

_STYLES = {True: "bold green", False: "bold red", None: ""}


def show(result: ScriptResult) -> None:
    """Print the times, whether the losses agree, and the reasons for the script's speed."""
    output.print_stdout(f"{result.path} on {result.device}, {result.steps} steps timed", "bold")
    for note in result.notes:
        output.print_stdout(note, "yellow")
    output.print_stdout()
    output.print_stdout(views.labelled(_rows(result), width=8))

    output.print_stdout()
    output.print_stdout(result.detail, _STYLES[result.correct])
    if result.correct is False:
        output.print_stdout(
            "Do not trust this run. `gpudoctor bench` without a script checks the card itself."
        )
    for hint in result.hints:
        output.print_stdout()
        output.print_stdout(views.labelled([("hint", hint.text)], "bold yellow", width=6))
    if result.device_ms and not result.hints:
        output.print_stdout("Nothing was found that holds the GPU back.")


def _rows(result: ScriptResult) -> list[tuple[str, str]]:
    rows = []
    if result.device_ms:
        text = f"{format_number(result.device_ms)} ms a step"
        if result.cpu_ms:
            text += f" (against the CPU: {format_speedup(result.cpu_ms / result.device_ms)})"
        rows.append(("GPU", text))
    if result.cpu_ms:
        rows.append(("CPU", f"{format_number(result.cpu_ms)} ms a step"))
    if result.peak_bytes:
        rows.append(("memory", f"{format_size(result.peak_bytes)} of tensors at the peak"))
    return rows

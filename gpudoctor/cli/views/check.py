"""The screen of `gpudoctor check`: a mark for each layer, the findings, and the next command."""

import os
import shutil
import sys

from gpudoctor.catalog import Catalog
from gpudoctor.check.next_step import Conclusion
from gpudoctor.check.result import CheckResult, Proof
from gpudoctor.cli import output, views
from gpudoctor.cli.output import Row, Rows
from gpudoctor.diagnose.layers import Layer, Mark, features_layer, machine_layers
from gpudoctor.model.addon import describe_packages
from gpudoctor.model.finding import Finding

_MARKS = {
    "ok": ("[ok]", "green"),
    "warning": ("[!]", "bold yellow"),
    "error": ("[X]", "bold red"),
    "unknown": ("[-]", "dim"),
    "none": ("", "dim"),
}
"""Plain ASCII, so that every terminal shows them and they survive being pasted."""
_LABEL_WIDTH = len("[ok] Framework  ")
_VERDICT_STYLES = {"ok": "bold green", "warning": "bold yellow", "error": "bold red"}
_CLOSING_LINES = 5
"""A blank line, the verdict, the next step, its command, and the shell's next prompt."""


def show_check(
    result: CheckResult, conclusion: Conclusion, catalog: Catalog, in_detail: bool, activation: str = ""
) -> None:
    """Print the layers, the findings and the conclusion, on one screen unless `in_detail`.

    `activation` is the command that activates the environment, if the user has yet to run it.
    """
    layers = _layers(result, catalog, in_detail)
    if activation:
        layers.append(Layer("Note", f"before you run `python`, activate the environment with `{activation}`"))
    findings = result.findings
    in_full = len(findings)
    if not in_detail:
        layers, in_full = _fit_to_screen(layers, findings)
    output.print_stdout(_lay_out(layers))
    for number, finding in enumerate(findings):
        if number <= in_full:
            output.print_stdout()
        output.print_stdout(views.finding(finding, brief=number >= in_full))
    if in_full < len(findings):
        output.print_stdout("`gpudoctor check --all` shows these in full.", "dim")

    output.print_stdout()
    output.print_stdout(conclusion.verdict, _VERDICT_STYLES[conclusion.level])
    views.show_command(conclusion.purpose, conclusion.command)


def _fit_to_screen(layers: list[Layer], findings: list[Finding]) -> tuple[list[Layer], int]:
    """Return the layers to show, and how many findings to show in full."""
    columns, lines = shutil.get_terminal_size()
    room = lines - views.height(_lay_out(layers), columns) - _CLOSING_LINES
    in_full = views.fitted(findings, room, columns)
    has_a_last_line = sys.stdout.isatty() or "LINES" in os.environ
    if has_a_last_line and findings and views.findings_height(findings, in_full, columns) > room:
        layers = _condensed(layers)
    return layers, in_full


def _condensed(layers: list[Layer]) -> list[Layer]:
    """Put the layers that work on one line, and leave out those that were not checked."""
    kept = []
    working = []
    for layer in layers:
        if layer.name in ("GPU", "Framework") or layer.mark not in ("ok", "unknown"):
            kept.append(layer)
        elif layer.mark == "ok":
            working.append(layer.name)
    if working:
        kept.append(Layer("Others", ", ".join(working), "ok"))
    return kept


def _layers(result: CheckResult, catalog: Catalog, in_detail: bool) -> list[Layer]:
    layers = machine_layers(result.machine, result.findings, catalog, in_detail)
    python = result.machine.python
    if python.torch or not python.installed:  # only torch's features are tested
        layers.append(features_layer(result.capabilities()))
    for proof in result.proofs:
        layers += _proof_layers(proof, name_framework=len(result.proofs) > 1)
    if result.recipe:
        layers.append(Layer("App", ", ".join(filter(None, (result.recipe.name, result.recipe.requirements)))))
        layers.append(Layer("Start", result.recipe.start))
    return layers


def _proof_layers(proof: Proof, name_framework: bool) -> list[Layer]:
    text = f"{proof.outcome}: {proof.detail}"
    if name_framework:
        text = f"{proof.framework} {text}"
    marks: dict[str, Mark] = {"passed": "ok", "skipped": "unknown"}
    layers = [Layer("Proof", text, marks.get(proof.outcome, "error"))]
    if proof.packages:
        has_faulty = any(verdict.is_faulty for verdict in proof.packages.values())
        layers.append(Layer("Packages", describe_packages(proof.packages), "error" if has_faulty else "ok"))
    return layers


def _lay_out(layers: list[Layer]) -> Rows:
    rows = []
    for layer in layers:
        mark, style = _MARKS[layer.mark]
        rows.append(Row(f"{mark:5}{layer.name}", layer.text, style, _LABEL_WIDTH))
    return Rows(tuple(rows))

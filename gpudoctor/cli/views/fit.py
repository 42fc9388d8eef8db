"""How the answer of `fit` looks in a terminal."""

from gpudoctor.bench.fit.core import FitResult
from gpudoctor.bench.formatting import format_count
from gpudoctor.cli import output, views
from gpudoctor.text import format_size

_METHOD_NAMES = {"full": "Full training", "lora": "LoRA", "qlora": "QLoRA", "inference": "Inference"}


def show(result: FitResult) -> None:
    """Print what was traced, where the memory goes, the answer, and what else would fit."""
    output.print_stdout(
        f"{result.model}: {result.architecture}, {format_count(result.parameters)} parameters", "bold"
    )
    output.print_stdout(_describe_plan(result))
    for note in result.notes:
        output.print_stdout(note, "yellow")
    output.print_stdout()
    output.print_stdout(views.labelled(_memory_rows(result), width=13))
    output.print_stdout()

    if result.available_bytes is None:
        output.print_stdout(f"It needs a card with {format_size(result.needed_bytes)} or more.", "bold")
        return
    card = f"the {format_size(result.available_bytes)} of {result.gpu or 'the card'}"
    if result.fits:
        output.print_stdout(f"It fits in {card}, if nothing else uses that memory.", "bold green")
        return
    output.print_stdout(f"It does not fit in {card}.", "bold red")
    _show_alternatives(result)


def _describe_plan(result: FitResult) -> str:
    plan = result.plan
    parts = [f"{_METHOD_NAMES[plan.method]} in {plan.dtype}", f"batch {plan.batch}"]
    if plan.tokens:
        parts.append(f"{plan.tokens} tokens")
    if plan.checkpointing:
        parts.append("checkpointing")
    parts.append("fused attention" if plan.fused_attention else "attention without a fused kernel")
    return ", ".join(parts)


def _memory_rows(result: FitResult) -> list[tuple[str, str]]:
    sizes = [
        ("weights", result.weight_bytes, ""),
        ("training", result.state_bytes, "gradients and AdamW's state"),
        (
            "activations",
            result.peak_bytes - result.weight_bytes - result.state_bytes,
            "and temporary tensors",
        ),
        ("peak", result.peak_bytes, "all tensors"),
        ("margin", result.needed_bytes - result.peak_bytes, "for the driver, and gaps between tensors"),
        ("needed", result.needed_bytes, ""),
    ]
    return [(label, f"{format_size(size):>10}  {remark}") for label, size, remark in sizes if size > 0]


def _show_alternatives(result: FitResult) -> None:
    if not result.alternatives:
        output.print_stdout(
            "It does not fit with fewer bits or a smaller batch either. Choose a smaller model."
        )
        return
    output.print_stdout("It would fit with any one of these lines of options:")
    rows = [(f"{format_size(other.needed_bytes):>10}", other.options) for other in result.alternatives]
    output.print_stdout(views.labelled(rows, "", width=12))

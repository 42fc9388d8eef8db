"""`gpudoctor fit`."""

import math
from typing import Annotated, Literal

import msgspec
import typer

from gpudoctor.cli import options, output
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.model.machine import Machine

_Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A name on Hugging Face, or a directory with a config.json.")
]
_Method = Annotated[
    Literal["full", "lora", "qlora", "inference"],
    typer.Option("--method", help="How the model is trained, or that it only runs."),
]
_Checkpointing = Annotated[
    bool, typer.Option("--checkpointing", help="Compute activations again instead of keeping them.")
]
_Dtype = Annotated[
    str | None,
    typer.Option(
        "--dtype",
        metavar="NAME",
        help="bfloat16, float16, float32, mixed or 4bit. Default: the card's 16 bits.",
    ),
]
_Batch = Annotated[
    int, typer.Option("--batch", metavar="N", min=1, max=1 << 16, help="Sequences in a batch.")
]
_Tokens = Annotated[
    int | None,
    typer.Option(
        "--tokens", metavar="N", min=1, max=1 << 24, help="Tokens in a sequence. Default: at most 2048."
    ),
]
_Gpu = Annotated[
    str | None, typer.Option("--gpu", metavar="TEXT", help="Ask about another card, by its name.")
]
_Memory = Annotated[
    float | None, typer.Option("--memory", metavar="GIB", help="The card's memory. Default: all that it has.")
]


def fit(
    model: _Model,
    method: _Method = "full",
    checkpointing: _Checkpointing = False,
    dtype: _Dtype = None,
    batch: _Batch = 1,
    tokens: _Tokens = None,
    gpu: _Gpu = None,
    memory: _Memory = None,
    python: options.Python = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    as_json: options.Json = False,
) -> None:
    """Say whether a Hugging Face model can be trained or run in a card's memory, without downloading it."""
    from gpudoctor.bench.fit.card import find_card
    from gpudoctor.bench.fit.core import fit_model
    from gpudoctor.bench.fit.plans import FitPlan, parse_dtype
    from gpudoctor.cli.views import fit as fit_view
    from gpudoctor.cli.views.progress import Terminal

    if memory is not None and not 0 < memory < math.inf:
        raise UsageError(
            f"--memory takes a number of GiB above 0, not {memory:g}.", "For example: --memory 12"
        )
    machine = _machine_with(gpu, python)
    card = find_card(machine, load_catalog(), memory)
    plan = FitPlan(
        method=method,
        dtype=parse_dtype(dtype or card.dtype_16_bit or "float32"),
        checkpointing=checkpointing,
        batch=batch,
        tokens=tokens,
        fused_attention=card.fused_attention,
    )
    with Terminal().showing() as terminal:
        result = fit_model(model, plan, card, machine.python, timeout, terminal.working)
    if not output.emit(msgspec.structs.asdict(result)):
        fit_view.show(result)
    if result.fits is False:
        raise typer.Exit(1)


def _machine_with(gpu: str | None, python: str | None) -> Machine:
    """Return this machine, or one with the named card. The model is always traced in this machine's Python."""
    from gpudoctor.catalog.describe import describe

    machine = options.examine(python)
    if gpu is None:
        return machine
    return describe([gpu], None, machine.python, load_catalog())

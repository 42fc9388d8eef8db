"""Traces a model in the user's environment, and compares its peak of memory with the card's."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gpudoctor.bench.fit import plans
from gpudoctor.bench.fit.card import FitCard
from gpudoctor.bench.fit.plans import FitPlan
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Python
from gpudoctor.model.record import Record
from gpudoctor.proof import merge_messages, run_payload
from gpudoctor.text import hide_secrets

DRIVER_BYTES = 750 * 10**6
"""The driver's context and the libraries' workspaces, as vramcalc measured them on an RTX A6000."""
FRAGMENTATION = 0.05
"""An allowance for the gaps between the allocator's blocks. It is a choice, not a measurement."""

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_HUB_PREFIXES = ("https://huggingface.co/", "https://hf.co/")
_HINTS = {
    "not-fetched": (
        "Check the name and the network. For a gated model, accept its licence and set HF_TOKEN. "
        "A folder with its config.json works too."
    ),
    "not-a-model": "Name a transformers model on Hugging Face, or a folder with its config.json.",
    "unknown-type": "A newer version of transformers may support it.",
    "remote-code": "If you trust that code, measure a script that uses it: `gpudoctor bench SCRIPT`.",
}
_UNTRACEABLE_HINT = "`gpudoctor bench SCRIPT` measures the real peak of a script that trains it."


class _Trace(Record):
    """What the payload found for one plan."""

    plan: FitPlan
    architecture: str
    parameters: int
    max_tokens: int | None
    peak_bytes: int
    weight_bytes: int
    state_bytes: int


class FitAlternative(Record):
    """Another way that would fit."""

    options: str
    """What to add to the command line."""
    plan: FitPlan
    peak_bytes: int
    needed_bytes: int


class FitResult(Record, kw_only=True):
    """The answer of `fit`, and its JSON."""

    model: str
    architecture: str
    parameters: int
    gpu: str | None
    plan: FitPlan
    weight_bytes: int
    state_bytes: int
    """The gradients and the optimizer's state."""
    peak_bytes: int
    """Tensors only."""
    needed_bytes: int
    available_bytes: int | None
    fits: bool | None
    """None if the card's memory is not known."""
    alternatives: tuple[FitAlternative, ...]
    notes: tuple[str, ...]


def with_margin(peak_bytes: int) -> int:
    """Return the memory that a card needs for a peak of tensors."""
    return round(peak_bytes * (1 + FRAGMENTATION)) + DRIVER_BYTES


def _largest_peak(memory_bytes: int | None) -> int | None:
    if memory_bytes is None:
        return None
    return int((memory_bytes - DRIVER_BYTES) / (1 + FRAGMENTATION))


def locate_model(model: str) -> str:
    """Return a model's absolute path, or else its name on the Hub. Raises UsageError if it can be neither."""
    path = os.path.expanduser(model)
    if os.path.isdir(path) and not os.path.isfile(os.path.join(path, "config.json")):
        raise UsageError(f"{model} has no config.json.", _HINTS["not-a-model"])
    if os.path.isdir(path) or os.path.isfile(path):
        return os.path.abspath(path)
    name = model
    for prefix in _HUB_PREFIXES:
        name = name.removeprefix(prefix)
    if not _HUB_NAME.fullmatch(name):
        raise UsageError(
            f"{hide_secrets(model)!r} is neither a folder nor a model's name.",
            "For example: gpudoctor fit Qwen/Qwen2.5-1.5B",
        )
    return name


def fit_model(
    model: str, plan: FitPlan, card: FitCard, python: Python, timeout: float, on_stage: Callable[[str], None]
) -> FitResult:
    """Trace a model under a plan and, if that does not fit on the card, under smaller ones."""
    job = {
        "model": locate_model(model),
        "plan": plan,
        "limit_bytes": _largest_peak(card.memory_bytes),
        "alternatives": plans.alternatives(plan, card.dtype_16_bit),
    }
    verdict = run_payload(_require_transformers(python), "fit", msgspec.to_builtins(job), timeout, on_stage)
    reported = merge_messages(verdict.messages)
    if verdict.outcome != "passed":
        hint = _HINTS.get(reported.get("cause", ""), _UNTRACEABLE_HINT)
        if verdict.stage == "importing transformers":
            hint = "torch or transformers does not load. `gpudoctor check` looks for the cause."
        raise GpuDoctorError(f"{model} cannot be traced: {hide_secrets(verdict.detail)}.", hint)

    trace = msgspec.convert(reported["trace"], _Trace)
    needed_bytes = with_margin(trace.peak_bytes)
    fits = None
    if card.memory_bytes is not None:
        fits = needed_bytes <= card.memory_bytes
    return FitResult(
        model=model,
        architecture=trace.architecture,
        parameters=trace.parameters,
        gpu=card.name,
        plan=trace.plan,
        weight_bytes=trace.weight_bytes,
        state_bytes=trace.state_bytes,
        peak_bytes=trace.peak_bytes,
        needed_bytes=needed_bytes,
        available_bytes=card.memory_bytes,
        fits=fits,
        alternatives=_read_alternatives(verdict.messages, trace.plan),
        notes=(*card.notes, *_model_notes(trace, quantized="quantized" in reported)),
    )


def _require_transformers(python: Python) -> Path:
    """Return the interpreter to trace in, or raise an error that says how to get what it lacks."""
    missing = []
    if python.torch is None:
        missing.append("torch")
    if "transformers" not in python.packages:
        missing.append("transformers")
    if missing or python.executable is None:
        raise GpuDoctorError(
            f"fit needs {' and '.join(missing)} in {python.prefix or './.venv, which does not exist'}.",
            "Run `gpudoctor install torch transformers`, or name an environment that has them with --python.",
        )
    return Path(python.executable)


def _read_alternatives(messages: tuple[dict[str, Any], ...], original: FitPlan) -> tuple[FitAlternative, ...]:
    by_options = {}
    for message in messages:
        if "alternative" in message:
            trace = msgspec.convert(message["alternative"], _Trace)
            options = plans.changed_options(trace.plan, original)
            needed_bytes = with_margin(trace.peak_bytes)
            by_options[options] = FitAlternative(options, trace.plan, trace.peak_bytes, needed_bytes)
    return tuple(by_options.values())


def _model_notes(trace: _Trace, quantized: bool) -> Iterator[str]:
    in_4_bits = trace.plan.method == "qlora" or trace.plan.dtype == "4bit"
    if quantized and not in_4_bits:
        yield "This model is stored quantized, but is counted unpacked. For 4 bits, use --dtype 4bit or --method qlora."
    if trace.max_tokens and (trace.plan.tokens or 0) > trace.max_tokens:
        yield f"This model is made for at most {trace.max_tokens} tokens."

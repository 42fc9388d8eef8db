"""How a model is to be trained or run, and the smaller ways to try if that does not fit."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record

DTYPES = ("bfloat16", "float16", "float32", "mixed", "4bit")
_DTYPE_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32", "amp": "mixed"}
_MIN_TOKENS = 128
_DEFAULT_TOKENS = 2048


class FitPlan(Record, kw_only=True):
    """The options that decide how much memory is needed."""

    method: str
    dtype: str
    checkpointing: bool = False
    batch: int = 1
    tokens: int | None = None
    """None means 2048, or the model's own limit if that is lower."""
    fused_attention: bool = True

    def __post_init__(self) -> None:
        if self.dtype == "4bit" and self.method != "inference":
            raise UsageError(
                "--dtype 4bit is for --method inference.", "To train in 4 bits, use --method qlora."
            )
        if self.checkpointing and self.method == "inference":
            raise UsageError("--checkpointing saves memory only in training.", "Leave it out.")


def parse_dtype(text: str) -> str:
    """Return the name in DTYPES that a value of --dtype means."""
    name = text.strip().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise UsageError(f"--dtype does not take {text!r}.", f"Name one of: {', '.join(DTYPES)}.")
    return name


def alternatives(plan: FitPlan, dtype_16_bit: str | None) -> list[list[FitPlan]]:
    """Return lists of ever smaller plans. The first of each list that fits is worth suggesting."""
    original = plan
    lists = [list(_smaller_batches(plan))]
    if plan.dtype in ("float32", "mixed") and dtype_16_bit:
        plan = replace(plan, dtype=dtype_16_bit)
        lists.append([plan])

    if plan.method == "inference":
        smallest = replace(plan, dtype="4bit")
        lists.append(_with_smaller_batches(smallest))
    else:
        methods = ("full", "lora", "qlora")
        for method in methods[methods.index(plan.method) :]:
            changed = replace(plan, method=method)
            smallest = replace(changed, checkpointing=True)
            lists.append([changed, *_with_smaller_batches(smallest)])
    lists[-1] += _shorter_sequences(replace(smallest, batch=1))

    distinct_lists = []
    for plans in lists:
        distinct = [other for other in dict.fromkeys(plans) if other != original]
        if distinct:
            distinct_lists.append(distinct)
    return distinct_lists


def _with_smaller_batches(plan: FitPlan) -> list[FitPlan]:
    return [plan, *_smaller_batches(plan)]


def _smaller_batches(plan: FitPlan) -> Iterator[FitPlan]:
    batch = plan.batch // 2
    while batch >= 1:
        yield replace(plan, batch=batch)
        batch //= 2


def _shorter_sequences(plan: FitPlan) -> Iterator[FitPlan]:
    tokens = (plan.tokens or _DEFAULT_TOKENS) // 2
    while tokens >= _MIN_TOKENS:
        yield replace(plan, tokens=tokens)
        tokens //= 2


def changed_options(plan: FitPlan, original: FitPlan) -> str:
    """Return the options that turn one plan into another, such as `--method lora --checkpointing`."""
    options = []
    for name in ("method", "dtype", "batch", "tokens"):
        if getattr(plan, name) != getattr(original, name):
            options.append(f"--{name} {getattr(plan, name)}")
    if plan.checkpointing and not original.checkpointing:
        options.append("--checkpointing")
    return " ".join(options)

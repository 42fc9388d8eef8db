"""Builds a model on the meta device, and traces its training or its inference."""

from __future__ import annotations

import contextlib
import copy
import inspect
import traceback
from typing import Any

import torch
import transformers

from ..channel import MAX_DETAIL_LENGTH, Failure, describe_error
from . import kernels
from .counter import MemoryCounter

_WEIGHT_DTYPES = {
    "float32": torch.float32,
    "mixed": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "4bit": torch.bfloat16,
}
_LABEL_FOR_EACH_TOKEN = ("CausalLM", "LMHeadModel", "MaskedLM", "ConditionalGeneration")
_DEFAULT_TOKENS = 2048


def trace(config: Any, plan: dict[str, Any]) -> dict[str, Any]:
    """Return the peak of memory under a plan, with its parts. Raises Failure if the model cannot be traced."""
    try:
        return _trace(copy.deepcopy(config), plan)
    except Failure:
        raise
    except Exception as error:
        traceback.print_exc()
        raise Failure(f"it does not run without data ({describe_error(error)[:MAX_DETAIL_LENGTH]})") from None


def _trace(config: Any, plan: dict[str, Any]) -> dict[str, Any]:
    model = _build_model(config, _WEIGHT_DTYPES[plan["dtype"]])
    parameters = sum(parameter.numel() for parameter in model.parameters())
    method = plan["method"]
    kernels.adapt(model, four_bits=method == "qlora" or plan["dtype"] == "4bit", lora="lora" in method)

    longest = getattr(_text_config(config), "max_position_embeddings", None)
    tokens = plan["tokens"] or min(_DEFAULT_TOKENS, longest or _DEFAULT_TOKENS)
    counter = MemoryCounter()
    for tensor in (*model.parameters(), *model.buffers()):
        counter.add(tensor)
    weight_bytes = counter.current_bytes

    on_card = kernels.card_kernels(fused_attention=plan["fused_attention"], autocast=plan["dtype"] == "mixed")
    with on_card, counter:
        inputs = _make_inputs(model, plan["batch"], tokens)
        if method == "inference":
            state_bytes = 0
            with torch.no_grad():
                model.eval()(**inputs)
        else:
            state_bytes = _train(model, inputs, plan["checkpointing"])
    return {
        "plan": {**plan, "tokens": tokens if "input_ids" in inputs else None},
        "architecture": type(model).__name__,
        "parameters": parameters,
        "max_tokens": longest,
        "peak_bytes": counter.peak_bytes,
        "weight_bytes": weight_bytes,
        "state_bytes": state_bytes,
    }


def _text_config(config: Any) -> Any:
    return getattr(config, "text_config", None) or config


def _build_model(config: Any, dtype: Any) -> Any:
    """Build the class that the configuration names, with torch's attention if that class can use it."""
    model_class = _find_class(config)
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"):
            config._attn_implementation = "sdpa" if getattr(model_class, "_supports_sdpa", False) else "eager"
            model = model_class(config)
    finally:
        torch.set_default_dtype(default_dtype)
    model.tie_weights()
    return model


def _find_class(config: Any) -> Any:
    for name in config.architectures or ():
        named = getattr(transformers, name, None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            return named
    for mapping in (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING):
        with contextlib.suppress(KeyError):
            return mapping[type(config)]
    raise Failure("transformers has no class for it")


def _make_inputs(model: Any, batch: int, tokens: int) -> dict[str, Any]:
    """Return one batch of tokens or of images."""
    config = model.config
    accepted = inspect.signature(model.forward).parameters
    if "input_ids" in accepted:
        inputs = {"input_ids": torch.ones(batch, tokens, dtype=torch.long, device="meta")}
        if getattr(config, "is_encoder_decoder", False):
            inputs["decoder_input_ids"] = inputs["input_ids"]
        return inputs
    size = getattr(config, "image_size", None)
    if model.main_input_name == "pixel_values" and isinstance(size, int):
        shape = (batch, getattr(config, "num_channels", 3), size, size)
        return {"pixel_values": torch.empty(shape, dtype=model.dtype, device="meta")}
    raise Failure(f"the size of its input, {model.main_input_name}, is not in its configuration")


def _train(model: Any, inputs: dict[str, Any], checkpointing: bool) -> int:
    """Run two steps of AdamW, and return the bytes of the gradients and of the optimizer's state.

    The second step has the true peak, since the first has no optimizer state. The gradients stay allocated
    between steps, as under gradient accumulation.
    """
    model.train()
    if checkpointing:
        if not model.supports_gradient_checkpointing:
            raise Failure("it does not support checkpointing")
        enable_checkpointing(model)
    if "use_cache" in inspect.signature(model.forward).parameters:
        inputs["use_cache"] = False
    if type(model).__name__.endswith(_LABEL_FOR_EACH_TOKEN) and "input_ids" in inputs:
        inputs["labels"] = inputs["input_ids"]

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, foreach=True)  # On a GPU, `foreach` is the default.
    for _ in range(2):
        output = model(**inputs)
        loss = output.loss if "labels" in inputs else output[0].float().mean()
        loss.backward()
        del output, loss
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    return 3 * sum(parameter.numel() * parameter.element_size() for parameter in trained)


def enable_checkpointing(model: Any) -> None:
    # transformers 5 has renamed this method.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False, "preserve_rng_state": False})

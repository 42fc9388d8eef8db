"""Replaces the speed-ups that exist only for CUDA with plain ways of getting the same numbers."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch.nn.parallel._functions import Scatter

from .notices import print_once
from .patching import Function, wrap


def _compile(original: Function, model: Any = None, **options: Any) -> Any:
    """Implement `torch.compile` by leaving the model uncompiled."""
    if not options.get("disable"):
        print_once("torch.compile cannot generate Vulkan code, so the model runs uncompiled.")
    if model is None:  # The call is `@torch.compile(...)`, which returns a decorator.
        return lambda decorated: _compile(original, decorated, **options)
    if isinstance(model, torch.nn.Module):
        # Scripts rely on the wrapper: they reach for `_orig_mod`, and strip it from checkpoint keys.
        return torch.compiler.disable(model)
    return model


def _init_data_parallel(
    original: Function, wrapper: Any, module: Any, device_ids: Any = None, *args: Any, **kwargs: Any
) -> None:
    """Initialise a DataParallel with only the first of its GPUs."""
    if device_ids is None:
        device_ids = range(torch.cuda.device_count())
    gpus = list(device_ids)
    if len(gpus) > 1:
        print_once("DataParallel needs CUDA to share work between GPUs, so it uses only the first.")
    original(wrapper, module, gpus[:1], *args, **kwargs)


def _scatter(gpus: Sequence[Any], sizes: Sequence[int] | None, dim: int, batch: Any) -> tuple[Any, ...]:
    """Split a batch along `dim`, and move one chunk to each GPU."""
    if len(gpus) == 1:
        return (batch.to(gpus[0]),)
    chunks = batch.split(sizes, dim) if sizes else batch.chunk(len(gpus), dim)
    return tuple(chunk.to(gpu) for chunk, gpu in zip(chunks, gpus))


def _init_unfused(original: Function, *args: Any, **kwargs: Any) -> None:
    """Ignore an optimizer's `fused` option. torchvulkan runs fused updates on the CPU, and others on the GPU."""
    kwargs.pop("fused", None)
    original(*args, **kwargs)


def install() -> None:
    """Patch `torch.compile`, DataParallel, the transformer's fast path and the optimizers."""
    wrap(torch, "compile", _compile)
    wrap(torch.nn.DataParallel, "__init__", _init_data_parallel)
    Scatter.apply = staticmethod(_scatter)
    # In evaluation, the transformer layers' fast path packs padded batches into nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
    for optimizer in (torch.optim.Adagrad, torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        wrap(optimizer, "__init__", _init_unfused)

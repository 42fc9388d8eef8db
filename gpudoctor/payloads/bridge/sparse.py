"""Supports sparse tensors. Their indices and values are on the GPU, and their arithmetic runs on the CPU."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from .kernels import Operator, get_kernel, list_operators
from .on_cpu import run_on_cpu
from .patching import Function
from .substitutes import copy_result

# The dispatch key for each kind of sparse tensor on the GPU, and the one on the CPU.
_CPU_KEYS = {"SparsePrivateUse1": "SparseCPU", "SparseCsrPrivateUse1": "SparseCsrCPU"}

# These only store, copy or view the indices and values, so the CPU's kernels work for any device.
_STRUCTURAL = {
    "_coalesced", "_dimI", "_dimV", "_indices", "_nnz", "_sparse_coo_tensor_with_dims",
    "_sparse_coo_tensor_with_dims_and_tensors", "_values", "ccol_indices", "clone", "col_indices", "copy",
    "copy_sparse_to_sparse", "crow_indices", "dense_dim", "empty", "empty_like", "indices", "is_coalesced",
    "resize", "resize_as_sparse", "row_indices", "sparse_dim", "sparse_resize", "sparse_resize_and_clear",
    "values", "zero",
}  # fmt: skip

# Registrations last only as long as their library.
_fallback_library = torch.library.Library("_", "IMPL")
_library = torch.library.Library("aten", "IMPL")

_lock = threading.Lock()
_kernels: dict[tuple[str, str], Function] = {}


def _register_kernels() -> None:
    """Give the GPU a kernel for each sparse operator that the CPU has."""
    for gpu_key, cpu_key in _CPU_KEYS.items():
        for name in list_operators(cpu_key):
            operator = Operator(name)
            if operator.family in _STRUCTURAL:
                cpu_kernel = torch.library.get_kernel(f"aten::{name}", cpu_key)
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, cpu_key))
                kernel = functools.partial(cpu_kernel.call_boxed, keys)
            else:
                kernel = functools.partial(_compute, operator)
            _kernels[gpu_key, name] = kernel
            _library.impl(name, kernel, gpu_key)


def _compute(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    return run_on_cpu(operator, args, kwargs, "on a sparse tensor", _write_back)


def _write_back(original: Any, copy: Any) -> None:
    if original.layout == torch.strided:
        copy_result(original, copy)
        return
    if original.is_sparse:
        original.sparse_resize_and_clear_(copy.shape, copy.sparse_dim(), copy.dense_dim())
    else:
        original.resize_as_sparse_(copy.to(original.device))
    original.copy_(copy)


def _run_missing_kernel(gpu_key: str, overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Register the kernels when the first sparse tensor appears, so that `import torch` need not."""
    with _lock:
        if not _kernels:
            _register_kernels()
    name = overload.name().partition("::")[2]
    if (gpu_key, name) not in _kernels:
        raise NotImplementedError(f"torch cannot run {overload.name()} on this kind of sparse tensor.")
    return _kernels[gpu_key, name](*args, **kwargs)


def _embed(run: Function, weight: Any, indices: Any, *options: Any) -> Any:
    """Look rows up without the last option, `sparse`. torchvulkan refuses it, but only the gradient uses it."""
    return run(weight, indices, *options[:2])


def _embed_bags_backward(operator: Operator, run: Function, /, *args: Any) -> Any:
    is_sparse = args[9]
    if is_sparse:
        return run_on_cpu(operator, args, {}, "with a sparse gradient")
    return run(*args)


def install() -> None:
    """Arrange for the sparse kernels, and allow embeddings with sparse gradients."""
    for gpu_key in _CPU_KEYS:
        _fallback_library.fallback(functools.partial(_run_missing_kernel, gpu_key), gpu_key)
    get_kernel("embedding").add_handler(_embed)
    bags_backward = get_kernel("_embedding_bag_backward")
    bags_backward.add_handler(functools.partial(_embed_bags_backward, bags_backward.operator))

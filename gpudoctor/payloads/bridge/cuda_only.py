"""Raises clear errors for the features that need NVIDIA's own software."""

from __future__ import annotations

import os
from typing import Any, Callable, NoReturn

import torch

from .notices import print_once
from .patching import Function, patch_on_import, replace, wrap


def _make_refusal(feature: str, advice: str) -> Callable[..., NoReturn]:
    """Return a function that takes any arguments, and raises an error that names the feature."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{feature} needs real CUDA, and gpudoctor runs this GPU through Vulkan. {advice}")

    return refuse


_USE_ONE_PROCESS = "Train in one process, on one GPU."
_USE_PLAIN_TORCH = "Use the package's plain PyTorch code, if it has any."

_refuse_nccl = _make_refusal("NCCL", _USE_ONE_PROCESS)
_refuse_distributed_model = _make_refusal("DistributedDataParallel", _USE_ONE_PROCESS)
_refuse_extension = _make_refusal("Building a CUDA extension", _USE_PLAIN_TORCH)
_refuse_triton = _make_refusal("A Triton kernel", _USE_PLAIN_TORCH)
_refuse_graph = _make_refusal("A CUDA graph", "Run the model without capturing it.")
_refuse_sensors = _make_refusal("Reading load, power or temperature", "Use the vendor's tool.")
_refuse_other_call = _make_refusal(
    "This call", "If it creates a tensor, create that on the CPU and call .cuda()."
)


def _init_process_group(original: Function, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
    if "nccl" in str(backend).lower():
        _refuse_nccl()
    return original(backend, *args, **kwargs)


def _init_distributed_model(original: Function, wrapper: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    if any(parameter.is_cuda for parameter in module.parameters()):
        _refuse_distributed_model()
    original(wrapper, module, *args, **kwargs)


def _array_interface(tensor: Any) -> NoReturn:
    # An AttributeError, because consumers probe with hasattr. The address is not one that CUDA can read.
    raise AttributeError("Vulkan memory has no __cuda_array_interface__. Copy the tensor with .cpu() first.")


def _share_memory(original: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if tensor.is_cuda:
        raise BufferError("Vulkan memory cannot be shared through DLPack. Copy the tensor with .cpu() first.")
    return original(tensor, *args, **kwargs)


def _init_profiler(original: Function, profiler: Any, *args: Any, **kwargs: Any) -> None:
    use_cuda = kwargs.pop("use_cuda", False)
    if use_cuda or kwargs.get("use_device") == "cuda":
        print_once("The profiler cannot time Vulkan kernels, so it records only the host's side.")
        kwargs.update(use_device=None, use_cpu=True)
    original(profiler, *args, **kwargs)


def _patch_cpp_extension(module: Any) -> None:
    replace([module], {"_join_cuda_home": _refuse_extension})


def _patch_triton(module: Any) -> None:
    replace([module.JITFunction], {"run": _refuse_triton})


def install() -> None:
    """Patch each entry point that would otherwise fail obscurely, or crash."""
    # torch calls this before any use of CUDA that the bridge did not translate.
    replace([torch.cuda, torch.cuda.memory], {"_lazy_init": _refuse_other_call})
    torch.cuda.CUDAGraph.__new__ = _refuse_graph
    replace([torch.cuda], {"_get_pynvml_handler": _refuse_sensors})
    torch.Tensor.__cuda_array_interface__ = property(_array_interface)
    wrap(torch.Tensor, "__dlpack__", _share_memory)
    wrap(torch.Tensor, "__dlpack_device__", _share_memory)
    if torch.distributed.is_available():
        wrap(torch.distributed, "init_process_group", _init_process_group)
        wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _init_distributed_model)
    wrap(torch.autograd.profiler.profile, "__init__", _init_profiler)
    patch_on_import("torch.utils.cpp_extension", _patch_cpp_extension)
    patch_on_import("triton.runtime.jit", _patch_triton)
    # transformers otherwise downloads compiled CUDA kernels for any model that it finds on "cuda".
    os.environ.setdefault("USE_HUB_KERNELS", "NO")

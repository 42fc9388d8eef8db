"""Makes real CUDA tensors compute under fake_cudart.c: each operator runs its CPU kernel on the same memory.

A .pth file imports this. It starts when torch is imported, and only if FAKE_CUDA_COMPUTE is set. Printing a CUDA
tensor bypasses it, so write `print(tensor.cpu())`.
"""

import importlib.util
import os
import sys

ONLY_MANAGE_MEMORY = {
    "empty", "empty_strided", "empty_like", "new_empty", "resize_", "set_", "record_stream", "is_pinned",
    "_pin_memory",
}  # fmt: skip
"""The real CUDA code of these operators works as it is."""
COPY_WITHOUT_A_KERNEL = {"_to_copy", "copy_", "_local_scalar_dense"}
ACCEPT_MIXED_DEVICES = {"index", "index_put_", "_index_put_impl_"}


def on_host(tensor):
    """Return a CPU tensor that shares a CUDA tensor's memory."""
    import torch

    storage = tensor.untyped_storage()
    cpu = torch.device("cpu")
    same_memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), cpu, storage.nbytes())
    twin = torch.empty(0, dtype=tensor.dtype, device=cpu)
    return twin.set_(same_memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def on_device(tensor, device):
    import torch

    placed = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    on_host(placed).copy_(tensor)
    return placed


def launch_a_kernel(name, tensors, device):
    """Fail as a real launch would: on tensors of several devices, or if the wheel has no code for the card."""
    import torch

    devices = {tensor.device for tensor in tensors if tensor.dim()}
    if len(devices) > 1 and name not in ACCEPT_MIXED_DEVICES:
        raise RuntimeError(f"Expected all tensors to be on the same device ({name})")
    torch.empty(1, device=device).fill_(1)


def dispatch(operator, args, kwargs):
    """Run an operator, with its CPU kernel if it involves a CUDA device."""
    import torch
    from torch.utils._pytree import tree_leaves

    tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
    devices = [tensor.device for tensor in tensors if tensor.is_cuda]
    if kwargs.get("device") is not None:
        devices.insert(0, torch.device(kwargs["device"]))
    cuda_devices = [device for device in devices if device.type == "cuda"]
    name = operator.overloadpacket.__name__
    if not cuda_devices or operator.is_view or name in ONLY_MANAGE_MEMORY:
        return operator(*args, **kwargs)
    if name not in COPY_WITHOUT_A_KERNEL:
        launch_a_kernel(name, tensors, cuda_devices[0])
    return run_on_host(operator, args, kwargs, tensors, devices[0])


def run_on_host(operator, args, kwargs, tensors, result_device):
    """Run an operator on the CPU twins of its tensors, and put its new tensors on `result_device`."""
    import torch
    from torch.utils._pytree import tree_map

    twins = {id(tensor): on_host(tensor) for tensor in tensors if tensor.is_cuda}
    originals = {id(twins.get(id(tensor), tensor)): tensor for tensor in tensors}
    args, kwargs = tree_map(lambda item: twins.get(id(item), item), (args, kwargs))
    if kwargs.get("device") is not None:
        kwargs["device"] = torch.device("cpu")

    def place(item):
        if id(item) in originals:
            return originals[id(item)]
        if isinstance(item, torch.Tensor) and result_device.type == "cuda":
            return on_device(item, result_device)
        return item

    return tree_map(place, operator(*args, **kwargs))


def activate(torch):
    """Send every operator through `dispatch`, and turn off the libraries that have no CPU kernels."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class CpuKernels(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return dispatch(operator, args, kwargs or {})

    torch.backends.cudnn.enabled = False
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    CpuKernels().__enter__()


class AfterTorch:
    """An import finder that calls `activate` once torch has been imported."""

    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        exec_module = spec.loader.exec_module

        def exec_and_activate(module):
            exec_module(module)
            activate(module)

        spec.loader.exec_module = exec_and_activate
        return spec


if os.environ.get("FAKE_CUDA_COMPUTE"):
    sys.meta_path.insert(0, AfterTorch())

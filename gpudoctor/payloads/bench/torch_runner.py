"""Lists torch's devices, and trains models on one of them."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Callable

import torch

from ..device import disable_tf32, open_device
from .runner import CPU_DEVICE, LEARNING_RATE, MOMENTUM, FrameworkRunner, ModelSpec, Placement, Trainer
from .workloads import WORKLOADS, TorchWorkload, make_mlp


class TorchRunner(FrameworkRunner):
    """Gives one interface to all of torch's backends."""

    models = tuple(WORKLOADS)

    def __init__(self, backend: str) -> None:
        self.version = str(torch.__version__)
        self.backend = backend
        self.device, name = open_device(backend, {})
        self.device_info: dict[str, Any] = {}
        """The entry in `devices` of the device that is open."""
        self._device_module: Any = None
        """`torch.cuda`, `torch.xpu` or `torch.mps`, if the backend has such a module."""

        if backend == "cpu":
            self.devices = [CPU_DEVICE]
        elif backend == "directml":
            self.devices = _list_directml_devices()
        elif backend == "mps":
            self._device_module = getattr(torch, "mps", None)
            if hasattr(torch.backends.mps, "get_name"):  # Older releases do not report the name.
                name = torch.backends.mps.get_name()
            self.devices = [{"name": name, "integrated": True}]
        else:
            self._device_module = getattr(torch, self.device)
            self.devices = _list_devices(self._device_module)

    def open_device(self, index: int) -> None:
        """Select a device, turn TF32 off, and check that the device computes."""
        self.device_info = self.devices[index]
        if self.backend == "directml":
            self.device = importlib.import_module("torch_directml").device(index)
        elif self.backend not in ("cpu", "mps"):
            self._device_module.set_device(index)
            self.device = f"{self.device}:{index}"
        disable_tf32(self.backend)
        self.wait_for(torch.ones(8).to(self.device) + 1)

    def wait_for(self, result: Any) -> None:
        """Wait until the device has computed a tensor."""
        if hasattr(self._device_module, "synchronize"):
            self._device_module.synchronize()
        elif self.backend != "cpu":
            # This backend has no function that waits, but copying one number back waits too.
            result.detach().flatten()[:1].cpu()

    def read_memory(self) -> tuple[int | None, int | None]:
        """Return the device's free and total bytes. Each is None if the driver does not report it."""
        # These calls fail in older releases, and on some of Intel's cards.
        with contextlib.suppress(AttributeError, RuntimeError):
            if self.backend == "mps":
                total = self._device_module.recommended_max_memory()
                free = max(total - self._device_module.driver_allocated_memory(), 0)
            else:
                free, total = self._device_module.mem_get_info()
            return free, total
        return None, self.device_info.get("memory_bytes")

    def make_trainer(self, model: ModelSpec, placement: Placement) -> Trainer:
        """Build a workload on the CPU from a fixed seed, and move it to where `placement` says."""
        torch.manual_seed(0)
        workload = WORKLOADS[model]() if isinstance(model, str) else make_mlp(model)
        if placement == "device":
            on_device = _convert_workload(workload, lambda item: item.to(self.device))
            return _TorchTrainer(on_device, wait_for=self.wait_for)
        if placement == "float64":
            workload = _convert_workload(workload, _to_float64)
        return _TorchTrainer(workload, wait_for=None)

    def release_memory(self) -> None:
        if hasattr(self._device_module, "empty_cache"):
            self._device_module.empty_cache()


def _list_directml_devices() -> list[dict[str, Any]]:
    directml = importlib.import_module("torch_directml")
    return [{"name": directml.device_name(index).strip("\0")} for index in range(directml.device_count())]


def _list_devices(device_module: Any) -> list[dict[str, Any]]:
    count = device_module.device_count()
    return [_describe_device(device_module.get_device_properties(index)) for index in range(count)]


def _describe_device(properties: Any) -> dict[str, Any]:
    """Return a device's entry for `devices`. Backends and releases differ in what they report."""
    info = {"name": properties.name, "memory_bytes": properties.total_memory}
    if hasattr(properties, "pci_bus_id"):
        domain = getattr(properties, "pci_domain_id", 0)
        number = getattr(properties, "pci_device_id", 0)
        info["slot"] = f"{domain:04x}:{properties.pci_bus_id:02x}:{number:02x}"
    if hasattr(properties, "device_id"):
        info["device_id"] = f"{properties.device_id:04x}"
    if getattr(properties, "is_integrated", False) or getattr(properties, "is_integrated_gpu", False):
        info["integrated"] = True
    return info


def _convert_workload(workload: TorchWorkload, convert: Callable[[Any], Any]) -> TorchWorkload:
    """Apply `convert` to the model, the inputs and the targets."""
    return workload._replace(
        model=convert(workload.model), inputs=convert(workload.inputs), targets=convert(workload.targets)
    )


def _to_float64(item: Any) -> Any:
    """Convert a model or a tensor to float64. Tokens and labels stay integers."""
    if torch.is_tensor(item) and not item.is_floating_point():
        return item
    return item.double()


class _TorchTrainer:
    """Trains a workload with SGD. `wait_for` is None on the CPU, where there is nothing to wait for."""

    def __init__(self, workload: TorchWorkload, *, wait_for: Callable[[Any], None] | None) -> None:
        self._workload = workload
        self._wait_for = wait_for
        self._parameters = list(workload.model.parameters())
        self._optimizer = torch.optim.SGD(self._parameters, lr=LEARNING_RATE, momentum=MOMENTUM)

    def step(self) -> float:
        """Train for one step, wait for the device, and return the loss."""
        model, inputs, targets, loss_function = self._workload
        self._optimizer.zero_grad()
        loss = loss_function(model(inputs), targets)
        loss.backward()
        self._optimizer.step()
        if self._wait_for is not None:
            self._wait_for(self._parameters[-1])
        return float(loss.item())

    def gradients(self) -> list[Any]:
        return [parameter.grad.detach().cpu().clone() for parameter in self._parameters]

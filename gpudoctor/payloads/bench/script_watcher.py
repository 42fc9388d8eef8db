"""Times a running script's training steps from inside torch, and ends the process after the last one."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import sys
import time
import warnings
from typing import Any, Callable

import torch

from ..bridge.patching import wrap
from ..channel import Failure, send
from .script_inspection import StepInspection

_WARM_UP_STEPS = 2
_INSPECTED_STEPS = 2
_COMPARED_STEPS = 4
"""Later losses drift apart on healthy devices, because training amplifies rounding errors."""
_GPU_MODULES = ("cuda", "xpu", "mps")


class StepWatcher:
    """Follows a script through warm-up steps, inspected steps and timed steps.

    A step ends when the script's first optimizer has stepped. In a script without one, it ends after `backward`.
    """

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._process = os.getpid()
        self._phases = ["warm-up"] * _WARM_UP_STEPS
        self._step_count = 0
        self._spent_ms = 0.0
        self._has_optimizer = False
        self._optimizer: Any = None
        self._device: Any = torch.device("cpu")
        self._losses: list[Any] = []
        self._unscaled_loss: Any = None
        self._scaler: Any = None
        self._first_scale: float | None = None
        self._inspection: StepInspection | None = None
        self._loader_seconds = 0.0
        self._step_started = time.perf_counter()

        if job["hide_gpu"]:
            _hide_gpus()
        torch.manual_seed(0)
        with contextlib.suppress(ImportError):
            importlib.import_module("numpy").random.seed(0)
        self._install_hooks()

    def _install_hooks(self) -> None:
        optimizers = importlib.import_module("torch.optim.optimizer")
        if not hasattr(optimizers, "register_optimizer_step_post_hook"):
            raise Failure(f"watching a script needs torch 2.0 or later, and this is {torch.__version__}")
        optimizers.register_optimizer_step_post_hook(self._after_optimizer_step)
        wrap(torch.optim.Optimizer, "add_param_group", self._add_param_group)
        wrap(torch.autograd, "backward", self._backward)
        wrap(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._scale_loss)
        wrap(torch.utils.data.DataLoader, "__iter__", self._load)
        wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._load)
        self._first_call_hook = torch.nn.modules.module.register_module_forward_pre_hook(self._on_first_call)
        warnings.filterwarnings("ignore", "Using `torch.compile.*global hooks")

    def _add_param_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._has_optimizer = True
        return original(*args, **kwargs)

    def _scale_loss(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        """Keep the true loss. A GradScaler multiplies it on the GPU, and does nothing on the CPU."""
        self._unscaled_loss = outputs
        self._scaler = scaler
        if self._first_scale is None:
            self._first_scale = scaler.get_scale()
        return original(scaler, outputs)

    def _load(self, original: Callable[..., Any], loader: Any) -> Any:
        """Add up the time that the script waits for a DataLoader."""
        started = time.perf_counter()
        seconds_before = self._loader_seconds  # One loader may call another.
        try:
            return original(loader)
        finally:
            self._loader_seconds = seconds_before + time.perf_counter() - started

    def _on_first_call(self, module: Any, inputs: tuple[Any, ...]) -> None:
        """Send checksums of the first weights and inputs, which show whether two runs start alike."""
        self._first_call_hook.remove()
        checksums = []
        for tensor in (*inputs, *list(module.parameters())[:2]):
            # Lazy, sparse and sharded tensors cannot be summed, and are left out.
            with contextlib.suppress(AttributeError, RuntimeError, TypeError, ValueError):
                checksums.append(_finite_or_none(tensor.detach().cpu().double().abs().sum()))
        send(checksums=checksums)

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> None:
        loss = tensors if self._unscaled_loss is None else self._unscaled_loss
        self._unscaled_loss = None
        is_loss = torch.is_tensor(loss) and loss.numel() == 1
        if is_loss and self._step_count < _COMPARED_STEPS:
            self._losses.append(loss.detach().clone())  # Reading it now would make the script wait.
        original(tensors, *args, **kwargs)

        if is_loss and not self._has_optimizer:
            self._end_step([loss])

    def _after_optimizer_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._optimizer is None:
            self._optimizer = optimizer
            send(gradient_norm=_gradient_norm(optimizer))
        if optimizer is self._optimizer:
            self._end_step(optimizer.param_groups[0]["params"] + self._losses[:1])

    def _end_step(self, tensors: list[Any]) -> None:
        """Send the time of the step that has ended, and begin the next. `tensors` show where it ran."""
        if os.getpid() != self._process:
            return
        inspected = None
        if self._inspection:
            inspected = self._inspection.end_step()
        if self._step_count == 0:
            self._find_device(tensors)
        self._wait_for_device()
        milliseconds = (time.perf_counter() - self._step_started) * 1000

        phase = self._phases[self._step_count]
        step = {"phase": phase, "ms": milliseconds, "loader_ms": self._loader_seconds * 1000}
        send(step=step, inspected=inspected)
        self._step_count += 1
        if phase != "inspected" and self._step_count > 1:
            self._spent_ms += milliseconds
        self._begin_step()

    def _begin_step(self) -> None:
        if self._step_count == 1:
            self._phases += self._plan_phases()
        if self._spent_ms > self._job["seconds"] * 1000:
            remaining = self._phases[self._step_count :]
            self._phases[self._step_count :] = [phase for phase in remaining if phase != "timed"]
        if self._step_count == len(self._phases):
            self._stop_script()

        send(stage="training")
        if self._phases[self._step_count] == "inspected":
            if self._inspection is None:
                self._inspection = StepInspection(self._wait_for_device)
            self._inspection.begin_step()
        self._loader_seconds = 0.0
        self._step_started = time.perf_counter()

    def _plan_phases(self) -> list[str]:
        """Return the phase of each step after the warm-up."""
        timed = ["timed"] * self._job["steps"]
        if not self._job["inspect"] or self._device.type == "cpu":
            return timed
        inspected = ["inspected"] * _INSPECTED_STEPS
        if _has_compiled_code():
            # An inspection makes torch.compile give up on a function, which would spoil later times.
            return timed + inspected
        # Early, so that a script of few steps is inspected too.
        return inspected + timed

    def _find_device(self, tensors: list[Any]) -> None:
        """Find out where the script trains, and tell gpudoctor."""
        for tensor in tensors:
            if tensor.device.type != "cpu":
                self._device = tensor.device
        send(placement=_describe_placement(self._device))
        if self._job["hide_gpu"] and self._device.type != "cpu":
            self._stop_script()

    def _wait_for_device(self) -> None:
        if self._device.type in ("cuda", "xpu"):
            getattr(torch, self._device.type).synchronize(self._device)
        elif self._device.type == "mps":
            torch.mps.synchronize()
        elif self._device.type != "cpu":
            torch.zeros(1, device=self._device).cpu()  # DirectML has no function that waits.

    def finish(self) -> None:
        """Send the losses, the peaks of memory, and whether the device drew random numbers."""
        if self._inspection:
            self._inspection.end_step()
        send(losses=[_finite_or_none(loss.cpu()) for loss in self._losses])
        if self._scaler:
            send(overflowed=self._scaler.get_scale() < self._first_scale)
        if self._device.type not in _GPU_MODULES:
            return
        module = getattr(torch, self._device.type)
        send(device_random=_drew_random_numbers(module, self._device))
        if hasattr(module, "max_memory_allocated"):
            send(peak_bytes=module.max_memory_allocated(self._device))
            send(reserved_bytes=module.max_memory_reserved(self._device))
        if os.environ.get("PYTORCH_TUNABLEOP_TUNING") == "1":
            # Older releases write TunableOp's results only at a normal exit. Newer ones have no such function.
            with contextlib.suppress(AttributeError):
                torch.cuda.tunable.write_file()

    def _stop_script(self) -> None:
        """End the process at once. An exception would let the script save a checkpoint over a real one."""
        self.finish()
        send(outcome="passed", stopped=True)
        os._exit(0)


def _hide_gpus() -> None:
    """Answer no to each way in which a script asks for a GPU."""
    for name in (*_GPU_MODULES, "accelerator"):
        module = getattr(torch, name, None)
        if module is not None:
            module.is_available = lambda: False
            module.device_count = lambda: 0
    torch.backends.mps.is_available = lambda: False
    if hasattr(torch, "accelerator"):
        torch.accelerator.current_accelerator = lambda check_available=False: None


def _describe_placement(device: Any) -> dict[str, Any]:
    placement = {"type": device.type, "index": device.index or 0, "name": str(device)}
    if device.type in ("cuda", "xpu"):
        placement["name"] = getattr(torch, device.type).get_device_name(device)
    elif device.type == "mps":
        placement["name"] = "Apple GPU"
    elif device.type == "cpu":
        placement["name"] = "CPU"
        modules = (torch.cuda, torch.backends.mps, getattr(torch, "xpu", torch.cuda))
        placement["sees_gpu"] = any(module.is_available() for module in modules)
    return placement


def _gradient_norm(optimizer: Any) -> float | None:
    """Return the norm of the gradients that an optimizer has just used."""
    squares = 0.0
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and not parameter.grad.is_sparse:
                # On the CPU, so that the device's peak of memory stays the script's own.
                squares += float(parameter.grad.detach().cpu().abs().float().norm()) ** 2
    return _finite_or_none(math.sqrt(squares))


def _has_compiled_code() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats"))


def _drew_random_numbers(module: Any, device: Any) -> bool:
    """Return whether the device's generator has moved on since it was seeded. This seeds it again."""
    state = module.get_rng_state(device)
    torch.manual_seed(getattr(module, "initial_seed", torch.initial_seed)())
    return not torch.equal(state, module.get_rng_state(device))


def _finite_or_none(tensor: Any) -> float | None:
    """Return a tensor's one number. JSON has no NaN or infinity."""
    number = float(tensor)
    return number if math.isfinite(number) else None

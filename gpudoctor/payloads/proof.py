"""Proves torch: trains a convolutional network and a transformer on the device, and compares with the CPU."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import time
from typing import Any

from .bytecode import compile_in_background
from .channel import Failure, report_errors, send
from .compare import require_falling_loss, to_list
from .proving import TRAINING_STEPS, check_stage, check_stages, count_bridge_fallbacks, import_framework

_SMALLEST_TIMED_SIZE = 256
_LARGEST_TIMED_SIZE = 2048
_ENOUGH_SECONDS = 0.05
"""A product that takes this long hides the cost of launching it."""
_LOAD_TEST_SECONDS = 0.1
_IDLE_CPU_SHARE = 0.75
"""On a machine that is not busy, a thread that wants a core gets at least this share of one."""
_BACKENDS_WITH_VISION_KERNELS = ("cuda", "rocm")
_BACKENDS_WITH_SOME_VISION_KERNELS = ("mps", "xpu")
"""Only later releases have torchvision's operators for these."""


def main(job: dict[str, Any]) -> None:
    """Import torch and its companions, open the device, and run the tests that the job asks for."""
    # Nearly every object here belongs to a module and lives to the end, so looking for cycles only costs time.
    gc.disable()
    with report_errors():
        with contextlib.ExitStack() as stack:
            if job["bytecode"]:
                stack.enter_context(compile_in_background())
            _run_tests(job)
        send(outcome="passed")
    gc.freeze()  # Python looks for cycles at exit too.


def _run_tests(job: dict[str, Any]) -> None:
    backend = job["backend"]
    torch = import_framework("torch", job)

    # These modules import torch, so they must wait until the line above has reported the import.
    from .capabilities import check_capabilities
    from .device import disable_tf32, open_device

    for module_name in job["imports"]:
        send(stage=f"importing {module_name}")
        _call_once(torch, importlib.import_module(module_name))

    send(stage="opening the device")
    device, device_name = open_device(backend, job["accept"])
    send(device=device_name)

    if job["train"] or job["capabilities"]:
        disable_tf32(backend)
    if job["train"]:
        check_stages(reference=_TorchStages(torch, torch.float64), device=_TorchStages(torch, device))
        _check_transformer(torch, backend, device)
        if "torchvision" in job["imports"]:
            _check_torchvision(torch, backend, device)
        if backend == "vulkan":
            _compare_speed_with_cpu(
                torch, device
            )  # A vendor's own kernels always beat it, but these may not.
            _require_no_fallback()
    check_capabilities(job["capabilities"], backend, device)


def _check_transformer(torch: Any, backend: str, device: Any) -> None:
    """Compare each stage of a small language model with the CPU, and raise Failure at the first that differs."""
    from .transformer import TransformerStages

    # Scripts write attention out for torch 1.13, which has no kernel, and for DirectML, which lacks parts of it.
    has_kernel = hasattr(torch.nn.functional, "scaled_dot_product_attention") and backend != "directml"
    reference = TransformerStages(torch.float64, use_attention_kernel=False)
    tested = TransformerStages(device, use_attention_kernel=has_kernel)
    check_stage("outer product", reference=reference.multiply_outer, device=tested.multiply_outer)
    check_stage("attention", reference=reference.attend, device=tested.attend)
    check_stage(
        "transformer's backward pass", reference=reference.compute_gradients, device=tested.compute_gradients
    )
    losses = check_stage("transformer's training run", reference=reference.train, device=tested.train)
    require_falling_loss(losses)


def _check_torchvision(torch: Any, backend: str, device: Any) -> None:
    """Run one of torchvision's own kernels on the card. They are built, and on AMD shipped, apart from torch's."""
    if backend not in (*_BACKENDS_WITH_VISION_KERNELS, *_BACKENDS_WITH_SOME_VISION_KERNELS):
        return
    nms = importlib.import_module("torchvision").ops.nms
    # The second box overlaps the first and has the higher score, so the answer is boxes 1 and 2.
    boxes = torch.tensor([[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 5.0], [8.0, 8.0, 9.0, 9.0]])
    scores = torch.tensor([0.8, 0.9, 0.7])

    def select_boxes(target: Any) -> list[float]:
        return to_list(nms(boxes.to(target), scores.to(target), 0.5))

    try:
        check_stage(
            "torchvision operator",
            reference=lambda: select_boxes(torch.float64),
            device=lambda: select_boxes(device),
        )
    except NotImplementedError:
        if backend in _BACKENDS_WITH_VISION_KERNELS:
            raise
        send(caveat="this torchvision's own operators, such as nms, run only on the CPU")


def _call_once(torch: Any, module: Any) -> None:
    """Use a companion package with torch. A mismatched build may import, and then fail at its first call."""
    if module.__name__ == "numpy":
        torch.from_numpy(module.zeros(2)).numpy()
    if module.__name__ == "torchvision":
        boxes = torch.tensor([[0.0, 0.0, 1.0, 1.0]])
        scores = torch.tensor([1.0])
        module.ops.nms(boxes, scores, 0.5)


class _TorchStages:
    """Computes the stages after moving their inputs to `target`, which is a device or a dtype.

    The inputs are drawn on the CPU, so that they are the same for every target.
    """

    def __init__(self, torch: Any, target: Any) -> None:
        self._torch = torch
        self._target = target

    def multiply_matrices(self) -> list[float]:
        self._torch.manual_seed(0)
        left = self._random_tensor(192, 257)
        right = self._random_tensor(257, 130)
        return to_list(left @ right)

    def convolve(self) -> list[float]:
        self._torch.manual_seed(0)
        images = self._random_tensor(4, 8, 24, 24)
        kernels = self._random_tensor(16, 8, 3, 3)
        return to_list(self._torch.nn.functional.conv2d(images, kernels, padding=1))

    def compute_gradients(self) -> list[float]:
        """Run one backward pass, and return the gradients of all parameters."""
        model, images, targets = self._make_model_and_batch()
        loss = self._torch.nn.functional.mse_loss(model(images), targets)
        loss.backward()
        gradients = []
        for parameter in model.parameters():
            gradients += to_list(parameter.grad)
        return gradients

    def train(self) -> list[float]:
        """Train with Adam, and return the loss of each step."""
        model, images, targets = self._make_model_and_batch()
        optimizer = self._torch.optim.Adam(model.parameters(), lr=1e-3)
        losses = []
        for _ in range(TRAINING_STEPS):
            optimizer.zero_grad()
            loss = self._torch.nn.functional.mse_loss(model(images), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def _make_model_and_batch(self) -> tuple[Any, Any, Any]:
        """Return a small network, a batch of images and their targets.

        The network has no ReLU: near zero, rounding alone can switch a ReLU's gradient on or off.
        """
        self._torch.manual_seed(0)
        nn = self._torch.nn
        model = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.GELU(),
            nn.Conv2d(8, 8, 3, stride=2, padding=1),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(8 * 8 * 8, 10),
        )
        model = model.to(self._target)
        images = self._random_tensor(16, 3, 16, 16)
        targets = self._random_tensor(16, 10)
        return model, images, targets

    def _random_tensor(self, *shape: int) -> Any:
        return self._torch.randn(*shape).to(self._target)


def _compare_speed_with_cpu(torch: Any, device: Any) -> None:
    """Send how many times longer the device takes than the CPU for a large matrix product."""
    send(stage="speed against the CPU")
    size = _SMALLEST_TIMED_SIZE
    device_seconds = _time_product(torch, device, size)
    while device_seconds < _ENOUGH_SECONDS and size < _LARGEST_TIMED_SIZE:
        size *= 2
        device_seconds = _time_product(torch, device, size)
    cpu_seconds = _time_product(torch, "cpu", size)
    is_slower = device_seconds > cpu_seconds
    send(slowdown=device_seconds / cpu_seconds, busy=is_slower and _is_machine_busy())


def _is_machine_busy() -> bool:
    """Return whether other programs compete for the CPU, which makes timings unreliable."""
    if hasattr(os, "getloadavg") and os.getloadavg()[0] > (os.cpu_count() or 1):
        return True
    deadline = time.perf_counter() + _LOAD_TEST_SECONDS
    cpu_time_before = time.thread_time()
    while time.perf_counter() < deadline:
        pass
    return time.thread_time() - cpu_time_before < _IDLE_CPU_SHARE * _LOAD_TEST_SECONDS


def _require_no_fallback() -> None:
    """Raise Failure if any of the work ran on the CPU. torchvulkan's own strict mode misses some of that."""
    operations = count_bridge_fallbacks()
    if operations:
        raise Failure(f"part of the work ran on the CPU: {'; '.join(operations)}")


def _time_product(torch: Any, device: Any, size: int) -> float:
    """Return the seconds that the fastest of three products of square matrices takes."""
    matrix = torch.randn(size, size).to(device)
    times = []
    for _ in range(3):
        started = time.perf_counter()
        (matrix @ matrix).sum().item()
        times.append(time.perf_counter() - started)
    return min(times)

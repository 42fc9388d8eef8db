"""Proves JAX: trains a small network on the device, and compares every stage with the CPU."""

from __future__ import annotations

import os
from typing import Any

from .channel import Failure, report_errors, send
from .proving import (
    TRAINING_STEPS,
    check_stages,
    flatten,
    import_framework,
    make_training_data,
    random_arrays,
    require_intended_card,
)

_LEARNING_RATE = 0.002


def main(job: dict[str, Any]) -> None:
    """Import JAX, open the device, and train on it if the job asks for that."""
    with report_errors():
        _set_variables()
        jax = import_framework("jax", job)

        send(stage="opening the device")
        device = _open_device(jax, job["backend"], job["accept"])
        send(device="the CPU" if device.platform == "cpu" else device.device_kind)

        if job["train"]:
            jax.config.update("jax_enable_x64", True)
            jax.config.update("jax_default_matmul_precision", "highest")  # This turns TF32 off.
            cpu = jax.devices("cpu")[0]
            check_stages(reference=_JaxStages(jax, cpu, "float64"), device=_JaxStages(jax, device, "float32"))
        send(outcome="passed")


def _set_variables() -> None:
    """Set the environment variables that JAX reads when it starts."""
    # By default, JAX takes most of the card's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms.split(","):
        os.environ["JAX_PLATFORMS"] += ",cpu"  # The reference runs on the CPU.


def _open_device(jax: Any, backend: str, accept: dict[str, list[str]]) -> Any:
    """Return the device that a script would get, or raise Failure if it is not the intended one."""
    if backend == "cpu":
        return jax.devices("cpu")[0]
    device = jax.devices()[0]
    if device.platform == "cpu":
        detail = "JAX fell back to the CPU"
        platforms = os.environ.get("JAX_PLATFORMS")
        if platforms:
            detail += f", with JAX_PLATFORMS={platforms}"
        raise Failure(detail)
    capability = str(getattr(device, "compute_capability", "")).replace(".", "")
    require_intended_card(device.device_kind, capability, accept)
    return device


class _JaxStages:
    """Computes the stages on one device, in one precision."""

    def __init__(self, jax: Any, device: Any, dtype: str) -> None:
        self._jax = jax
        self._device = device
        self._dtype = dtype

    def multiply_matrices(self) -> list[float]:
        left, right = self._to_device(random_arrays((192, 257), (257, 130)))
        return flatten(left @ right)

    def convolve(self) -> list[float]:
        images, kernels = self._to_device(random_arrays((4, 24, 24, 8), (3, 3, 8, 16)))
        return flatten(self._conv2d(images, kernels))

    def compute_gradients(self) -> list[float]:
        images, targets, weights = self._load_training_data()
        gradients = self._jax.grad(self._compute_loss)(weights, images, targets)
        return flatten(*gradients)

    def train(self) -> list[float]:
        """Train with a compiled step, and return the loss of each step."""
        images, targets, weights = self._load_training_data()
        step = self._jax.jit(self._jax.value_and_grad(self._compute_loss))
        losses = []
        for _ in range(TRAINING_STEPS):
            loss, gradients = step(weights, images, targets)
            weights = [weight - _LEARNING_RATE * gradient for weight, gradient in zip(weights, gradients)]
            losses.append(loss)
        return flatten(*losses)

    def _conv2d(self, images: Any, kernels: Any) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        return self._jax.lax.conv_general_dilated(images, kernels, (1, 1), "SAME", dimension_numbers=layout)

    def _compute_loss(self, weights: Any, images: Any, targets: Any) -> Any:
        kernels, dense = weights
        features = self._jax.numpy.tanh(self._conv2d(images, kernels))
        outputs = features.reshape(len(images), -1) @ dense
        return ((outputs - targets) ** 2).mean()

    def _load_training_data(self) -> tuple[Any, Any, list[Any]]:
        images, targets, weights = make_training_data()
        images, targets = self._to_device([images, targets])
        return images, targets, self._to_device(weights)

    def _to_device(self, arrays: list[Any]) -> list[Any]:
        return [self._jax.device_put(array.astype(self._dtype), self._device) for array in arrays]

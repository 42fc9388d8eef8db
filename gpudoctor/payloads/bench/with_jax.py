"""Runs the benchmark on JAX."""

from __future__ import annotations

import os
from typing import Any

import jax
import numpy

from .arrays import NumpyTrainer, compute_logits, make_mlp_arrays
from .runner import CPU_DEVICE, LEARNING_RATE, MOMENTUM, FrameworkRunner, ModelSpec, Placement, Trainer

_BACKENDS = {"rocm": "rocm", "cuda": "cuda", "metal": "mps", "sycl": "xpu", "oneapi": "xpu"}
"""The backend for each word that may be in the name or the version of a JAX platform.

The name alone is not enough, because JAX calls both CUDA and ROCm `gpu`.
"""


def connect(job: dict[str, Any]) -> FrameworkRunner:
    """Configure JAX for the job, and return its runner."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    platforms = os.environ.get("JAX_PLATFORMS")
    if job["backend"] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")  # The reference runs on the CPU.
    jax.config.update("jax_default_matmul_precision", "highest")  # This turns TF32 off.
    return _JaxRunner()


class _JaxRunner(FrameworkRunner):
    """Runs the MLP on one of JAX's local devices."""

    def __init__(self) -> None:
        self.version = jax.__version__
        self._jax_devices = jax.local_devices()
        if self._jax_devices[0].platform == "cpu":
            self.backend = "cpu"
            self.devices = [CPU_DEVICE]
        else:
            self.backend = _find_backend(self._jax_devices[0])
            self.devices = [{"name": device.device_kind} for device in self._jax_devices]

    def open_device(self, index: int) -> None:
        self._device = self._jax_devices[index]
        ones = jax.device_put(numpy.ones(8, "float32"), self._device)
        (ones + 1).block_until_ready()

    def make_trainer(self, model: ModelSpec, placement: Placement) -> Trainer:
        """Build an MLP with JAX, or with NumPy for float64."""
        if placement == "float64":
            return NumpyTrainer(model)
        if placement == "cpu":
            return _JaxTrainer(model, jax.devices("cpu")[0])
        return _JaxTrainer(model, self._device)


def _find_backend(device: Any) -> str:
    """Return gpudoctor's name for a device's backend, or JAX's name if gpudoctor has none."""
    description = f"{device.platform} {device.client.platform_version}".lower()
    for word, backend in _BACKENDS.items():
        if word in description:
            return backend
    return str(device.platform)


class _JaxTrainer:
    """Trains an MLP with a compiled step."""

    def __init__(self, model: ModelSpec, device: Any) -> None:
        parameters, inputs, labels = make_mlp_arrays(model)
        velocities = [numpy.zeros_like(array) for array in parameters]
        self._parameters = jax.device_put(parameters, device)
        self._velocities = jax.device_put(velocities, device)
        self._inputs = jax.device_put(inputs, device)
        self._labels = jax.device_put(labels, device)
        self._gradients: list[Any] = []

    def step(self) -> float:
        results = _run_step(self._parameters, self._velocities, self._inputs, self._labels)
        loss, self._gradients, self._parameters, self._velocities = jax.block_until_ready(results)
        return float(loss)

    def gradients(self) -> list[Any]:
        return [numpy.asarray(gradient) for gradient in self._gradients]


@jax.jit
def _run_step(parameters: list[Any], velocities: list[Any], inputs: Any, labels: Any) -> tuple[Any, ...]:
    """Return the loss, the gradients, and the parameters and velocities after one step of SGD with momentum."""
    loss, gradients = jax.value_and_grad(_compute_loss)(parameters, inputs, labels)
    new_parameters = []
    new_velocities = []
    for parameter, velocity, gradient in zip(parameters, velocities, gradients):
        new_velocity = MOMENTUM * velocity + gradient
        new_velocities.append(new_velocity)
        new_parameters.append(parameter - LEARNING_RATE * new_velocity)
    return loss, gradients, new_parameters, new_velocities


def _compute_loss(parameters: list[Any], inputs: Any, labels: Any) -> Any:
    """Return the mean cross-entropy."""
    log_probabilities = jax.nn.log_softmax(compute_logits(parameters, inputs, jax.nn.relu))
    return -(log_probabilities * labels).sum(1).mean()

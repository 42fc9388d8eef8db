"""Proves TensorFlow: trains a small network on the device, and compares every stage with the CPU."""

from __future__ import annotations

import os
from typing import Any

from .channel import Failure, report_errors, send
from .proving import (
    TRAINING_STEPS,
    check_stage,
    check_stages,
    flatten,
    import_framework,
    make_training_data,
    random_arrays,
    reject_software_device,
    require_intended_card,
)

_LEARNING_RATE = 0.002
_BACKENDS_WITH_XLA = ("cuda", "rocm", "cpu")
"""The other backends are plug-ins, which have no XLA."""


def main(job: dict[str, Any]) -> None:
    """Import TensorFlow, open the device, and train on it if the job asks for that."""
    with report_errors():
        # By default, TensorFlow takes all of the card's memory.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        tf = import_framework("tensorflow", job)

        send(stage="opening the device")
        device_type = "CPU" if job["backend"] == "cpu" else "GPU"
        send(device=_open_device(tf, device_type, job["accept"]))

        if job["train"]:
            tf.config.experimental.enable_tensor_float_32_execution(False)
            reference = _TensorFlowStages(tf, "CPU", "float64")
            device = _TensorFlowStages(tf, device_type, "float32")
            check_stages(reference=reference, device=device)
            if job["backend"] in _BACKENDS_WITH_XLA:
                _check_xla(tf, reference=reference, device=device)
        send(outcome="passed")


def _open_device(tf: Any, device_type: str, accept: dict[str, list[str]]) -> str:
    """Return the name of the first device of a type, or raise Failure if it is not the intended one."""
    devices = tf.config.list_physical_devices(device_type)
    if not devices:
        raise Failure("TensorFlow lists no GPU")
    if device_type == "CPU":
        tf.config.set_visible_devices([], "GPU")
        return "the CPU"
    details = tf.config.experimental.get_device_details(devices[0])
    name = details.get("device_name", "the GPU")
    if details.get("compute_capability"):
        major, minor = details["compute_capability"]
        require_intended_card(name, f"{major}{minor}", accept)
    reject_software_device(name)
    return str(name)


def _check_xla(tf: Any, *, reference: _TensorFlowStages, device: _TensorFlowStages) -> None:
    """Train under XLA, as Keras does by default.

    If XLA raises an error, that is only a caveat: the GPU is still useful without it.
    """
    try:
        check_stage(
            "training run under XLA", reference=reference.train, device=lambda: device.train(xla=True)
        )
    except tf.errors.OpError as error:
        last_line = str(error.message).strip().rpartition("\n")[2]
        send(caveat=f"XLA fails ({last_line[:200]}), so pass jit_compile=False to Keras")


class _TensorFlowStages:
    """Computes the stages on one device, in one precision."""

    def __init__(self, tf: Any, device_type: str, dtype: str) -> None:
        self._tf = tf
        self._device_type = device_type
        self._dtype = dtype

    def multiply_matrices(self) -> list[float]:
        with self._on_device():
            left, right = self._to_tensors(random_arrays((192, 257), (257, 130)))
            product = left @ right
        return self._read_results([product])

    def convolve(self) -> list[float]:
        with self._on_device():
            images, kernels = self._to_tensors(random_arrays((4, 24, 24, 8), (3, 3, 8, 16)))
            features = self._tf.nn.conv2d(images, kernels, 1, "SAME")
        return self._read_results([features])

    def compute_gradients(self) -> list[float]:
        with self._on_device():
            images, targets, weights = self._load_training_data()
            _, gradients = self._run_backward_pass(images, targets, weights)
        return self._read_results(gradients)

    def train(self, *, xla: bool = False) -> list[float]:
        """Train in graph mode, as Keras does, and return the loss of each step.

        Some plug-ins have given right results in eager mode and wrong ones in graph mode.
        """
        losses = []
        with self._on_device():
            images, targets, weights = self._load_training_data()
            step = self._tf.function(self._run_step, jit_compile=xla, autograph=False)
            for _ in range(TRAINING_STEPS):
                loss, weights = step(images, targets, weights)
                losses.append(loss)
        return self._read_results(losses)

    def _run_step(self, images: Any, targets: Any, weights: list[Any]) -> tuple[Any, list[Any]]:
        """Return the loss and the updated weights."""
        loss, gradients = self._run_backward_pass(images, targets, weights)
        return loss, [weight - _LEARNING_RATE * gradient for weight, gradient in zip(weights, gradients)]

    def _run_backward_pass(self, images: Any, targets: Any, weights: list[Any]) -> tuple[Any, list[Any]]:
        """Return the loss and the gradients of the weights."""
        tf = self._tf
        kernels, dense = weights
        with tf.GradientTape() as tape:
            tape.watch(weights)
            features = tf.tanh(tf.nn.conv2d(images, kernels, 1, "SAME"))
            outputs = tf.reshape(features, (images.shape[0], -1)) @ dense
            loss = tf.reduce_mean(tf.square(outputs - targets))
        return loss, tape.gradient(loss, weights)

    def _on_device(self) -> Any:
        return self._tf.device(f"/{self._device_type}:0")

    def _load_training_data(self) -> tuple[Any, Any, list[Any]]:
        images, targets, weights = make_training_data()
        images, targets = self._to_tensors([images, targets])
        return images, targets, self._to_tensors(weights)

    def _to_tensors(self, arrays: list[Any]) -> list[Any]:
        return [self._tf.constant(array.astype(self._dtype)) for array in arrays]

    def _read_results(self, results: list[Any]) -> list[float]:
        """Return the numbers of the results, or raise Failure if another device computed them.

        If a device has no kernel for an operation, TensorFlow silently runs it on the CPU.
        """
        if any(f"device:{self._device_type}:" not in result.device for result in results):
            raise Failure(f"TensorFlow computed on {results[0].device}, not on the {self._device_type}")
        return flatten(*results)

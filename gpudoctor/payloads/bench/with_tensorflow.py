"""Runs the benchmark on TensorFlow.

It does not use Keras, whose releases and backends vary separately from TensorFlow's.
"""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from ..channel import Failure
from .arrays import NumpyTrainer, compute_logits, make_mlp_arrays
from .runner import CPU_DEVICE, LEARNING_RATE, MOMENTUM, FrameworkRunner, ModelSpec, Placement, Trainer

_CPU = "/device:CPU:0"
_PLUGIN_BACKENDS = {"METAL": "mps", "DML": "directml"}
"""The backend for each name that a plug-in gives its devices."""


def connect(job: dict[str, Any]) -> FrameworkRunner:
    """Return TensorFlow's runner for the job."""
    if job["backend"] == "cpu":
        return _TensorFlowRunner(gpus=[])
    devices = tf.config.list_physical_devices()
    return _TensorFlowRunner(gpus=[device for device in devices if device.device_type in ("GPU", "XPU")])


class _TensorFlowRunner(FrameworkRunner):
    """Runs the MLP on one of the given GPUs, or on the CPU if there are none."""

    def __init__(self, gpus: list[Any]) -> None:
        self.version = tf.__version__
        self._gpus = gpus
        self._device = _CPU
        if gpus:
            self.backend = _find_backend(gpus[0])
            self.devices = [{"name": _read_name(gpu)} for gpu in gpus]
        else:
            self.backend = "cpu"
            self.devices = [CPU_DEVICE]

    def open_device(self, index: int) -> None:
        """Select a device, turn TF32 off, and check that a matrix product runs on that device."""
        if self._gpus:
            gpu = self._gpus[index]
            tf.config.set_visible_devices([gpu], gpu.device_type)
            # By default, TensorFlow takes nearly all of the card's memory at once.
            with contextlib.suppress(ValueError, RuntimeError):
                tf.config.experimental.set_memory_growth(gpu, True)
            self._device = f"/device:{gpu.device_type}:0"
        tf.config.experimental.enable_tensor_float_32_execution(False)

        with tf.device(self._device):
            product = tf.ones((8, 8)) @ tf.ones((8, 8))
        product.numpy()  # This waits for the device.
        if not product.device.endswith(self._device):
            raise Failure(f"TensorFlow ran a matrix product on {product.device}, not on {self._device}")

    def make_trainer(self, model: ModelSpec, placement: Placement) -> Trainer:
        """Build an MLP with TensorFlow, or with NumPy for float64."""
        if placement == "float64":
            return NumpyTrainer(model)
        if placement == "cpu":
            return _TensorFlowTrainer(model, _CPU)
        return _TensorFlowTrainer(model, self._device)


def _read_name(gpu: Any) -> str:
    details = tf.config.experimental.get_device_details(gpu)
    return str(details.get("device_name", gpu.name))


def _find_backend(gpu: Any) -> str:
    """Return gpudoctor's name for the backend that drives a GPU."""
    if gpu.device_type == "XPU":
        return "xpu"
    name = _read_name(gpu)
    if name in _PLUGIN_BACKENDS:
        return _PLUGIN_BACKENDS[name]
    if tf.test.is_built_with_rocm():
        return "rocm"
    return "cuda"


class _TensorFlowTrainer:
    """Trains an MLP in graph mode."""

    def __init__(self, model: ModelSpec, device: str) -> None:
        self._device = device
        parameters, inputs, labels = make_mlp_arrays(model)
        with tf.device(device):
            self._parameters = [tf.Variable(array) for array in parameters]
            self._velocities = [tf.Variable(array * 0) for array in parameters]
            self._inputs = tf.identity(inputs)
            self._labels = tf.identity(labels)
        self._gradients: list[Any] = []
        self._compiled_step = tf.function(self._run_step, autograph=False)

    def step(self) -> float:
        with tf.device(self._device):
            loss, self._gradients = self._compiled_step(self._inputs, self._labels)
        return float(loss)

    def gradients(self) -> list[Any]:
        return [gradient.numpy() for gradient in self._gradients]

    def _run_step(self, inputs: Any, labels: Any) -> tuple[Any, list[Any]]:
        """Take one step of SGD with momentum, and return the loss and the gradients."""
        with tf.GradientTape() as tape:
            logits = compute_logits(self._parameters, inputs, tf.nn.relu)
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
        gradients = tape.gradient(loss, self._parameters)
        updates = []
        for parameter, velocity, gradient in zip(self._parameters, self._velocities, gradients):
            new_velocity = velocity.assign(MOMENTUM * velocity + gradient)
            updates.append(parameter.assign_sub(LEARNING_RATE * new_velocity))
        # With this dependency, reading the loss waits for the whole step.
        with tf.control_dependencies(updates):
            return tf.identity(loss), gradients

"""Proves Keras: checks that it uses the intended framework, keeps its weights on the device, and learns.

The framework has passed its own proof before this one runs.
"""

from __future__ import annotations

import os
from typing import Any

from .channel import Failure, report_errors, send
from .proving import check_losses, import_framework, make_training_data


def main(job: dict[str, Any]) -> None:
    """Import Keras, and fit a small model with the framework that the job names as `provider`."""
    framework = job["provider"]
    with report_errors():
        _set_variables(framework)
        keras = import_framework("keras", job)
        if keras.backend.backend() != framework:
            raise Failure(f"Keras runs on {keras.backend.backend()}, not on {framework}")

        send(stage="fitting a model")
        model, losses = _fit_model(keras)
        check_losses(losses)

        device = _device_of(model.weights[0])
        if job["backend"] != "cpu" and "cpu" in device.lower():
            raise Failure(f"Keras keeps its weights on {device}")
        send(outcome="passed")


def _set_variables(framework: str) -> None:
    """Set the environment variables that Keras and its framework read when they start."""
    # By default, TensorFlow and JAX take most of the card's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # The proof tests the start-up hook's choice of framework, not this shell's.
    if os.environ.get("KERAS_BACKEND", framework) != framework:
        del os.environ["KERAS_BACKEND"]


def _fit_model(keras: Any) -> tuple[Any, list[float]]:
    """Train a small network, and return it with the loss of each epoch."""
    images, targets, _ = make_training_data()
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([layers.Conv2D(8, 3, activation="tanh"), layers.Flatten(), layers.Dense(10)])
    model.compile(keras.optimizers.Adam(1e-4), "mse", jit_compile=False)
    result = model.fit(images.astype("float32"), targets.astype("float32"), epochs=6, verbose=0)
    return model, [float(loss) for loss in result.history["loss"]]


def _device_of(weight: Any) -> str:
    """Return the name of the device that holds a weight, or an empty string if it is unknown."""
    if hasattr(weight, "path"):  # Keras 3 wraps the framework's own variable.
        weight = weight.value
    return str(getattr(weight, "device", ""))

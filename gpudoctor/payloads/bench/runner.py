"""Defines what the benchmark needs from a framework.

Each `with_NAME.py` has a function `connect(job)` that returns the FrameworkRunner for that framework.
"""

from __future__ import annotations

from typing import Any, Callable, Literal, NamedTuple, Protocol, Union

from .task import BenchTask

LEARNING_RATE = 0.002
MOMENTUM = 0.9
CPU_DEVICE = {"name": "CPU"}

Placement = Literal["device", "cpu", "float64"]
"""Where a model trains. `float64` is also on the CPU, but uses other kernels than float32 does."""


class MlpShape(NamedTuple):
    """The size of a multilayer perceptron with ReLU activations, and of its batch."""

    layer_sizes: tuple[int, ...]
    """The number of inputs, the width of each hidden layer, and the number of classes."""
    batch: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The number of inputs and of outputs of each linear layer."""
        return list(zip(self.layer_sizes, self.layer_sizes[1:]))

    @property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self.layers)


STANDARD_MLP = MlpShape(layer_sizes=(784, 1024, 1024, 10), batch=256)

ModelSpec = Union[str, MlpShape]
"""The name of a standard model, or an MLP of any size."""


class Trainer(Protocol):
    """Trains one model, which starts from the same weights and batch wherever it is placed."""

    def step(self) -> float:
        """Train for one step, wait for the device, and return the loss."""

    def gradients(self) -> list[Any]:
        """Return the gradients of the last step, as arrays on the CPU."""


class FrameworkRunner:
    """Lists one framework's devices, and runs models on one of them."""

    version: str
    backend: str
    devices: list[dict[str, Any]]
    """Each has a `name`, and whatever else the framework reports: `memory_bytes`, `slot`, `device_id`."""
    models: tuple[str, ...] = ("mlp",)
    measurements: dict[str, Callable[[Any, BenchTask], None]] = {}
    """The tasks that only this framework has."""

    @property
    def reference_placement(self) -> Placement:
        """Where to compute the numbers that the device's numbers are compared with."""
        return "float64" if self.backend == "cpu" else "cpu"

    def open_device(self, index: int) -> None:
        """Select a device, and check that it responds."""
        raise NotImplementedError

    def make_trainer(self, model: ModelSpec, placement: Placement) -> Trainer:
        """Build a model with its batch, and put both where `placement` says."""
        raise NotImplementedError

    def make_stress_load(self, task: BenchTask) -> Callable[[], float]:
        """Return a function that keeps the device busy, and returns the milliseconds of one unit of work."""
        trainer = self.make_trainer("mlp", "device")
        return lambda: min(task.time_repeatedly(trainer.step))

    def release_memory(self) -> None:
        """Give cached memory back to the driver between tasks."""

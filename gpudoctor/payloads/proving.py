"""Holds the steps that the proofs of all frameworks share."""

from __future__ import annotations

import importlib
import math
import os
import re
import sys
import sysconfig
from collections import Counter
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Protocol

from .channel import Failure, send
from .compare import TOLERANCE, relative_error, require_falling_loss

TRAINING_STEPS = 12
_SOFTWARE_DEVICE = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)


class ProofStages(Protocol):
    """Computes each stage of a proof on one device, always from the same inputs."""

    def multiply_matrices(self) -> list[float]:
        """Return the product of two matrices."""

    def convolve(self) -> list[float]:
        """Return the convolution of a batch of images."""

    def compute_gradients(self) -> list[float]:
        """Return the gradients of a small network."""

    def train(self) -> list[float]:
        """Train the small network, and return the loss of each step."""


def import_framework(name: str, job: dict[str, Any]) -> Any:
    """Import a framework. If the job sets `own`, it must be the one in this Python's site-packages."""
    if job["bytecode"]:
        write_bytecode_only_below(sys.prefix)
    send(stage=f"importing {name}")
    module = importlib.import_module(name)
    if job["own"] and not _is_in_site_packages(module):
        raise Failure(f"another {name} comes first on the path (see PYTHONPATH): {module.__file__}")
    return module


def check_stages(*, reference: ProofStages, device: ProofStages) -> None:
    """Run every stage on the CPU and on the device, and raise Failure at the first that differs."""
    check_stage("matrix product", reference=reference.multiply_matrices, device=device.multiply_matrices)
    check_stage("convolution", reference=reference.convolve, device=device.convolve)
    check_stage("backward pass", reference=reference.compute_gradients, device=device.compute_gradients)
    losses = check_stage("training run", reference=reference.train, device=device.train)
    check_losses(losses)


def check_stage(
    stage: str, *, reference: Callable[[], list[float]], device: Callable[[], list[float]]
) -> list[float]:
    """Return the device's numbers if they match the reference's, else raise Failure.

    The reference is in float64, so that a proof of the CPU also compares two different kernels.
    """
    send(stage=stage)
    expected = reference()
    actual = device()
    error = relative_error(actual, expected)
    send(check=stage, error=error)
    if not math.isfinite(error):
        raise Failure(f"the {stage} holds NaN or infinity", "wrong-results")
    if error > TOLERANCE:
        raise Failure(f"the {stage} differs from the CPU's by {error:.1%}", "wrong-results")
    return actual


def check_losses(losses: list[float]) -> None:
    """Send the first and the last loss, and raise Failure unless the loss fell."""
    send(first_loss=losses[0], last_loss=losses[-1])
    require_falling_loss(losses)


def reject_software_device(name: str) -> None:
    """Raise Failure for a software rasteriser, which is slower than the CPU, unless the user asked for it."""
    requested = os.environ.get("GPUDOCTOR_VULKAN_DEVICE", "").lower()
    if requested and requested in name.lower():
        return
    if _SOFTWARE_DEVICE.search(name):
        raise Failure(f"it would run on {name}, which is the CPU")


def require_intended_card(name: str, capability: str, accept: dict[str, list[str]]) -> None:
    """Raise Failure if a CUDA compute capability, such as `86`, is known and is not an accepted one."""
    accepted = [arch for arch in accept.get("arch", ()) if arch.startswith("sm_")]
    if accepted and capability and f"sm_{capability}" not in accepted:
        raise Failure(f"device 0 is {name}, which is not the intended card")


def random_arrays(*shapes: tuple[int, ...]) -> list[Any]:
    """Return a float64 NumPy array for each shape, with the same normal random numbers on every call.

    float32 holds the numbers exactly, so that the device and the reference start from the same ones.
    """
    import numpy

    generator = numpy.random.RandomState(0)
    return [generator.standard_normal(shape).astype("float32").astype("float64") for shape in shapes]


def make_training_data() -> tuple[Any, Any, list[Any]]:
    """Return images (NHWC), targets, and the weights of a network: a convolution, tanh and a dense layer."""
    images, targets, kernels, dense = random_arrays(
        (16, 16, 16, 3), (16, 10), (3, 3, 3, 8), (16 * 16 * 8, 10)
    )
    return images, targets, [kernels / 8, dense / 32]


def flatten(*arrays: Any) -> list[float]:
    """Return all the numbers of the arrays as one list."""
    import numpy

    numbers: list[float] = []
    for array in arrays:
        numbers += numpy.asarray(array, "float64").ravel().tolist()
    return numbers


def _is_in_site_packages(package: Any) -> bool:
    parent = os.path.dirname(os.path.dirname(package.__file__ or ""))
    return os.path.realpath(parent) == os.path.realpath(sysconfig.get_path("purelib"))


def write_bytecode_only_below(prefix: str) -> None:
    """Let Python write bytecode below `prefix`, and nowhere else.

    The standard library may be in a conda environment, which must stay as it is.
    """
    set_data = SourceFileLoader.set_data

    def set_data_below_prefix(loader: SourceFileLoader, path: str, *arguments: Any, **keywords: Any) -> None:
        if path.startswith(prefix + os.sep):
            set_data(loader, path, *arguments, **keywords)

    SourceFileLoader.set_data = set_data_below_prefix  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False


def count_bridge_fallbacks() -> Counter[str]:
    """Return how often each operation has run on the CPU under the Vulkan bridge of any release."""
    bridge = sys.modules.get("_gpudoctor.bridge.fallbacks")
    if bridge is None:
        return Counter()
    return Counter(bridge._counts)

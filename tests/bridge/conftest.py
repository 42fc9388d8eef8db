from __future__ import annotations

import functools
import os
import subprocess
from pathlib import Path

import pytest

INHERITED_SETTINGS = ("CUDA_VISIBLE_DEVICES", "GPUDOCTOR_BRIDGE", "TORCHVULKAN_STRICT", "USE_HUB_KERNELS")


def run_with_bridge(
    *command: object, timeout: int = 600, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Run a Python that has the bridge, on lavapipe. Other keyword arguments are environment variables."""
    environment = {name: value for name, value in os.environ.items() if name not in INHERITED_SETTINGS}
    environment.update({"GPUDOCTOR_VULKAN_DEVICE": "llvmpipe", **variables})
    return subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=timeout, check=False
    )


@pytest.fixture(scope="session")
def run_bridged(vulkan_python: Path):
    """`run_with_bridge` for the environment that the tests share."""
    return functools.partial(run_with_bridge, vulkan_python)

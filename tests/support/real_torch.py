"""Real torch and torchvulkan, installed by gpudoctor itself and running on Mesa's lavapipe."""

import json
import os
import subprocess
import sys

import pytest
from filelock import FileLock

TORCH = "torch==2.13.0"
OTHER_WHEELS = ("torchvulkan==0.2.1", "numpy")
WHEELS = (TORCH, *OTHER_WHEELS)
ON_LAVAPIPE = {"GPUDOCTOR_VULKAN_DEVICE": "llvmpipe"}

_HOW_TO_GET_THE_CPU_BUILD = (
    "To run these tests, set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu for one run. "
    "It downloads about 200 MB, and keeps them in .pytest_cache."
)


def pytest_configure(config):
    """Share Mesa's compiled shaders, also among the tests that have a cache directory of their own.

    Compiling them is over a third of the time that a proof takes on lavapipe.
    """
    if hasattr(config, "cache"):  # `-p no:cacheprovider` removes it
        os.environ.setdefault("MESA_SHADER_CACHE_DIR", str(config.cache.mkdir("shaders")))


def gpudoctor(*arguments, cwd=None, stdin="", **variables):
    """Run the command line in a process of its own. Keyword arguments are environment variables."""
    environment = dict(os.environ)
    environment.pop("VIRTUAL_ENV", None)
    environment.pop("CONDA_PREFIX", None)
    environment.update(variables)
    command = [sys.executable, "-m", "gpudoctor", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, check=False
    )


def download_wheels(directory):
    """Download the wheels from wherever pip is set up to look, or skip the test. In CI, fail it instead.

    Only torch's CPU build will do. For Linux, PyPI has the CUDA build alone, which brings several GB.
    """
    torch = f"{TORCH}+cpu" if sys.platform == "linux" else TORCH
    command = [sys.executable, "-m", "pip", "download", "--quiet", "-d", directory, torch, *OTHER_WHEELS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return
    error = done.stderr.strip().rpartition("\n")[2]
    message = f"pip cannot get {torch} and torchvulkan ({error}). {_HOW_TO_GET_THE_CPU_BUILD}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


@pytest.fixture(scope="session")
def wheelhouse(pytestconfig):
    """The directory with the real wheels. They are downloaded once, and kept in pytest's cache."""
    directory = pytestconfig.cache.mkdir(f"wheels-{sys.implementation.cache_tag}")
    with FileLock(directory.with_suffix(".lock")):
        marker = directory / "complete"
        if not marker.exists() or marker.read_text() != str(WHEELS):
            download_wheels(directory)
            marker.write_text(str(WHEELS))
    return directory


def install_for_vulkan(directory, wheelhouse):
    """Make DIRECTORY/.venv with `gpudoctor install`, and return the JSON that it prints."""
    arguments = ["torch", "--backend", "vulkan", "--yes", "--offline", "--find-links", wheelhouse, "--json"]
    done = gpudoctor("install", *arguments, cwd=directory, PIP_CONFIG_FILE=os.devnull, **ON_LAVAPIPE)
    assert done.returncode == 0, f"{done.stderr}\nThese tests need Mesa's lavapipe (mesa-vulkan-drivers)."
    return done.stdout


@pytest.fixture(scope="session")
def vulkan_install(wheelhouse, tmp_path_factory):
    """The directory in which `gpudoctor install` has made ./.venv, and what it printed. Workers share it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    directory = shared / "real-torch"
    directory.mkdir(exist_ok=True)
    result = directory / "install.json"
    with FileLock(directory / "lock"):
        if not result.exists():
            result.write_text(install_for_vulkan(directory, wheelhouse))
    return directory, json.loads(result.read_text())


@pytest.fixture(scope="session")
def vulkan_python(vulkan_install):
    return vulkan_install[0] / ".venv/bin/python"

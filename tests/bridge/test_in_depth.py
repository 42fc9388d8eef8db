"""Opt-in: torch's own operator samples, and the libraries that the manual names. They need PyPI and Hugging Face."""

import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.bridge.conftest import run_with_bridge
from tests.support.real_torch import install_for_vulkan

pytestmark = [pytest.mark.heavy, pytest.mark.real_torch, pytest.mark.timeout(3600)]

HERE = Path(__file__).parent
LIBRARIES = ("transformers==5.27.1", "peft==0.22.0", "accelerate==1.16.0", "lightning==2.6.6", "expecttest")


@pytest.fixture(scope="module")
def python(wheelhouse, tmp_path_factory):
    """The Python of an environment with the bridge and the libraries. It is not the one that other tests share."""
    directory = tmp_path_factory.mktemp("bridge-libraries")
    install_for_vulkan(directory, wheelhouse)
    path = directory / ".venv/bin/python"
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", path, *LIBRARIES], check=True)
    return path


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--without-float16"], id="every-type"),
        pytest.param(["--dtypes", "float16"], id="the-drivers-float16"),
    ],
)
def test_operators_agree_with_the_cpu(python, options):
    process = run_with_bridge(python, HERE / "operator_sweep.py", *options, timeout=3000)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    "name", ["trainer", "pipeline", "lightning", "accelerate", "smollm-bfloat16", "smollm-float16"]
)
def test_libraries_match_the_cpu_with_no_fallback(python, name):
    process = run_with_bridge(python, HERE / "library_checks.py", name, timeout=3000, TORCHVULKAN_STRICT="1")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Disabling autocast" not in process.stderr

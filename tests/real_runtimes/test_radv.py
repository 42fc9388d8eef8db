"""The probes, the bridge and the proof on Mesa's real RADV driver. Its shaders compile, but nothing runs."""

import os
import venv

import pytest

from tests.real_runtimes.support import GPUDOCTOR, HERE, error_codes, on_machine, read_json, runtime_file

pytestmark = pytest.mark.real_runtime


def with_radv(chip, *command, **variables):
    runtime_file("mesa", "vulkan")
    return on_machine("rx580", HERE / "vulkan/with-radv", chip, *command, **variables)


@pytest.fixture(scope="module")
def python(wheelhouse, tmp_path_factory):
    """An environment that gpudoctor has set up for an RX 580, going by what RADV says about the chip."""
    prefix = tmp_path_factory.mktemp("radv") / "venv"
    venv.create(prefix, symlinks=True)
    options = ("--yes", "--no-verify", "--offline", "--find-links", wheelhouse, "--python", prefix, "--json")
    done = with_radv("polaris10", *GPUDOCTOR, "install", "torch", *options, PIP_CONFIG_FILE=os.devnull)
    assert done.returncode == 0, done.stderr
    assert read_json(done)["installed"]["backend"] == "vulkan"
    return prefix / "bin/python"


def test_the_proof_rejects_a_card_that_computes_nothing(python):
    result = read_json(with_radv("polaris10", *GPUDOCTOR, "check", "--deep", "--json", "--python", python))
    assert "POLARIS10" in result["proof"]["device"]
    assert error_codes(result) == ["proof-wrong-results"]


@pytest.mark.parametrize("chip", ["polaris10", "vega10", "navi10"])
def test_every_shader_of_the_benchs_models_compiles(python, chip):
    errors = read_json(with_radv(chip, python, HERE / "vulkan/compile_shaders.py", TORCHVULKAN_STRICT="1"))
    assert errors == dict.fromkeys(("linear", "mlp", "cnn", "transformer"))

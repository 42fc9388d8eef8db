"""The proof and the bench on PyPI's real CUDA torch, over a stand-in for the CUDA runtime."""

import pytest

from tests.real_runtimes.support import GPUDOCTOR, HERE, error_codes, on_machine, read_json, runtime_file

pytestmark = pytest.mark.real_runtime

WITH_CUDA = HERE / "cuda/with-cuda"


@pytest.fixture
def python():
    runtime_file("fake_cudart.so", "cuda")
    return runtime_file("cuda/bin/python", "cuda")


def gpudoctor(machine, python, *arguments, **variables):
    command = (WITH_CUDA, *GPUDOCTOR, *arguments, "--json", "--python", python)
    return read_json(on_machine(machine, *command, **variables))


def test_the_proof_passes_on_a_card_that_the_wheel_has_code_for(python):
    result = gpudoctor("rtx5090", python, "check", "--deep")
    proof = result["proof"]
    assert (proof["outcome"], proof["device"], error_codes(result)) == (
        "passed",
        "NVIDIA GeForce RTX 5090",
        [],
    )
    statuses = {name: capability["status"] for name, capability in proof["capabilities"].items()}
    assert (statuses["float16"], statuses["bfloat16"]) == ("works", "works")
    # The stand-in has neither, so they must not be reported as working.
    assert "works" not in (statuses["fused_attention"], statuses["triton"])


def test_the_diagnosis_and_the_wheel_agree_that_it_has_no_code_for_pascal(python):
    result = gpudoctor("gtx1080ti", python, "check", "--deep")
    assert error_codes(result)[0] == "torch-arch-not-in-build"
    assert result["proof"]["outcome"] == "failed"
    assert "no kernel image" in result["proof"]["detail"]


def test_the_diagnosis_and_nvidias_runtime_agree_that_the_driver_is_too_old(python):
    """This runs without the stand-in, so the error is that of NVIDIA's own runtime."""
    command = (*GPUDOCTOR, "check", "--deep", "--json", "--python", python)
    result = read_json(on_machine("rtx3090-driver535", *command))
    assert error_codes(result)[0] == "torch-driver-too-old"
    assert "too old" in result["proof"]["detail"]


def test_a_full_card_is_not_blamed_on_the_build(python):
    result = gpudoctor("rtx5090", python, "check", "--deep", FAKE_CUDA_FREE_MIB="1")
    assert "out of memory" in result["proof"]["detail"]
    assert result["findings"]
    assert not any("gpudoctor install" in finding["fix"] for finding in result["findings"])


def test_the_bench_trains_and_checks_its_numbers(python):
    result = gpudoctor("rtx5090", python, "bench", "--quick", "--only", "linear")
    assert (result["backend"], result["correct"]) == ("cuda", True)
    assert [workload["outcome"] for workload in result["workloads"]] == ["passed"]

"""Advice fits the program, the versions and the system."""

import re

import pytest

from gpudoctor.explain import explain, placeholders


@pytest.fixture
def advice(catalog, machine_of):
    def ask(text, **description):
        findings = explain(text, machine_of(**description), catalog)
        assert findings
        return " ".join(f"{finding.title} {finding.fix}" for finding in findings)

    return ask


@pytest.mark.parametrize(
    ("text", "card"),
    [
        ("RuntimeError: CUDA error: unknown error", "RTX 3060"),
        ("RuntimeError: Found no NVIDIA driver on your system.", "RTX 3060"),
        ("RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)", "RTX 3060"),
        ('could not select device driver "" with capabilities: [[gpu]]', "RTX 3060"),
        ("RuntimeError: No HIP GPUs are available", "RX 7900 XTX"),
        ("Memory access fault by GPU node-1", "RX 7900 XTX"),
        ("RuntimeError: UR error", "Arc A770"),
    ],
)
def test_windows_gets_no_commands_of_linux(text, card, advice):
    assert not re.search(r"`(sudo|unset|export) ", advice(text, gpus=[card], os="windows"))


@pytest.mark.parametrize(
    "text",
    [
        "ollama[812]: CUDA error: no kernel image is available for execution on the device",
        "ggml-cuda.cu:88: CUDA error: the provided PTX was compiled with an unsupported toolchain",
        "faster_whisper/transcribe.py\nRuntimeError: Library libcublas.so.12 is not found or cannot be loaded",
    ],
)
def test_a_program_without_torch_is_not_told_to_install_it(text, advice):
    assert "install torch" not in advice(text, gpus=["RTX 3060"])


def test_the_command_that_failed_is_not_advised(advice):
    error = "AssertionError: Torch not compiled with CUDA enabled"
    assert "gpudoctor install torch" in advice(error, gpus=["RTX 3060"])
    assert "gpudoctor install torch" not in advice(
        f"$ gpudoctor install torch --yes\n{error}", gpus=["RTX 3060"]
    )


def test_a_companion_is_named_with_the_release_for_the_installed_torch(advice):
    text = "RuntimeError: operator torchvision::nms does not exist"
    assert "torchvision==0.22.1" in advice(text, gpus=["RTX 3060"], torch="2.7.1+cu126")


def test_a_current_driver_is_not_called_old(catalog, machine_of):
    text = "Driver Version: 610.10\nCUDA driver version is insufficient for CUDA runtime version"
    findings = explain(text, machine_of(["RTX 3060"]), catalog)
    assert findings
    assert "driver-older-than-build" not in {finding.code for finding in findings}


@pytest.mark.parametrize(
    ("question", "command"),
    [
        ("Why is my GPU slower than the CPU?", "gpudoctor bench"),
        ("How do I know if torch is using my GPU?", "gpudoctor check --deep"),
    ],
)
def test_a_question_gets_the_command_that_answers_it(question, command, advice):
    assert command in advice(question)


def test_a_misspelt_placeholder_is_refused():
    with pytest.raises(ValueError, match="unknown placeholder"):
        placeholders.check_spelling("Run `pip install {partnr}`.")


PTXAS = "ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'"
CODEGEN = "triton.runtime.errors.PTXASError: PTXAS error: Internal Triton PTX codegen error"
IMPORTING_TORCH = 'File "/v/site-packages/torch/__init__.py", line 4, in <module>\n'


@pytest.mark.parametrize(
    ("text", "card", "expected"),
    [
        (f"{CODEGEN}\n`ptxas` stderr:\n{PTXAS}", "GB10", "TRITON_PTXAS_PATH"),
        (f"{PTXAS}\n{CODEGEN}", "GB10", "TRITON_PTXAS_PATH"),
        (
            "RuntimeError: Triton only supports CUDA 10.0 or higher, but got CUDA version: 13.0",
            "RTX 4090",
            "Triton is older",
        ),
        ("'sm_120' is not a recognized processor for this target", "RTX 5070", "Triton is older"),
        (
            "ImportError: /a/_ops.so: undefined symbol: _ZSt28__throw_bad_array_new_lengthv",
            "RTX 4090",
            "libstdcxx",
        ),
        (
            "ImportError: /a/_ops.so: undefined symbol: _ZNSt15__exception_ptr13exception_ptr10_M_releaseEv",
            "RTX 4090",
            "libstdcxx",
        ),
        ('RuntimeError: Native API failed.\ninvalid_kernel("uses-fp64-math")', "Arc A750", "no float64"),
        (
            f"{IMPORTING_TORCH}ImportError: librocprofiler-sdk.so.1: cannot open shared object file",
            "RX 7600",
            "torch's own copy",
        ),
    ],
)
def test_the_first_advice_is_for_the_part_that_is_at_fault(text, card, expected, catalog, machine_of):
    first = explain(text, machine_of(gpus=[card]), catalog)[0]
    assert expected in f"{first.title} {first.fix}"


def test_a_file_in_a_package_is_not_blamed_on_its_namesake_in_triton(advice):
    error = "ImportError: /src/vllm/cuda_utils.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"
    assert "triton" not in advice(error, gpus=["RTX 4090"])


@pytest.mark.parametrize("pip", ["pip", "pip3"])
def test_a_failed_pip_command_is_not_advised_under_either_name(advice, pip):
    error = "A module that was compiled using NumPy 1.x cannot be run in NumPy 2.1.0"
    assert 'pip install "numpy<2"' in advice(error)
    assert 'pip install "numpy<2"' not in advice(f"$ {pip} install 'numpy<2'\n{error}")

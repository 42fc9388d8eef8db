"""TF32 is off wherever float32 is compared with the CPU, or a healthy NVIDIA card would fail.

No CPU has TF32, so these tests watch the settings instead of the numbers.
"""

import sys
from unittest.mock import MagicMock

import pytest

from gpudoctor.payloads import proof_jax, proof_onnxruntime, proof_tensorflow
from gpudoctor.proof import prove, run_payload
from tests.support.machines import put

TURN_ON_AND_WATCH = """
import os, sys
if "launch" in sys.argv[0]:
    import torch
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.allow_tf32 = True
    multiply = torch.Tensor.__matmul__

    def watched_multiply(left, right):
        settings = [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
        is_on = any(settings) or "NVIDIA_TF32_OVERRIDE" in os.environ
        with open({log!r}, "a") as log:
            print("on" if is_on else "off", file=log)
        return multiply(left, right)

    torch.Tensor.__matmul__ = watched_multiply
"""

JOB = {"backend": "cuda", "accept": {}, "train": True}


@pytest.fixture
def tf32_log(tmp_path, monkeypatch):
    """Starts each payload with TF32 on, and logs whether it is still on at each of torch's matrix products."""
    log = tmp_path / "tf32.log"
    put(tmp_path, "sitecustomize.py", TURN_ON_AND_WATCH.format(log=str(log)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setenv("GPUDOCTOR_BRIDGE", "0")
    return log


@pytest.mark.real_torch
def test_the_proof_of_torch(vulkan_python, tf32_log):
    assert prove(vulkan_python, "cpu", {}).outcome == "passed"
    assert set(tf32_log.read_text().split()) == {"off"}


@pytest.mark.real_torch
def test_the_benchmark_of_float32(vulkan_python, tf32_log):
    job = {
        "framework": "torch",
        "backend": "cpu",
        "gpu_expected": False,
        "index": 0,
        "chosen": [],
        "tasks": ["fp32"],
        "not_on_cpu": [],
        "quick": True,
        "seconds": 0.01,
    }
    result = run_payload(vulkan_python, "bench", job, 120, lambda stage: None)
    assert any(message.get("tflops") for message in result.messages), result.log
    assert set(tf32_log.read_text().split()) == {"off"}


def run_until_first_stage(payload, monkeypatch):
    """Run a proof on a mock of its framework, and return the mock as it was when the first stage began."""
    framework = MagicMock()
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(payload, "send", MagicMock())
    monkeypatch.setattr(payload, "import_framework", lambda name, job: framework)
    monkeypatch.setattr(payload, "_open_device", MagicMock())
    monkeypatch.setattr(payload, "check_stages", lambda **stages: sys.exit())
    with pytest.raises(SystemExit):
        payload.main(JOB)
    return framework


def test_the_proof_of_tensorflow(monkeypatch):
    tensorflow = run_until_first_stage(proof_tensorflow, monkeypatch)
    tensorflow.config.experimental.enable_tensor_float_32_execution.assert_called_once_with(False)


def test_the_proof_of_jax(monkeypatch):
    jax = run_until_first_stage(proof_jax, monkeypatch)
    jax.config.update.assert_any_call("jax_default_matmul_precision", "highest")


def test_the_proof_of_onnx_runtime():
    provider = "CUDAExecutionProvider"
    runtime = MagicMock()
    runtime.get_available_providers.return_value = [provider]
    runtime.InferenceSession.return_value.get_providers.return_value = [provider]
    proof_onnxruntime._create_session(runtime, provider, b"")
    assert runtime.InferenceSession.call_args.kwargs["providers"] == [(provider, {"use_tf32": "0"})]

"""The proof of torch: its transformer stages, its tests of optional features, and how its child may end."""

import os
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from gpudoctor import proof
from gpudoctor.payloads.bytecode import _usable_cores
from gpudoctor.proof import BuildDevice, prove
from tests.support.machines import put
from tests.support.real_torch import ON_LAVAPIPE
from tests.support.wheels import make_torch

PYTHON = Path(sys.executable)

TORCHVISION_WITHOUT_KERNELS = """
import types

def nms(boxes, scores, iou_threshold):
    if boxes._is_tested:
        raise NotImplementedError("Could not run 'torchvision::nms' on this device")
    return boxes

ops = types.SimpleNamespace(nms=nms)
"""

TRITON = """
class Kernel:
    def __getitem__(self, grid):
        return self.launch

    def launch(self, source, result):
        {launch}

def jit(function):
    return Kernel()
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a stand-in CUDA build with some behaviour on the path, with any other files."""

    def stand_in(behaviour="works", files=None):
        with zipfile.ZipFile(make_torch(tmp_path / "wheels", "2.14.1+cu126", behaviour)) as wheel:
            wheel.extractall(tmp_path)
        for name, text in (files or {}).items():
            put(tmp_path, name, text)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("STAND_IN_CARD", "sm_86")
    monkeypatch.setenv("STAND_IN_LOG", os.devnull)
    return stand_in


def statuses(verdict):
    return {name: capability.status for name, capability in verdict.capabilities.items()}


def test_a_bmm_that_needs_a_compiler_fails_the_proof(stand_in, monkeypatch):
    stand_in("no-compiler")
    verdict = prove(PYTHON, "cuda", {}, capabilities=True)
    assert (verdict.outcome, verdict.stage, verdict.capabilities) == ("failed", "outer product", {})
    assert "Traceback" in verdict.output

    monkeypatch.setenv("TORCH_DISABLE_NATIVE_JIT", "1")
    assert prove(PYTHON, "cuda", {}).outcome == "passed"


def test_torchvision_must_run_on_the_card(stand_in):
    stand_in(files={"torchvision.py": TORCHVISION_WITHOUT_KERNELS})
    verdict = prove(PYTHON, "cuda", {}, imports=["torchvision"])
    assert (verdict.outcome, verdict.stage) == ("failed", "torchvision operator")

    # Older releases have no such kernels for Metal, and no other build would have them either.
    verdict = prove(PYTHON, "mps", {}, imports=["torchvision"])
    assert verdict.outcome == "passed"
    assert verdict.detail.endswith("run only on the CPU")


@pytest.mark.parametrize(
    ("behaviour", "status"),
    [
        ("crash-float16", "crashed"),
        ("hang-float16", "hung"),
        ("fail-float16", "failed"),
        ("full-float16", "untested"),
        ("wrong-float16", "wrong-results"),
    ],
)
def test_a_faulty_capability_spares_the_proof_and_the_other_tests(stand_in, behaviour, status):
    stand_in(behaviour)
    verdict = prove(PYTHON, "cuda", {}, capabilities=True, timeout=2)
    assert verdict.outcome == "passed"
    assert verdict.detail.startswith("trained on Stand-in GPU")
    assert statuses(verdict) == {
        "float16": status,
        "bfloat16": "works",
        "fused_attention": status,
        "triton": "absent",
    }


@pytest.mark.parametrize(
    ("launch", "status"),
    [
        ("pass", "works"),
        ("raise RuntimeError('Failed to find C compiler')", "absent"),
        ("result._is_wrong = True", "wrong-results"),
        ("import os; os.abort()", "crashed"),
        ("import atexit, os; atexit.register(os.abort)", "works"),
    ],
)
def test_triton_never_fails_the_proof(stand_in, launch, status):
    stand_in(files={"triton/__init__.py": TRITON.format(launch=launch), "triton/language.py": ""})
    verdict = prove(PYTHON, "cuda", {}, capabilities=True)
    assert (verdict.outcome, statuses(verdict)["triton"]) == ("passed", status)


def test_a_hang_at_exit_passes_without_the_full_wait(stand_in, monkeypatch):
    stand_in("hang-at-exit")
    monkeypatch.setattr(proof, "_EXIT_TIMEOUT_S", 0.2)
    verdict = prove(PYTHON, "cuda", {}, capabilities=True, timeout=3600)
    assert (verdict.outcome, statuses(verdict)["float16"]) == ("passed", "works")
    assert "hung at exit" in verdict.detail


def test_a_crash_at_exit_still_fails(stand_in):
    stand_in(files={"numpy.py": "import atexit, os\natexit.register(os.abort)\nzeros = int\n"})
    assert prove(PYTHON, "cuda", {}, imports=["numpy"], capabilities=True).outcome == "crashed"


def test_a_wrong_device_0_comes_with_the_builds_own_devices(stand_in, monkeypatch):
    stand_in()
    monkeypatch.setenv("STAND_IN_BUSES", "0a,03")
    verdict = prove(PYTHON, "cuda", {"bus": ["03"]})
    assert verdict.outcome == "failed"
    assert verdict.devices == (
        BuildDevice(0, "Stand-in GPU", {"arch": "sm_86", "bus": "0a"}, intended=False),
        BuildDevice(1, "Stand-in GPU", {"arch": "sm_86", "bus": "03"}, intended=True),
    )


@pytest.mark.skipif(_usable_cores() < 2, reason="with one core, nothing is compiled in the background")
def test_a_second_process_compiles_what_the_optimizer_will_import(tmp_path):
    venv.create(tmp_path, symlinks=True)
    site_packages = next(tmp_path.glob("lib/*/site-packages"))
    with zipfile.ZipFile(make_torch(tmp_path / "wheels", "2.14.1+cpu")) as wheel:
        wheel.extractall(site_packages)
    put(site_packages, "torch/_dynamo/variables/tensor.py", "raise SystemExit('compiled, never run')")

    assert prove(tmp_path / "bin/python", "cpu", {}).outcome == "passed"
    assert list(site_packages.rglob("*.pyc")) == []
    assert prove(tmp_path / "bin/python", "cpu", {}, bytecode=True).outcome == "passed"
    assert len(list(site_packages.glob("torch/_dynamo/variables/__pycache__/tensor.*.pyc"))) == 1


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Wraps one of real torch's functions in the proof's child. `real` is the original's result."""

    def plant(function, result):
        code = (
            "import sys\n"
            "if 'launch' in sys.argv[0]:\n"
            "    import torch\n"
            f"    original = {function}\n"
            "    def planted(first, *arguments, **keywords):\n"
            "        real = original(first, *arguments, **keywords)\n"
            f"        return {result}\n"
            f"    {function} = planted\n"
        )
        put(tmp_path, "sitecustomize.py", code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    for name, value in ON_LAVAPIPE.items():
        monkeypatch.setenv(name, value)
    return plant


@pytest.mark.real_torch
def test_real_attention_with_a_wrong_gradient_fails(vulkan_python, plant):
    """The fault is there in every dtype, so a reference that used the same function would hide it."""
    plant("torch.nn.functional.scaled_dot_product_attention", "real + (real - real.detach()) * 0.05")
    verdict = prove(vulkan_python, "cpu", {})
    assert (verdict.outcome, verdict.stage) == ("wrong-results", "attention")


@pytest.mark.real_torch
def test_real_half_precision_is_told_from_wrong_numbers(vulkan_python, plant):
    plant("torch.nn.functional.linear", "real * 1.1 if first.dtype == torch.bfloat16 else real")
    verdict = prove(vulkan_python, "cpu", {}, capabilities=True)
    assert (verdict.outcome, statuses(verdict)) == (
        "passed",
        {"float16": "works", "bfloat16": "wrong-results", "fused_attention": "works", "triton": "absent"},
    )


@pytest.mark.real_torch
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("function", "result", "outcome", "stage"),
    [
        ("torch.bmm", "1 / 0 if first.is_cuda and first.shape[2] == 1 else real", "failed", "outer product"),
        ("torch.nn.functional.scaled_dot_product_attention", "real * 1.05", "wrong-results", "attention"),
        (
            "torch.nn.functional.layer_norm",
            "real * (1 + 0.05 * first.is_cuda)",
            "wrong-results",
            "transformer's backward pass",
        ),
    ],
)
def test_planted_faults_fail_through_the_bridge(vulkan_python, plant, function, result, outcome, stage):
    plant(function, result)
    verdict = prove(vulkan_python, "vulkan", {})
    assert (verdict.outcome, verdict.stage) == (outcome, stage)

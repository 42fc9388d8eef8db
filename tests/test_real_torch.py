"""The main job with real torch and real torchvulkan, computing on lavapipe."""

import json
import os
import subprocess

import pytest

from gpudoctor.proof import prove
from tests.support.machines import put
from tests.support.real_torch import ON_LAVAPIPE, gpudoctor

pytestmark = pytest.mark.real_torch

TRAIN = """
import torch
device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.linspace(-1, 1, 32, device=device).unsqueeze(1)
model = torch.nn.Linear(1, 1).to(device)
optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(40):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
    optimiser.step()
print(model.weight.untyped_storage().device.type, round(model.weight.item(), 2), round(model.bias.item(), 2))
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Runs a statement after torch and the bridge have loaded, in every Python that the test starts."""

    def plant(statement):
        put(
            tmp_path,
            "sitecustomize.py",
            f"import sys\nif 'launch' in sys.argv[0]:\n    import torch\n    {statement}",
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    monkeypatch.setenv(*next(iter(ON_LAVAPIPE.items())))
    return plant


def test_the_install_is_proven_and_a_plain_script_trains(vulkan_install, vulkan_python):
    (attempt,) = vulkan_install[1]["attempts"]
    assert (attempt["backend"], attempt["outcome"]) == ("vulkan", "passed")
    assert "trained on llvmpipe" in attempt["detail"]
    assert (
        subprocess.check_output([vulkan_python, "-c", TRAIN], env=os.environ | ON_LAVAPIPE, text=True)
        == "vulkan 3.0 1.0\n"
    )


def test_check_and_report_see_the_build(vulkan_python):
    checked = json.loads(gpudoctor("check", "--json", "--python", vulkan_python, **ON_LAVAPIPE).stdout)
    assert (checked["schema"], checked["torch"]["backend"]) == (1, "vulkan")
    report = gpudoctor("report", "--python", vulkan_python).stdout
    assert "trained on llvmpipe" in report
    assert (
        json.loads(gpudoctor("check", "--json", "--from", "-", stdin=report).stdout)["torch"]
        == checked["torch"]
    )


def test_the_proof_catches_wrong_gradients(vulkan_python, plant):
    # Right values on the way forward and a gradient that is a tenth too large, on the device alone.
    plant("torch.nn.Tanh.forward = lambda _, x: (x + (x - x.detach()) * 0.1 * x.is_cuda).tanh()")
    verdict = prove(vulkan_python, "vulkan", {})
    assert (verdict.outcome, verdict.stage) == ("wrong-results", "backward pass")


def test_the_proof_refuses_another_card(vulkan_python, plant):
    verdict = prove(vulkan_python, "vulkan", {"device": ["67df"]})
    assert (verdict.outcome, verdict.detail.endswith("not the intended card")) == ("failed", True)


def test_the_proof_on_the_cpu(vulkan_python):
    assert prove(vulkan_python, "cpu", {}).outcome == "passed"


def test_a_card_that_is_slower_than_the_cpu_is_called_so(vulkan_python, plant):
    """The clock is planted: it moves only while the device multiplies, and a little at each reading."""
    plant(
        "import time; now = [0.0]; product = torch.Tensor.__matmul__; "
        "time.perf_counter = lambda: (now.append(now[-1] + 1), now[-1])[1]; "
        "torch.Tensor.__matmul__ = lambda a, b: (now.append(now[-1] + 6 * a.is_cuda), product(a, b))[1]"
    )
    assert "7.0 times slower than the CPU" in prove(vulkan_python, "vulkan", {}).detail


def test_the_proof_counts_a_fallback_that_strict_mode_lets_pass(vulkan_python, plant):
    plant(
        "import os; del os.environ['TORCHVULKAN_STRICT']; torch.nn.Tanh.forward = lambda _, x: x.double().tanh().to(x)"
    )
    verdict = prove(vulkan_python, "vulkan", {})
    assert verdict.outcome == "failed" and "ran on the CPU: aten::tanh in float64" in verdict.detail

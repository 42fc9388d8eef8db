"""Real scripts with planted faults, on real torch and Vulkan (lavapipe)."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.real_torch import ON_LAVAPIPE, gpudoctor, install_for_vulkan

pytestmark = pytest.mark.real_torch

PLANTED = Path(__file__).parent / "samples/planted.py"

WITHOUT_OPTIMIZER = """
import sys
import torch
from neighbour import STEPS

assert sys.argv[1:] == ["--json", "a b"] and __name__ == "__main__"
weight = torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
for _ in range(STEPS):
    ((weight - 3) ** 2).sum().backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
        weight.grad = None
"""


@pytest.fixture
def bench(vulkan_python, tmp_path):
    def bench(*arguments):
        options = ("--yes", "--json", "--steps", 3, "--python", vulkan_python)
        done = gpudoctor("bench", *options, *arguments, cwd=tmp_path, **ON_LAVAPIPE)
        assert "will really run" in done.stderr.splitlines()[0]
        return done.returncode, json.loads(done.stdout)

    return bench


def codes(result):
    return [hint["code"] for hint in result["script"]["hints"]]


def test_a_beginners_regression_is_right_and_too_small(bench, tmp_path):
    (tmp_path / "train.py").write_text(WITHOUT_OPTIMIZER)
    (tmp_path / "neighbour.py").write_text("STEPS = 1000")
    status, result = bench("train.py", "--json", "a b")
    script = result["script"]

    assert (status, script["correct"], script["steps"], script["fallbacks"]) == (0, True, 3, [])
    assert "work-too-small" in codes(result)
    assert min(script["device_ms"], script["cpu_ms"], script["peak_bytes"]) > 0


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("on-cpu", "model-on-cpu", "model.to(device)"),
        ("loader", "waiting-for-data", "num_workers"),
        ("preparing", "waiting-for-data", "planted.py:"),
        ("copies", "copies-every-step", "The same data"),
        ("reads", "reads-every-step", "20 numbers"),
        ("fallback", "cpu-fallback", "CPU"),
    ],
)
def test_the_planted_reason_comes_first(bench, tmp_path, fault, code, words):
    status, result = bench(PLANTED, fault)
    first = result["script"]["hints"][0]
    assert (status, first["code"]) == (0, code)
    assert words in first["text"]
    assert not (tmp_path / "checkpoint.pt").exists()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("fault", "correct", "words"),
    [
        ("healthy", True, "match"),
        ("wrong", False, "differ"),
        ("dropout", None, "dropout"),
        ("only-cuda", None, "--cpu-arg"),
    ],
)
def test_the_losses_are_compared_where_they_can_be(bench, fault, correct, words):
    status, result = bench(PLANTED, fault)
    assert (status, result["script"]["correct"]) == (int(correct is False), correct)
    assert words in result["script"]["detail"]
    assert ("work-too-small" in codes(result)) == (fault != "healthy")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("print('no training')", "ended after 0 of the 2 training steps"),
        ("raise KeyError('data')", "failed: KeyError: 'data'"),
        ("import sys; sys.exit(3)", "sys.exit(3)"),
    ],
)
def test_a_script_that_does_not_train_is_an_error(bench, tmp_path, source, words):
    (tmp_path / "train.py").write_text(source)
    status, result = bench("train.py")
    assert (status, words in result["error"]["message"]) == (1, True)


TUNABLE = """
import os, time
import torch

weight = torch.zeros(1, device="cuda", requires_grad=True)
while True:
    time.sleep(0.02 if "FASTER" in os.environ else 0.2)
    ((weight - float(os.environ.get("WRONG", 3))) ** 2).sum().backward()
"""


@pytest.mark.heavy
def test_tune_keeps_the_faster_setting_and_rejects_the_wrong_and_the_idle_one(wheelhouse, tmp_path):
    install_for_vulkan(tmp_path, wheelhouse)
    (tmp_path / "train.py").write_text(TUNABLE)
    tried = ("--try", "IDLE=1", "--try", "WRONG=4", "--try", "FASTER=1")
    done = gpudoctor("tune", "--yes", "--json", "--steps", 5, *tried, "train.py", cwd=tmp_path, **ON_LAVAPIPE)
    idle, wrong, faster = json.loads(done.stdout)["settings"]

    assert (idle["kept"], wrong["kept"], faster["kept"]) == (False, False, True), done.stdout
    assert (wrong["detail"], faster["speedup"] > 2) == ("Rejected: the losses changed.", True)
    subprocess.run([tmp_path / ".venv/bin/python", "-c", "import os; os.environ['FASTER']"], check=True)

"""Real torch, on the CPU and on Vulkan (lavapipe). The tests plant the faults."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.real_torch import gpudoctor

pytestmark = pytest.mark.real_torch


def bench(python, *arguments, **variables):
    done = gpudoctor("bench", "--quick", "--json", "--python", python, *arguments, **variables)
    result = json.loads(done.stdout)
    assert done.returncode == int(not result["correct"]), done.stderr
    return result


def endings(device):
    results = [
        *device["workloads"],
        *device["matmul"],
        *map(device.get, ("transfer", "bandwidth", "sweep", "memory")),
    ]
    return {result["name"]: (result["outcome"], result["detail"]) for result in results if result}


def test_with_no_gpu_the_cpu_is_measured_and_called_so(vulkan_python, world):
    world.has()
    world.variables["OMP_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"]
    result = world.gpudoctor("bench", "--quick", "--json", "--python", vulkan_python)
    (device,) = result["devices"]

    assert (result.code, result["backend"], result["correct"]) == (0, "cpu", True)
    assert result["notes"][0] == "This machine has no GPU, so these are the CPU's figures."
    assert list(endings(device)) == [
        "linear",
        "mlp",
        "cnn",
        "transformer",
        "fp32",
        "fp16",
        "bf16",
        "bandwidth",
    ]
    for workload in result["workloads"]:
        assert workload["device"]["steps"] >= 3
        assert 0 < workload["error"] < 1e-4


@pytest.mark.heavy
def test_every_device_is_measured_on_vulkan(vulkan_python, plant, tmp_path):
    """Lavapipe's library, loaded from two files, is two devices."""
    manifest = json.loads(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*")).read_text())
    library = Path(manifest["ICD"]["library_path"])
    for name in "ab":
        source = library if library.is_absolute() else next(Path("/usr/lib").glob(f"*/{library}"))
        manifest["ICD"]["library_path"] = str(shutil.copy(source, tmp_path / f"{name}.so"))
        (tmp_path / f"{name}.json").write_text(json.dumps(manifest))
    drivers = os.pathsep.join(str(tmp_path / f"{name}.json") for name in "ab")
    plant("""
import torch
forward = torch.nn.Linear.forward
torch.nn.Linear.forward = lambda self, x: forward(self, x) + (x.device.index == 1)
""")
    first, second = bench(vulkan_python, "--only", "linear", VK_ICD_FILENAMES=drivers)["devices"]

    assert (first["correct"], endings(second)["linear"][0]) == (True, "wrong-results")
    assert first["workloads"][0]["cpu"] == second["workloads"][0]["cpu"]


def test_the_measurements_on_vulkan_with_a_fallback_and_little_memory(vulkan_python, plant):
    plant("""
import torch
full, pieces = torch.full, []
def scarce(shape, value, **keywords):
    pieces.extend([shape] * (value > 1000))
    return full((1 << 40,) if len(pieces) > 2 else (min(shape[0], 1 << 16),), value, **keywords)
torch.full = scarce
loss = torch.nn.MSELoss.forward
torch.nn.MSELoss.forward = lambda self, x, y: (x.detach().to(torch.complex64) * 2, loss(self, x, y))[1]
""")
    result = bench(vulkan_python, "--only", "linear,fp32,fp16,bf16,transfer,bandwidth,sweep,memory")
    (device,) = result["devices"]

    assert (result["backend"], result["correct"], device["kind"]) == ("vulkan", True, "software")
    assert "software driver" in result["notes"][0]
    assert [hint["code"] for hint in device["hints"]] == ["cpu-fallback"]
    assert all((product["tflops"] is None) == bool(product["fallbacks"]) for product in device["matmul"])
    assert len(device["sweep"]["points"]) >= 4
    assert device["transfer"]["launch_us"] > 0
    assert device["memory"]["refused"]
    assert device["memory"]["usable_bytes"] == 2 * device["memory"]["checked_bytes"]


def test_planted_faults_on_vulkan_are_each_found(vulkan_python, plant):
    plant("""
import torch
product, copy, full, loss = torch.Tensor.__matmul__, torch.Tensor.copy_, torch.full, torch.nn.MSELoss.forward
# The right loss, and a gradient that is a tenth too large.
torch.nn.MSELoss.forward = lambda self, x, y: loss(self, x + (x - x.detach()) * 0.1 * x.is_cuda, y)
sgd = torch.optim.SGD
torch.optim.SGD = lambda parameters, lr, momentum: sgd(parameters, lr / 10, momentum)  # the losses hide it
torch.nn.ReLU.forward = lambda _, x: torch.empty(1 << 40, device=x.device) if x.shape[1] > 16 else x * (1 + x.is_cuda)
def one_wrong(a, b):
    result = product(a, b)
    if a.is_cuda and a.dim() == 2 and len(a) == 256:
        result[100, 100] = 1000 if a.dtype == torch.float32 else float("nan")
    return result
torch.Tensor.__matmul__ = one_wrong
torch.Tensor.copy_ = lambda to, old: copy(to[1:], old[1:]) if to.shape[:1] > (9999,) else copy(to, old)
torch.full = lambda shape, value, **keywords: full((1 << 16,), value + (value > 1000), **keywords)
""")
    only = "linear,mlp,fp32,fp16,transfer,bandwidth,sweep,memory"
    result = bench(vulkan_python, "--only", only)
    found = endings(result["devices"][0])

    assert result["correct"] is False
    assert found.pop("linear") == ("wrong-results", "the gradients differ from the CPU's by 10.0%")
    assert found.pop("mlp")[0] == "out-of-memory"
    assert found["fp16"][1].endswith("hold NaN or infinity")
    assert {name: outcome for name, (outcome, _) in found.items()} == dict.fromkeys(
        only.split(",")[2:], "wrong-results"
    )


@pytest.mark.heavy
def test_after_a_crash_or_an_exception_the_rest_run_in_a_new_process(vulkan_python, plant):
    plant("""
import torch
torch.nn.Conv2d.forward = lambda *_: os.abort()
torch.nn.Embedding.forward = lambda *_: 1 / 0
""")
    result = bench(vulkan_python, "--only", "cnn,transformer,transfer")
    assert endings(result["devices"][0]) == {
        "cnn": ("crashed", "SIGABRT (cnn)"),
        "transformer": ("failed", "ZeroDivisionError: division by zero"),
        "transfer": ("passed", ""),
    }


@pytest.mark.heavy
def test_everything_passes_on_vulkan(vulkan_python, plant):
    result = bench(vulkan_python, "--stress", 0.01)
    assert (result["correct"], len(endings(result["devices"][0]))) == (True, 11)
    for workload in result["workloads"]:
        # On some processors, rounding puts the CPU's own CNN gradients 0.003 from float64's.
        bound = 1e-2 if workload["name"] == "cnn" else 1e-3
        assert workload["gradient_error"] < bound and workload["speedup"], workload


@pytest.mark.heavy
def test_stress_finds_a_result_that_is_wrong_only_now_and_then(vulkan_python, plant, tmp_path):
    plant(f"""
import torch
calls, loss = [], torch.nn.MSELoss.forward
def flaky(self, x, y):
    calls.extend([1] * x.is_cuda)
    if '"stress_s"' in sys.argv[2] and len(calls) == 9 and not os.path.exists("{tmp_path}/once"):
        os.mkdir("{tmp_path}/once")
        x = x + 1
    return loss(self, x, y)
torch.nn.MSELoss.forward = flaky
""")
    stress = bench(vulkan_python, "--only", "linear", "--stress", 0.2)["devices"][0]["stress"]
    assert (stress["outcome"], len(stress["incidents"])) == ("wrong-results", 1)
    assert (stress["rounds"] > 2, stress["seconds"] >= 11.9) == (True, True)


@pytest.mark.heavy
def test_a_gpu_that_torch_cannot_open_is_an_error_and_not_a_run_on_the_cpu(vulkan_python, world):
    result = world.gpudoctor("bench", "--json", "--python", vulkan_python)
    assert (result.code, "torch sees no GPU" in result["error"]["message"]) == (1, True)
    result = world.gpudoctor(
        "bench", "--json", "--python", vulkan_python, "--device", "cpu", "--only", "linear"
    )
    assert (result.code, result["notes"][0]) == (0, "These are the CPU's figures, as asked.")

from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor.explain import explain
from gpudoctor.model.machine import DeviceNode, InstalledFramework, LastInstall, Nvidia

CASES = msgspec.toml.decode(Path(__file__).with_name("cases.toml").read_bytes())["case"]
NO_HIP = "RuntimeError: No HIP GPUs are available"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['cause']}: {case['text'][:30]}")
def test_the_likeliest_cause(case, causes):
    description = dict(case)
    expected = description.pop("cause")
    assert causes(**description)[:1] == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "KeyError: 'learning_rate'",
        "File \"train.py\", line 3, in <module>\n  torch.save(a.b)\nAttributeError: 'A' object has no attribute 'b'",
        "The skilled worker killed no process, and its flag is False.",
        "CUDA error: something that nobody has seen",
        "Epoch 3: loss 0.25 on cuda:0",
        "sqlalchemy.exc.RelationshipError: no foreign key",
        "chown: ownership error on ./data",
        "barracuda error: the firewall refused the request",
        "nmcli: no suitable device found for this connection",
        "AssertionError: wrong result for 2 + 2",
        "PermissionError: the user does not have write permissions for this table",
        "umount: /mnt: target is busy or unavailable",
        "PortAudioError: Invalid device id",
        "SQLException: no suitable driver found for this URL",
        "Error: the angle of the hip is invalid",
        "FileNotFoundError: No such file or directory: '/data/gpu_runs/cuda.ckpt'",
        "train.py: error: unrecognized arguments: --gpu 0",
        "AttributeError: 'list' object has no attribute 'cuda'",
        "TypeError: a numpy array is required, but got a list",
        "ValueError: choose between TensorrtExecutionProvider and CUDAExecutionProvider",
        "Epoch 3 on GPU 0: error rate 0.12",
        "error loading model: this is not a GGML file",
        "usage: train.py [--no-cuda] [--no-gpu] DATA",
        "Namespace(no_cuda=False, lr=0.1)\nZeroDivisionError: division by zero",
        "FATAL ERROR: JavaScript heap out of memory",
        "RuntimeError: \"loss_cuda_kernel\" not implemented for 'Float'",
        "cuDNN version: Could not collect",
        "TypeError: unsupported operand type(s) for +: 'int' and 'str'",
        ">>> tf.config.list_physical_devices('GPU')\n[PhysicalDevice(name='/physical_device:GPU:0')]",
        'No GPU\nTraceback (most recent call last):\n  File "a.py", line 1\n    f(cuda, missing)\nKeyError: 1',
    ],
)
def test_other_errors_are_not_recognised(text, causes):
    assert causes(text, gpus=["RTX 3060"], torch="2.9.1+cu128") == []
    if "CUDA" not in text:
        assert causes(text, gpus=["RX 6700 XT"], torch="2.9.1+rocm6.4") == []


def test_a_fault_of_the_machine_is_told_only_for_errors_about_the_gpu(causes):
    broken = {"gpus": ["RX 7900 XTX"], "env": {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}}
    assert causes("GPU kernel 17 failed", **broken) == ["override-harmful"]
    assert causes("KeyError: 'learning_rate'", **broken) == []


def test_what_diagnose_proves_replaces_the_guesses(machine_of, catalog):
    machine = replace(machine_of(["RTX 3060"]), nvidia=Nvidia("mismatch"), described=False)
    [finding] = explain("RuntimeError: CUDA unknown error - this may be due to", machine, catalog)
    assert finding.code == "nvidia-version-mismatch"
    assert finding.evidence[0] == "the log says: RuntimeError: CUDA unknown error - this may be due to"


def test_what_diagnose_rules_out_is_doubted(machine_of, catalog):
    machine = replace(machine_of(["RX 6800"]), nodes=(DeviceNode("/dev/kfd", "ok"),), described=False)
    assert "but `gpudoctor check` sees no sign of it" in explain(NO_HIP, machine, catalog)[0].evidence


def test_a_build_that_fits_shifts_the_blame_to_an_extension(machine_of, catalog):
    text = "CUDA error: no kernel image is available for execution on the device"
    fitting, lacking = (machine_of(["RTX 5090"], torch=torch) for torch in ("2.9.1+cu128", "2.6.0+cu124"))
    assert explain(text, fitting, catalog)[0].code == "extension-lacks-gpu-code"
    assert explain(text, lacking, catalog)[0].code == "torch-arch-not-in-build"


def test_the_log_supplies_the_card_and_the_build(machine_of, catalog):
    text = (
        "pytorch version: 2.8.0+cu128\nDevice: NVIDIA GeForce GTX 1070 : native\nno kernel image is available"
    )
    finding = explain(text, machine_of(), catalog)[0]
    assert finding.title == "torch 2.8.0+cu128 cannot use NVIDIA GeForce GTX 1070"


def test_a_log_from_windows_is_not_judged_by_this_linux_machine(machine_of, catalog):
    here = replace(machine_of(["RX 6800"], torch="2.9.1+rocm6.4"), described=False)
    text = 'File "C:\\env\\Lib\\site-packages\\torch\\a.py"\nFound no NVIDIA driver on your system'
    assert explain(text, here, catalog)[0].cause == "driver-missing"


def test_a_machine_without_a_gpu_is_told_so(machine_of, catalog):
    assert explain(NO_HIP, replace(machine_of(), described=False), catalog)[0].code == "no-gpu-present"


@pytest.mark.parametrize("gpu", ["RX 580", "RX 5700 XT", "RX 6700 XT"])
def test_a_bare_crash_under_vulkan_is_not_blamed_on_missing_code(gpu, causes):
    found = causes("Segmentation fault", gpus=[gpu], torch="2.9.1+vulkan")
    assert found == ["known-bad-build", "library-shadowing", "package-mismatch"]


def test_a_proof_rules_out_missing_code_until_the_build_changes(machine_of, catalog):
    def first(installed):
        machine = machine_of(["1002:731f"], torch="2.9.1+rocm6.4", packages={"torch": installed})
        receipt = LastInstall(
            backend="rocm", date="2026-01-01", packages={"torch": "2.9.1+rocm6.4"}, proven_on=("1002:731f",)
        )
        python = replace(machine.python, last_install=receipt)
        return explain("Segmentation fault", replace(machine, python=python, described=False), catalog)[0]

    assert first("2.9.1+rocm6.4").cause == "known-bad-build"
    assert first("2.8.0+rocm6.4").cause == "arch-not-in-build"


@pytest.mark.parametrize(
    ("text", "framework"),
    [
        ("Cannot dlopen some GPU libraries", "tensorflow"),
        ("a CUDA-enabled jaxlib is not installed", "jax"),
        ("Failed to create CUDAExecutionProvider", "onnxruntime"),
        ("llama_cpp was not compiled with GPU offload support", "llama-cpp"),
        ("libcudnn.so.9: cannot open shared object file", "torch"),
    ],
)
def test_the_fix_installs_the_framework_of_the_log(text, framework, machine_of, catalog):
    assert f"`gpudoctor install {framework}`" in explain(text, machine_of(), catalog)[0].fix


def test_the_installed_framework_counts_and_not_the_torch_beside_it(machine_of, catalog):
    def first(text, torch):
        machine = machine_of(["RX 6800"], torch=torch)
        jax = InstalledFramework("jax-rocm7-plugin", "0.8.0", "rocm")
        return explain(
            text, replace(machine, python=replace(machine.python, frameworks={"jax": jax})), catalog
        )[0]

    assert first("jax: no usable GPU", "2.9.1+cu128").cause == "device-permission"
    assert first("torch: no usable GPU", "2.9.1+cu128").cause == "wrong-vendor-build"
    assert "`gpudoctor install jax`" in first("librocblas.so.5: cannot open shared object", None).fix

"""`check` on environments with other frameworks, read from files as their wheels have them."""

import pytest
from msgspec.structs import replace

from gpudoctor.catalog.describe import describe
from gpudoctor.diagnose import diagnose
from gpudoctor.environment import metadata
from gpudoctor.model.machine import InstalledTorch, Nvidia, Python
from gpudoctor.probes import frameworks

BUILD_INFO = "tensorflow/python/platform/build_info.py"
FOR_CUDA = {BUILD_INFO: "build_info = OrderedDict([('is_cuda_build', True), ('is_rocm_build', False)])"}
ORT_13 = {"onnxruntime/capi/build_and_package_info.py": "cuda_version = '13.0'"}
RUNTIME = "nvidia-cuda-runtime-cu12=12.9"


@pytest.fixture
def findings(tmp_path, catalog):
    def of(card, installed, files=(), torch=None, os=None, **fields):
        for name, version in (word.split("=") for word in installed.split()):
            (tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        for path, text in dict(files).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        found = metadata.find_distributions([tmp_path])
        python = Python(
            "3.12.3",
            "venv",
            prefix=str(tmp_path),
            packages={name: metadata.version_of(info) for name, info in found.items()},
            frameworks=frameworks.probe(found, tmp_path, tmp_path, catalog),
            torch=torch,
        )
        machine = replace(describe([card], os, python, catalog), described=False, **fields)
        return [(f.severity, f.cause) for f in diagnose(machine, catalog) if f.severity != "info"]

    return of


@pytest.mark.parametrize(("card", "installed", "files", "cause"), [
    ("RTX 4090", f"tensorflow=2.22.0 {RUNTIME}", FOR_CUDA, None),
    ("RTX 4090", "tensorflow=2.22.0", FOR_CUDA, "runtime-missing"),
    ("RTX 4090", "tensorflow-cpu=2.22.0", {}, "cpu-build"),
    ("GTX 970", f"tensorflow=2.22.0 {RUNTIME}", FOR_CUDA, "arch-not-in-build"),
    ("GTX 1070", f"tensorflow=2.22.0 {RUNTIME} nvidia-cudnn-cu12=9.29.0", FOR_CUDA, "package-mismatch"),
    ("RTX 4090", f"tensorflow=2.15.1 {RUNTIME} numpy=2.1.0", FOR_CUDA, "package-mismatch"),
    ("RX 7900 XTX", "tensorflow=2.22.0", FOR_CUDA, "wrong-vendor-build"),
    ("RX 580", "tensorflow=2.22.0", FOR_CUDA, "platform-unsupported"),
    ("RX 6700 XT", "tensorflow-rocm=2.21.0+rocm10.2.0 rocm-sdk-core=10.2.0", {}, "override-needed"),
    ("RX 7900 XTX", "tensorflow-rocm=2.21.0+rocm10.2.0 rocm-sdk-core=10.2.0", {}, None),
    ("RX 7900 XTX", "tensorflow-rocm=2.14.0.600", {}, "runtime-missing"),
    ("Apple M1", "tensorflow=2.18.1", {}, "cpu-build"),
    ("Apple M1", "tensorflow=2.18.1 tensorflow-metal=1.2.0", {}, None),
    ("RTX 4090", "jax=0.12.1 jaxlib=0.12.1", {}, "cpu-build"),
    ("RTX 4090", f"jax=0.12.1 jaxlib=0.12.1 jax-cuda12-plugin=0.12.1 {RUNTIME}", {}, None),
    ("RTX 4090", f"jax=0.12.1 jaxlib=0.12.1 jax-cuda12-plugin=0.11.2 {RUNTIME}", {}, "package-mismatch"),
    ("GTX 1070", "jax=0.12.1 jax-cuda13-plugin=0.12.1 nvidia-cuda-runtime=13.0", {}, "arch-not-in-build"),
    ("RTX 4090", "onnxruntime=1.32.0", {}, "cpu-build"),
    ("RTX 4090", f"onnxruntime-gpu=1.32.0 {RUNTIME}", ORT_13, "runtime-missing"),
    ("RX 580", "onnxruntime-gpu=1.32.0", ORT_13, "wrong-vendor-build"),
    ("RX 580", "llama-cpp-python=0.3.38", {"llama_cpp/lib/libggml-cpu.so": ""}, "cpu-build"),
    ("RX 580", "llama-cpp-python=0.3.38", {"llama_cpp/lib/libggml-vulkan.so": ""}, None),
])  # fmt: skip
def test_the_cause(findings, card, installed, files, cause):
    assert findings(card, installed, files) == ([("error", cause)] if cause else [])


def test_a_driver_that_is_too_old_for_the_build(findings):
    found = findings("RTX 4090", "onnxruntime-gpu=1.32.0", ORT_13, nvidia=Nvidia("ok", "550.54.14", "12.4"))
    assert found == [("error", "driver-too-old")]


def test_the_systems_toolkit_serves_too(findings):
    assert findings("RTX 4090", "tensorflow=2.22.0", FOR_CUDA, nvidia=Nvidia("ok", toolkit="12.6")) == []


@pytest.mark.parametrize(
    ("installed", "expected"),
    [("onnxruntime=1.32.0", []), ("tensorflow-cpu=2.22.0", [("warning", "cpu-build")])],
)
def test_beside_a_working_torch_a_cpu_build_is_no_error(findings, installed, expected):
    assert findings("RTX 4090", installed, torch=InstalledTorch("2.16.0+cu132", "cuda", "13.2")) == expected


@pytest.mark.parametrize("variable", ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_1"])
def test_an_override_for_the_cards_own_node_serves_too(findings, variable):
    installed = "tensorflow-rocm=2.21.0+rocm10.2.0 rocm-sdk-core=10.2.0"
    assert findings("RX 6700 XT", installed, variables={variable: "10.3.0"}) == []


def test_a_wrong_override_is_reported_once(findings):
    installed = "tensorflow-rocm=2.21.0+rocm10.2.0 rocm-sdk-core=10.2.0"
    found = findings("RX 7900 XTX", installed, variables={"HSA_OVERRIDE_GFX_VERSION": "8.0.3"})
    assert found == [("error", "override-harmful")]

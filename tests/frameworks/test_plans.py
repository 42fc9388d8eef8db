"""What is planned for each framework, card and system."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor import api
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose.preflight import preflight_findings
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Amd, InstalledTorch, Nvidia, Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.pythons import better_python
from gpudoctor.plan.requests import parse_requests
from gpudoctor.plan.shared_runtime import align_runtimes

CATALOG = load_catalog()
OLD_CUDNN = "nvidia-cudnn-cu12==9.10.2.21"


def machine_with(card, os=None, python="3.12", **fields):
    return replace(describe([card], os, Python(python), CATALOG), **fields)


def rankings(machine, *words):
    requests = align_runtimes(machine, parse_requests(words, CATALOG), CATALOG)
    return [[c.as_json() for c in plan(machine, request, CATALOG).candidates] for request in requests]


def obstacles(machine, *words):
    requests = align_runtimes(machine, parse_requests(words, CATALOG), CATALOG)
    return [f for r in requests for f in preflight_findings(machine, r, plan(machine, r, CATALOG), CATALOG)]


@pytest.mark.parametrize(("framework", "card", "os", "python", "backends", "first"), [
    ("tensorflow", "RTX 4090", "linux", "3.12", "cuda", ["tensorflow[and-cuda]==2.22.0"]),
    ("tensorflow", "RTX 4090", "wsl", "3.10", "cuda directml", ["tensorflow[and-cuda]==2.22.0"]),
    ("tensorflow", "GTX 1070", "linux", "3.12", "cuda", ["tensorflow[and-cuda]==2.22.0", OLD_CUDNN]),
    ("tensorflow", "GTX 970", "linux", "3.12", "cuda", ["tensorflow[and-cuda]==2.16.2", "numpy<2"]),
    ("tensorflow", "RX 7900 XTX", "linux", "3.12", "rocm",
     ["tensorflow-rocm==2.21.0+rocm10.2.0", "rocm[libraries,device-gfx1100]==10.2.0"]),
    ("tensorflow", "RX 580", "linux", "3.12", "", ["tensorflow-cpu==2.22.0"]),
    ("tensorflow", "RX 5700 XT", "linux", "3.12", "", ["tensorflow-cpu==2.22.0"]),
    ("tensorflow", "RX 580", "windows", "3.10", "directml",
     ["tensorflow-cpu==2.10.0", "tensorflow-directml-plugin==0.4.0.dev230202", "numpy<2"]),
    ("tensorflow", "RX 6700 XT", "wsl", "3.12", "", ["tensorflow-cpu==2.22.0"]),
    ("tensorflow", "Apple M1", "macos", "3.12", "mps", ["tensorflow==2.18.1", "tensorflow-metal==1.2.0"]),
    ("jax", "RTX 4090", "linux", "3.12", "cuda cuda", ["jax[cuda13]==0.12.1"]),
    ("jax", "RTX 4090", "linux", "3.10", "cuda", ["jax[cuda12]==0.6.2"]),
    ("jax", "GTX 1070", "linux", "3.11", "cuda", ["jax[cuda12]==0.10.2", OLD_CUDNN]),
    ("jax", "GTX 750 Ti", "linux", "3.12", "", ["jax==0.12.1"]),
    ("jax", "RTX 4090", "windows", "3.12", "", ["jax==0.12.1"]),
    ("jax", "RX 7900 XTX", "linux", "3.12", "rocm rocm", ["jax==0.11.2", "jax-rocm10-plugin==0.11.2+rocm10.2.0"]),
    ("jax", "gfx1033", "linux", "3.12", "", ["jax==0.12.1"]),
    ("jax", "Apple M1", "macos", "3.12", "", ["jax==0.12.1"]),
    ("onnxruntime", "RTX 4090", "linux", "3.12", "cuda cuda vulkan", ["onnxruntime-gpu[cuda,cudnn]==1.32.0"]),
    ("onnxruntime", "sm_100", "linux", "3.12", "cuda vulkan", ["onnxruntime-gpu[cuda,cudnn]==1.26.0"]),
    ("onnxruntime", "GTX 1070", "windows", "3.12", "cuda directml vulkan",
     ["onnxruntime-gpu[cuda,cudnn]==1.26.0", OLD_CUDNN]),
    ("onnxruntime", "RX 7900 XTX", "linux", "3.12", "rocm rocm vulkan",
     ["onnxruntime==1.29.0", "onnxruntime-ep-migraphx==1.0.0+rocm10.2.0"]),
    ("onnxruntime", "RX 6700 XT", "windows", "3.12", "directml vulkan", ["onnxruntime-directml==1.24.4"]),
    ("onnxruntime", "RX 580", "linux", "3.12", "vulkan", ["onnxruntime-webgpu==1.27.0"]),
    ("onnxruntime", "Arc A770", "linux", "3.12", "xpu vulkan", ["onnxruntime-openvino==1.24.1"]),
    ("onnxruntime", "Arc A770", "windows", "3.12", "xpu directml vulkan",
     ["onnxruntime-openvino==1.24.1", "openvino==2025.4.1"]),
    ("onnxruntime", "MI300X", "windows", "3.12", "", ["onnxruntime==1.32.0"]),
    ("tensorflow", "MI210", "windows", "3.10", "", ["tensorflow==2.22.0"]),
    ("torch", "MI300X", "windows", "3.12", "", ["torch==2.16.0+cpu"]),
    ("llama-cpp", "RTX 4090", "linux", "3.12", "cuda cuda vulkan", ["llama-cpp-python==0.3.38"]),
    ("llama-cpp", "RX 6700 XT", "windows", "3.12", "rocm vulkan", ["llama-cpp-python==0.3.38"]),
    ("llama-cpp", "RX 580", "linux", "3.12", "vulkan", ["llama-cpp-python==0.3.38"]),
    ("llama-cpp", "Apple M1", "macos", "3.12", "mps", ["llama-cpp-python==0.3.38"]),
])  # fmt: skip
def test_the_ranking(framework, card, os, python, backends, first):
    (ranked,) = rankings(machine_with(card, os, python), framework)
    assert [candidate["backend"] for candidate in ranked] == [*backends.split(), "cpu"]
    assert ranked[0]["requirements"][0] == first[0] and set(first) <= set(ranked[0]["requirements"])


def test_tensorflow_on_rdna_2_is_an_unofficial_candidate_with_a_way_out():
    first = rankings(machine_with("RX 6700 XT"), "tensorflow")[0][0]
    assert (first["env"], first["confidence"]) == ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "guess")
    assert "rocm-sdk-device-gfx1030" in first["requirements"]
    assert first["indexes"]["rocm"] == "https://stable.repo.amd.com/rocm/whl-next"
    assert "unofficial" in " ".join(first["reasons"]) and "keras torch" in " ".join(first["reasons"])


@pytest.mark.parametrize("framework", ["jax", "onnxruntime", "llama-cpp"])
def test_an_older_driver_gets_cuda_12(framework):
    machine = machine_with("RTX 4090", nvidia=Nvidia("ok", "550.54.14", "12.4"))
    assert "CUDA 12" in rankings(machine, framework)[0][0]["name"]


@pytest.mark.parametrize(("rocm", "backend"), [(None, "vulkan"), ("6.4.1", "vulkan"), ("7.2.0", "rocm")])
def test_a_build_for_the_systems_rocm_needs_it(rocm, backend):
    machine = machine_with("RX 7900 XTX", described=False, amd=Amd(rocm=rocm))
    assert rankings(machine, "llama-cpp")[0][0]["backend"] == backend


def test_source_is_built_only_on_request():
    machine = machine_with("RX 580")
    routes = {
        asked: [c.build.route.cmake for c in plan(machine, request, CATALOG).candidates]
        for asked in (False, True)
        if (request := Request(framework="llama-cpp", from_source=asked))
    }
    assert not any(routes[False]) and routes[True][0] == ("GGML_VULKAN",) and all(routes[True])


def test_without_a_prebuilt_wheel_the_source_build_is_named():
    (finding,) = obstacles(machine_with("GH200"), "llama-cpp")
    assert "install llama-cpp --from-source" in " ".join(finding.evidence)


def test_jax_on_amd_is_unofficial_in_wsl_and_needs_a_jaxlib_that_knows_rocm_10():
    assert rankings(machine_with("RX 7900 XTX", "wsl"), "jax")[0][0]["confidence"] == "guess"
    assert [c["backend"] for c in rankings(machine_with("RX 7900 XTX"), "jax==0.10.2")[0]] == ["cpu"]


def test_keras_passes_over_torchs_directml_but_not_tensorflows():
    machine = machine_with("RX 580", "windows", "3.10")
    assert [c["backend"] for c in rankings(machine, "keras", "torch")[0]] == ["vulkan", "cpu"]
    assert [c["backend"] for c in rankings(machine, "keras", "tensorflow")[0]] == ["directml", "cpu"]


@pytest.mark.parametrize(
    ("word", "ending"),
    [
        ("tensorflow==2.13", "it has 2.10.0 and 2.15.1."),
        ("jax<0.4", "it has 0.4.38."),
        ("tf==2.10.0", "request)."),
    ],
)
def test_an_unlisted_release_is_answered_with_the_nearest(word, ending):
    result = plan(machine_with("RTX 4090", python="3.10"), parse_requests([word], CATALOG)[0], CATALOG)
    assert next(r.reason for r in result.rejected if r.cause == "version-excluded").endswith(ending)


@pytest.mark.parametrize("pin", ["2.15", "2.15.0", "2.15.0.post1"])
def test_a_files_pin_gives_way_to_its_own_series_first(tmp_path, pin):
    (tmp_path / "r.txt").write_text(f"tensorflow=={pin}\n")
    options, machine = (
        api.Options(requirements=(tmp_path / "r.txt",)),
        machine_with("RTX 4090", python="3.11"),
    )
    first = api.plan(machine=machine, options=options, local=False).candidates[0]
    assert first["requirements"][0] == "tensorflow[and-cuda]==2.15.1"


def test_no_route_is_said_with_what_does_work():
    (finding,) = obstacles(machine_with("RX 580"), "tensorflow")
    assert finding.code == "framework-has-no-route" and "OpenCL" in " ".join(finding.evidence)
    assert "gpudoctor install keras torch" in finding.fix
    assert "WSL 2" in obstacles(machine_with("RTX 4090", "windows"), "jax")[0].fix


@pytest.mark.parametrize(
    ("card", "os", "wanted"), [("RX 7900 XTX", None, "3.12"), ("RX 580", "windows", "3.10")]
)
def test_another_python_opens_tensorflows_route(card, os, wanted):
    machine, (torch, tensorflow) = machine_with(card, os, "3.13"), parse_requests(["torch", "tf"], CATALOG)
    assert (
        better_python(machine, tensorflow, plan(machine, tensorflow, CATALOG), CATALOG).versions[0] == wanted
    )
    assert obstacles(machine, "tensorflow")[0].cause == "python-unsupported"
    assert torch.framework == "torch"


def test_no_python_is_offered_that_costs_another_framework_its_route():
    machine = machine_with("RX 7900 XTX", "windows", "3.13")
    torch, tensorflow = parse_requests(["torch", "tensorflow"], CATALOG)
    assert better_python(machine, tensorflow, plan(machine, tensorflow, CATALOG), CATALOG, [torch]) is None


def test_frameworks_are_held_to_one_cuda_major():
    firsts = [ranked[0] for ranked in rankings(machine_with("RTX 4090"), "jax", "tensorflow", "torch", "ort")]
    assert [first["framework"] for first in firsts] == ["torch", "tensorflow", "jax", "onnxruntime"]
    assert all("CUDA 12" in first["name"] for first in firsts)
    assert all(
        "CUDA 13" in ranked[0]["name"] for ranked in rankings(machine_with("RTX 4090"), "jax", "torch")
    )


def test_a_clash_that_no_build_avoids_stops_the_install_and_advises_a_split():
    (finding,) = obstacles(machine_with("RTX 4090"), "torch>=2.15", "tensorflow")
    assert finding.code == "frameworks-clash" and "cuda" in finding.blocks and "of its own" in finding.fix


def test_an_installed_framework_decides_the_major():
    python = Python("3.12", torch=InstalledTorch("2.16.0+cu132", "cuda", "13.2"))
    machine = replace(machine_with("RTX 4090"), python=python)
    assert "gpudoctor install torch tensorflow" in obstacles(machine, "tensorflow")[0].fix
    assert not obstacles(machine, "torch", "tensorflow")
    older = replace(python, torch=InstalledTorch("2.14.1+cu126", "cuda", "12.6"))
    assert "CUDA 12" in rankings(replace(machine, python=older), "jax")[0][0]["name"]


@pytest.mark.parametrize(
    ("words", "more", "hosts"),
    [
        (["keras"], {}, {"torch": True}),
        (["keras", "jax"], {}, {"jax": True}),
        (["keras[tensorflow]", "torch"], {}, {"torch": False, "tensorflow": True}),
        (["tensorflow", "jax", "keras"], {}, {"tensorflow": True, "jax": False}),
        (["keras"], {"also": ["torch", "tensorflow"]}, {"torch": False, "tensorflow": True}),
        (["keras"], {"installed": ["tensorflow"]}, {"tensorflow": True}),
        (["keras"], {"installed": ["torch"], "variables": {"KERAS_BACKEND": "jax"}}, {"jax": True}),
        (["llama.cpp", "onnxruntime-gpu"], {}, {"onnxruntime": False, "llama-cpp": False}),
    ],
)
def test_the_words_name_frameworks_and_keras_gets_one(words, more, hosts):
    assert {r.framework: bool(r.front_ends) for r in parse_requests(words, CATALOG, **more)} == hosts


@pytest.mark.parametrize("word", ["keras[numpy]", "tensorflow[and-cuda]", "mxnet"])
def test_a_wrong_word_is_refused(word):
    with pytest.raises(UsageError):
        parse_requests([word], CATALOG)


@settings(max_examples=120)
@given(
    st.sampled_from(sorted(CATALOG.archs)),
    st.sampled_from(["linux", "windows", "wsl"]),
    st.sampled_from(["3.10", "3.12", "3.14"]),
    st.sets(st.sampled_from(list(frameworks_by_name(CATALOG))), min_size=2, max_size=3),
)
def test_every_plan_is_pinned_and_shares_one_runtime(arch, os, python, names):
    machine = machine_with((CATALOG.archs[arch].products or [arch])[0], os, python)
    runtimes = {}
    for request in align_runtimes(machine, parse_requests(sorted(names), CATALOG), CATALOG):
        result = plan(machine, request, CATALOG)
        for candidate in result.candidates:
            first, *_ = map(Requirement, candidate.as_json()["requirements"])
            assert first.name in candidate.build.framework.packages and "==" in str(first.specifier)
        if result.best and result.best.build.shared_runtime:
            runtimes.setdefault(result.best.backend, set()).add(result.best.build.shared_runtime)
    assert all(len(found) == 1 for found in runtimes.values())

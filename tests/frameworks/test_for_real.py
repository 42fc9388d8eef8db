"""Opt-in (`-m heavy`): the real frameworks from PyPI, installed and proved on the CPU. About 1 GB."""

import json
import os
import shlex
import shutil
import subprocess
import textwrap

import pytest
from uv import find_uv_bin

from gpudoctor.proof import prove
from tests.support.real_torch import ON_LAVAPIPE, gpudoctor

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]


def succeeding(*arguments, **keywords):
    done = gpudoctor(*arguments, **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-frameworks")
    words = ("jax", "keras", "tensorflow", "onnxruntime")
    return folder, succeeding("install", *words, "--backend", "cpu", "--yes", "--json", cwd=folder)


def test_they_install_together_and_pass(project):
    folder, result = project
    assert [(a["framework"], a["outcome"]) for a in result["attempts"]] == [
        ("tensorflow", "passed"),
        ("jax", "passed"),
        ("onnxruntime", "passed"),
    ]
    assert result["frameworks"]["jax"]["env"] == {"KERAS_BACKEND": "jax"}
    deep = json.loads(gpudoctor("check", "--deep", "--json", cwd=folder).stdout)
    assert [proof["outcome"] for proof in deep["proofs"]] == ["passed"] * 3


@pytest.mark.parametrize(
    ("payload", "provider", "said"),
    [
        ("proof_tensorflow", "", "lists no GPU"),
        ("proof_jax", "", "fell back to the CPU"),
        ("proof_onnxruntime", "CUDAExecutionProvider", "lacks CUDAExecutionProvider"),
        ("proof_keras", "jax", "keeps its weights on"),
    ],
)
def test_the_cpu_does_not_pass_for_a_gpu(project, payload, provider, said):
    verdict = prove(project[0] / ".venv/bin/python", "cuda", {}, payload=payload, provider=provider)
    assert verdict.outcome == "failed" and said in verdict.detail


@pytest.mark.parametrize(
    ("payload", "sabotage"),
    [
        (
            "proof_tensorflow",
            "import tensorflow as m; wrap(m, 'tanh', lambda x: x * 1.1 if x.dtype == 'float32' else x)",
        ),
        (
            "proof_jax",
            "import jax.numpy as m; wrap(m, 'tanh', lambda x: x * 1.1 if x.dtype == 'float32' else x)",
        ),
        (
            "proof_onnxruntime",
            "import onnxruntime as m; wrap(m.InferenceSession, 'run', lambda x: [x[0] * 1.1])",
        ),
    ],
)
def test_wrong_numbers_fail(project, tmp_path, monkeypatch, payload, sabotage):
    wrap = "def wrap(o, n, spoil):\n    real = getattr(o, n)\n    setattr(o, n, lambda *a: spoil(real(*a)))\n"
    (tmp_path / "sitecustomize.py").write_text(wrap + sabotage)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    verdict = prove(
        project[0] / ".venv/bin/python", "cpu", {}, payload=payload, provider="CPUExecutionProvider"
    )
    assert verdict.outcome == "wrong-results"


def test_run_builds_an_environment_for_a_tensorflow_script(tmp_path):
    script = """
        import tensorflow as tf
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        losses = model.fit(tf.ones((8, 2)), tf.ones((8, 1)) * 5, epochs=3, verbose=0).history["loss"]
        print("learned" if losses[-1] < losses[0] else losses)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    uv_cache = subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()
    done = gpudoctor(
        "run", "--yes", "--backend", "cpu", "train.py",
        cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path / "cache"), UV_CACHE_DIR=uv_cache,
    )  # fmt: skip
    assert (done.returncode, done.stdout) == (0, "learned\n"), done.stderr
    assert "runs on the CPU only" in done.stderr


@pytest.mark.real_torch
def test_keras_trains_on_torch_through_vulkan(tmp_path, wheelhouse):
    arguments = ("install", "keras", "torch==2.13.0", "--backend", "vulkan", "--find-links", wheelhouse)
    result = succeeding(*arguments, "--yes", "--json", cwd=tmp_path, **ON_LAVAPIPE)
    assert (result["installed"]["backend"], result["installed"]["env"]) == (
        "vulkan",
        {"KERAS_BACKEND": "torch"},
    )


def has_recent_vulkan_headers():
    command = ["c++", *shlex.split(os.environ.get("CXXFLAGS", "")), "-fsyntax-only", "-xc++", "-"]
    source = b"#include <vulkan/vulkan.hpp>\nvk::LayerSettingEXT used_by_ggml;\n"
    return subprocess.run(command, input=source, capture_output=True, check=False).returncode == 0


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_llama_cpp_compiles_and_passes(tmp_path, backend):
    if not all(map(shutil.which, ["c++", "glslc"] if backend == "vulkan" else ["c++"])):
        pytest.skip("needs a C++ compiler, and for Vulkan glslc and the Vulkan and SPIR-V headers")
    if backend == "vulkan" and not has_recent_vulkan_headers():
        pytest.skip("needs newer Vulkan headers than Debian 12's; CXXFLAGS=-IFOLDER can point to them")
    # ggml skips a software device unless it is given by number.
    variables = {**ON_LAVAPIPE, "GGML_VK_VISIBLE_DEVICES": "0"} if backend == "vulkan" else {}
    arguments = ("install", "llama-cpp", "--from-source", "--backend", backend, "--yes", "--json")
    result = succeeding(*arguments, cwd=tmp_path, **variables)
    assert (result["installed"]["route"], result["proven"]) == (f"llama-cpp-{backend}-source", True)
    assert not succeeding(*arguments, cwd=tmp_path, **variables)["changed"]
    verdict = prove(tmp_path / ".venv/bin/python", "cuda", {}, payload="proof_llama_cpp")
    assert verdict.outcome == "failed" and "finds no cuda device" in verdict.detail

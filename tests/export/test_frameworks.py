"""Frameworks other than torch, and several at once. The wheels are empty, so nothing is proved."""

import subprocess

import pytest
from msgspec.structs import replace
from uv import find_uv_bin

from gpudoctor.catalog.describe import describe
from gpudoctor.export import dockerfile
from gpudoctor.export.choice import StackChooser
from gpudoctor.export.containers import in_a_container
from gpudoctor.index.settings import Settings
from gpudoctor.install.job import make_job
from gpudoctor.model.machine import Intel, Nvidia, Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan

LLAMA = "https://abetlen.github.io/llama-cpp-python/whl"
KIND = "import llama_cpp; print(llama_cpp.kind)"


@pytest.fixture
def llamas(world, catalog):
    """Each index has a wheel of the very same name."""
    world.has("RTX 3090")
    world.mirrors[LLAMA] = f"{world.server.url}/llama"
    machine = describe(["RTX 3090"], None, Python("3.11"), catalog)
    for candidate in plan(machine, Request(framework="llama-cpp"), catalog).candidates:
        backend, index = candidate.backend, candidate.build.line.index.replace(LLAMA, "llama")
        files = {"llama_cpp/__init__.py": f"kind = {backend!r}\n", f"llama_cpp/lib/libggml-{backend}.so": ""}
        world.publish(index, "llama-cpp-python", candidate.build.release, files=files)
    world.publish("pypi", "nvidia-cuda-runtime-cu12", "12.9")
    world.publish("pypi", "nvidia-cublas-cu12", "12.9")
    world.publish(
        "pypi", "llama-cpp-python", candidate.build.release, files={"llama_cpp.py": "kind = 'PyPI'"}
    )
    world.publish_torch("pytorch/cu126", "2.9.1+cu126", requires=["nvidia-cublas-cu12==12.6"])
    world.publish("pypi", "nvidia-cublas-cu12", "12.6")
    return world


def test_builds_with_one_file_name_are_told_apart_offline(llamas, mirrored):
    done = mirrored("download", "wheels", "torch==2.9.1+cu126", "llama-cpp", "--json")
    assert done.code == 0, done
    assert len(list(llamas.folder.glob("wheels/*/llama_cpp_python-*"))) == 3
    assert [path.name.split("-")[1] for path in llamas.folder.glob("wheels/nvidia_cublas*")] == ["12.6"]

    offline = ("--offline", "--find-links", "wheels", "--no-verify")
    llamas.server.log.clear()
    result = llamas.install("torch==2.9.1+cu126", "llama-cpp", *offline)
    assert (result.code, llamas.python(KIND).stdout) == (0, "cuda\n"), result
    result = llamas.install("llama-cpp", "--backend", "vulkan", *offline)
    assert (llamas.python(KIND).stdout, llamas.server.log) == ("vulkan\n", []), result
    stacks = llamas.gpudoctor("export", "pyproject", "--offline", "--json")["stacks"]
    assert [(s["framework"], s["backend"], s["origin"]) for s in stacks] == [
        ("torch", "cuda", "installed"),
        ("llama-cpp", "vulkan", "installed"),
    ]


@pytest.mark.parametrize(("form", "file"), [("requirements", "gpu.txt"), ("pyproject", "pyproject.toml")])
@pytest.mark.heavy
def test_two_frameworks_in_one_file(llamas, mirrored, form, file):
    (llamas.folder / file).write_text(mirrored("export", form, "torch==2.9.1+cu126", "llama-cpp").stdout)
    llamas.make_venv()
    command = [find_uv_bin(), "pip", "install", "-r", file, "--default-index", f"{llamas.server.url}/pypi"]
    subprocess.run(command, cwd=llamas.folder, env=llamas.variables, check=True)
    assert (llamas.packages()["torch"], llamas.python(KIND).stdout) == ("2.9.1+cu126", "cuda\n")


def test_keras_is_told_its_framework(world):
    done = world.gpudoctor("export", "env", "jax", "keras", "--gpu", "RTX 3090", "--shell", "bash")
    assert done.stdout == "export KERAS_BACKEND='jax';\n"


def test_an_image_that_would_get_another_cuda_says_so(catalog):
    machine = describe(["RTX 3090"], None, Python("3.12"), catalog)
    warnings = []
    for nvidia in (Nvidia(), Nvidia("ok", "550.120", "12.4")):
        job = make_job(replace(machine, nvidia=nvidia), Request(framework="llama-cpp"), Settings(), catalog)
        stack = StackChooser(job, False, False, print, catalog).stack()
        warnings.append(len(dockerfile.render([stack], job.machine, True, (), catalog).warnings))
    assert warnings == [0, 1]


def test_an_image_neither_needs_nor_has_the_hosts_runtimes(catalog):
    def backend(machine, framework):
        job = make_job(in_a_container(machine, None), Request(framework=framework), Settings(), catalog)
        return StackChooser(job, False, False, print, catalog, in_image=True).stack().backend

    arc, radeon = (describe([card], None, Python("3.12"), catalog) for card in ("Arc A770", "RX 7900 XTX"))
    assert backend(replace(arc, intel=Intel("no-loader")), "torch") == "xpu"
    assert backend(replace(radeon, amd=replace(radeon.amd, rocm="7.2.0")), "llama-cpp") == "vulkan"

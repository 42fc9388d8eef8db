"""The add-ons' proofs with real torch on the CPU: with the real packages where those run there, else stand-ins."""

import subprocess
from ctypes.util import find_library

import pytest
from uv import find_uv_bin

from gpudoctor.environment.distributions import read_distributions
from gpudoctor.install.package_proofs import PackageTest, prove_package, top_level_modules
from tests.support.real_torch import TORCH

REAL = (
    "numpy",
    "bitsandbytes==0.51.0",
    "torchao==0.18.0",
    "ctranslate2==4.9.5",
    "torchcodec==0.13.*",
    "xformers==0.0.36",
)
ATTENTION = """\
import torch

def attend(q, k, v):
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=SCALE).transpose(1, 2)

def sageattn(q, k, v, tensor_layout="HND"):
    assert tensor_layout == "NHD"
    return attend(q, k, v)

flash_attn_func = memory_efficient_attention = attend
"""


@pytest.fixture(scope="module")
def python(wheelhouse, tmp_path_factory):
    venv = tmp_path_factory.mktemp("addons")
    subprocess.run([find_uv_bin(), "venv", "-q", "--no-project", venv], check=True)
    install = [find_uv_bin(), "pip", "install", "-q", "-p", venv, "--find-links", wheelhouse]
    subprocess.run([*install, f"{TORCH}+cpu", *REAL], check=True)
    return venv / "bin/python"


def prove(python, module, backend="cpu"):
    return prove_package(python, backend, PackageTest(module, "1", module), timeout=300)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("module", "backend", "status"),
    [
        ("bitsandbytes", "cpu", "works"),
        ("torchao", "cpu", "works"),
        ("ctranslate2", "cpu", "works"),
        ("ctranslate2", "rocm", "cpu-only"),
        ("xformers", "cpu", "failed"),  # PyPI's mslk is empty
    ],
)
def test_real_packages(python, module, backend, status):
    verdict = prove(python, module, backend)
    assert verdict.status == status, verdict


@pytest.mark.heavy
def test_real_torchcodec_works_or_names_ffmpeg(python):
    verdict = prove(python, "torchcodec")
    if find_library("avutil"):
        assert verdict.status == "works", verdict
    else:
        assert (verdict.status, "FFmpeg" in verdict.detail) == ("failed", True)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("file", "scale", "status"),
    [
        ("xformers/ops.py", None, "works"),
        ("flash_attn/__init__.py", None, "works"),
        ("sageattention/__init__.py", None, "works"),
        ("sageattention/__init__.py", 0.25, "wrong-results"),
    ],
)
def test_attention_stand_ins(python, tmp_path, monkeypatch, file, scale, status):
    package = (tmp_path / file).parent
    package.mkdir()
    (package / "__init__.py").touch()
    (tmp_path / file).write_text(ATTENTION.replace("SCALE", str(scale)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    verdict = prove(python, package.name)

    assert verdict.status == status, verdict


@pytest.mark.parametrize(
    ("name", "record", "modules"),
    [
        ("faster_whisper", ["faster_whisper/__init__.py", "extras/__init__.py"], ("faster_whisper",)),
        ("pillow", ["PIL/Image.py", "pillow.libs/libz.so", "tests/__init__.py"], ("PIL",)),
        ("python_thing", ["thing.py", "../../bin/thing.py"], ("thing",)),
        ("project", ["train.py", "sample.py"], ()),
    ],
)
def test_which_modules_stand_for_a_distribution(tmp_path, name, record, modules):
    info = tmp_path / f"{name}-1.dist-info"
    info.mkdir()
    (info / "RECORD").write_text("".join(f"{path},,\n" for path in record))
    [distribution] = read_distributions(tmp_path, "3.12").values()

    assert top_level_modules(distribution) == modules

"""`gpudoctor report` as a user runs it, on environments whose frameworks misbehave."""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import pytest

from gpudoctor.bench.saved import remember
from gpudoctor.environment.receipt import Receipt, receipt_path
from gpudoctor.model.machine import InstalledFramework, Machine, Python, System
from gpudoctor.report import gather
from tests.report.support import CATALOG
from tests.support.machines import put
from tests.support.real_torch import gpudoctor

ROCM_TORCH = """
from types import SimpleNamespace as Some
__version__ = "2.9.1+rocm6.4"
version = Some(debug=False, cuda=None, hip="6.4.43484")
card = Some(name="Radeon", gcnArchName="gfx1100", total_memory=24 << 30, uuid="never shown")
cuda = Some(is_available=lambda: True, device_count=lambda: 1, get_device_properties=lambda at: card)
__config__ = Some(show=lambda: "  - HIP Runtime 6.4.43484\\n  - MIOpen 3.4.0\\n")
"""


@pytest.fixture
def environment(tmp_path):
    """Makes a venv whose torch is the given code."""

    def make(code):
        venv.create(tmp_path / "env", symlinks=True)
        site = next((tmp_path / "env/lib").glob("*/site-packages"))
        for name, text in {
            "torch/__init__.py": code,
            "torch/version.py": "__version__ = '2.9.1+cpu'\ncuda = None\nhip = None\n",
            "torch-2.9.1+cpu.dist-info/METADATA": "Name: torch\nVersion: 2.9.1+cpu\n",
            "jax.py": "__version__ = '0.7.1'\ndef devices(): raise RuntimeError('no plugin')",
        }.items():
            (site / name).parent.mkdir(exist_ok=True)
            (site / name).write_text(text)
        return tmp_path / "env"

    return make


def asked(prefix, timeout=30, **more):
    python = Python("3", executable=str(prefix / "bin/python"), packages={"torch": "2.9.1"}, **more)
    return list(gather.imports(python, CATALOG, timeout, lambda stage: None))


def test_a_segfault_on_import_is_a_result_beside_the_history_and_the_bench(environment):
    prefix = environment(
        "import os; os.write(1, 'Größe ✓ at /home/zqbob/x'.encode()); os.kill(os.getpid(), 11)"
    )
    (prefix / ".gpudoctor").mkdir()
    (prefix / ".gpudoctor/receipt.json").write_text("{")
    attempt = dict.fromkeys(("build", "machine", "boot", "date"), "") | {
        "name": "ROCm 7.2", "backend": "rocm", "outcome": "failed", "log": "invalid device function",
    }  # fmt: skip
    (prefix / ".gpudoctor/attempts.json").write_text(json.dumps({"format": 1, "attempts": [attempt]}))
    run = {"date": "2026-01-02", "backend": "cpu", "device": "CPU", "correct": True, "workloads": []}
    remember(prefix, run | {"summary": ["mlp 3 ms"]})
    done = gpudoctor(
        "report", "--python", prefix, PYTHONIOENCODING="ascii", PYTHONUTF8="1", HF_TOKEN="zq-a-secret"
    )

    assert done.returncode == 0, done.stderr
    assert "torch crashes when it is loaded" in " ".join(done.stdout.split())
    for part in (
        "SIGSEGV (import torch)",
        "Gr??e ? at /home/<user>/x",
        "invalid device function",
        "mlp 3 ms",
    ):
        assert part in done.stdout
    assert "zq" not in done.stdout
    assert "Leaving out the install record" in done.stderr
    assert gpudoctor("check", "--from", "-", stdin=done.stdout).stdout.count("2.9.1+cpu") >= 1


def test_every_frameworks_proof_is_carried_and_an_outdated_one_says_so(environment):
    prefix = environment("")
    for framework, packages in {
        "torch": {"torch": "2.9.1+cpu"},
        "jax": {"jax": "0.6.0"},
        "tensorflow": {},
    }.items():
        proof = None if framework == "tensorflow" else f"trained {framework} in /home/zqbob"
        receipt = Receipt("2026-01-02", "0.1.0", "cpu", {}, packages, "", False, proof, framework=framework)
        put(
            prefix,
            str(receipt_path(Path(), framework)),
            json.dumps({"format": 1, **msgspec.to_builtins(receipt)}),
        )
    command = ("report", "--python", prefix, "--no-import")

    assert json.loads(gpudoctor(*command, "--json").stdout)["proofs"] == {
        "torch": "2026-01-02: trained torch in /home/<user>",
        "jax": "2026-01-02, of a build that has since changed: trained jax in /home/<user>",
    }
    assert "Proof     jax, 2026-01-02, of a build" in gpudoctor(*command).stdout


def test_no_import_loads_nothing(environment, tmp_path):
    prefix = environment(f"open({str(tmp_path / 'loaded')!r}, 'w')")
    result = json.loads(
        gpudoctor("report", "--python", prefix, "--no-import", "--with-host", "--json").stdout
    )
    assert {
        "schema",
        "gpudoctor_report",
        "gpudoctor",
        "machine",
        "findings",
        "proofs",
        "attempts",
    } <= result.keys()
    assert (result["imports"], result["host"]) == (None, os.uname().nodename)
    assert not (tmp_path / "loaded").exists()


def test_a_hang_shows_where_and_keeps_what_was_said_before(environment):
    (torch,) = asked(
        environment(ROCM_TORCH + "import time\ncuda.is_available = lambda: time.sleep(99)"), timeout=2
    )
    assert (torch.outcome, torch.facts["PyTorch version"]) == ("hung", "2.9.1+rocm6.4")
    assert "listing its devices" in torch.detail
    assert "torch/__init__.py" in torch.log


def test_each_framework_speaks_for_itself(environment):
    found = InstalledFramework("x", "1", "cpu")
    torch, jax, absent = asked(environment(ROCM_TORCH), frameworks={"jax": found, "llama-cpp": found})
    assert {
        "ROCM used to build PyTorch": "6.4.43484",
        "CUDA devices": "Radeon (gfx1100, 24 GiB)",
        "HIP runtime version": "6.4.43484",
        "MIOpen runtime version": "3.4.0",
    }.items() <= torch.facts.items()
    assert jax.facts == {"Version": "0.7.1", "Devices": "RuntimeError: no plugin"}
    assert (absent.outcome, absent.detail) == (
        "failed",
        "ModuleNotFoundError: No module named 'llama_cpp' (import llama_cpp)",
    )


def test_tools_conda_and_variables(tmp_path, monkeypatch):
    for name, said in {
        "clang": "Ubuntu clang version 18.1.3 (1ubuntu1)",
        "nvcc": "Cuda compilation tools, release 12.4, V12.4.131",
        "ldconfig": f"\tlibcudnn.so.9 (libc6,x86-64) => {tmp_path}/libcudnn.so.9",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{said}'\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "libcudnn.so.9").symlink_to("libcudnn.so.9.1.0")
    (tmp_path / "conda-meta").mkdir()
    record = {
        "version": "2.6.1",
        "build": "h1",
        "channel": "https://x/t/abc/pytorch/noarch",
        "subdir": "noarch",
    }
    for name in ("magma-cuda121", "private"):
        (tmp_path / f"conda-meta/{name}-2.6.1-h1.json").write_text(json.dumps(record))
    for name, value in {"PATH": str(tmp_path), "NCCL_P2P_DISABLE": "1", "NCCL_COMM_ID": "head:1"}.items():
        monkeypatch.setenv(name, value)
    found = gather.details(
        Machine(System(), Python("3", executable=sys.executable, prefix=str(tmp_path))), CATALOG
    )

    assert found["system"]["Clang version"] == "18.1.3 (1ubuntu1)"
    assert found["system"]["CUDA runtime version"] == "12.4.131"
    assert found["system"]["cuDNN version"] == f"{tmp_path}/libcudnn.so.9.1.0"
    assert found["conda"] == {"magma-cuda121": "2.6.1 h1 pytorch"}
    assert found["variables"]["NCCL_P2P_DISABLE"] == "1"
    assert "NCCL_COMM_ID" not in found["variables"]


@pytest.mark.real_torch
def test_all_that_the_real_collect_env_gives(vulkan_python):
    theirs = subprocess.run(
        [vulkan_python, "-m", "torch.utils.collect_env"], capture_output=True, text=True, check=True
    ).stdout
    ours = " ".join(gpudoctor("report", "--python", vulkan_python).stdout.split())
    labels = dict(re.findall(r"(?m)^([^:\n]+): +(.*)$", theirs))

    assert len(labels) > 20
    assert [label for label in labels if f"{label}:" not in ours] == []
    for label in (
        "PyTorch version",
        "Is debug build",
        "Libc version",
        "Is XNNPACK available",
        "Python version",
    ):
        assert " ".join(f"{label}: {labels[label]}".split()) in ours
    assert all(line in ours for line in re.findall(r"(?m)^\[pip3\] (\S+==[\d.]+)", theirs))

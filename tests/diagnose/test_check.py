import json
import os
import subprocess
import sys

import pytest
import typer
from msgspec.structs import replace

from gpudoctor.cli import options, output
from gpudoctor.cli.commands import check as command
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import BuiltFor, Disk, ProbeResult
from gpudoctor.probes import drivers, nvidia, python
from tests.support.machines import FIXTURES, detect, write_tree
from tests.support.real_torch import ON_LAVAPIPE, gpudoctor

SAY = "import os, sys, time\nchannel = sys.modules['_gpudoctor_payloads.channel']\n"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(machine, **arguments):
        monkeypatch.setattr(options, "examine", lambda python: machine)
        output.prepare(as_json=arguments.get("as_json", False))
        with pytest.raises(typer.Exit) as ending:
            command.check(**arguments)
        return ending.value.exit_code, capsys.readouterr().out

    monkeypatch.setattr(os, "environ", {**os.environ, "COLUMNS": "80", "LINES": "24"})
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    return run


@pytest.mark.parametrize(
    ("code", "expected", "words"),
    [
        ("print('Memory access fault', flush=True); os.kill(os.getpid(), 11)", "proof-crashed", "Memory access fault"),
        ("time.sleep(60)", "proof-hung", "no response"),
        ("raise channel.Failure('the convolution differs', 'wrong-results')", "proof-wrong-results", "convolution"),
        ("raise ImportError('libcudnn.so.9')", "proof-failed", "libcudnn.so.9"),
    ],
)  # fmt: skip
def test_a_failed_proof_is_a_finding_and_leaves_no_trace(code, expected, words, environment, tmp_path, run):
    environment.add("torch", "2.13.0+cu130", {"torch/__init__.py": SAY + code})
    machine = replace(
        detect(FIXTURES["nvidia/rtx4090"], tmp_path), python=python.probe(environment.python, load_catalog())
    )
    before = sorted(environment.folder.rglob("*"))
    status, text = run(machine, deep=True, timeout=1 if expected == "proof-hung" else 60, as_json=True)
    (finding,) = json.loads(text)["findings"]
    assert (status, finding["code"]) == (1, expected)
    assert words in " ".join(finding["evidence"])
    assert sorted(environment.folder.rglob("*")) == before


@pytest.mark.parametrize("name", ["variables/stale-override-in-a-profile", "amd/rx580"])
def test_the_proof_is_skipped_without_torch_and_where_it_could_hang_the_card(name, tmp_path, run):
    _, text = run(detect(FIXTURES[name], tmp_path), deep=True, as_json=True)
    assert json.loads(text)["proof"]["outcome"] == "skipped"


@pytest.mark.real_torch
def test_real_torch_passes_the_proof(vulkan_python):
    done = gpudoctor("check", "--deep", "--json", "--python", vulkan_python, **ON_LAVAPIPE)
    proof = json.loads(done.stdout)["proof"]
    assert proof["outcome"] == "passed", done.stdout
    assert "llvmpipe" in proof["device"]


def test_many_cards_and_faults_fit_on_one_screen(tmp_path, run):
    machine = detect(FIXTURES["variables/stale-override-in-a-profile"], tmp_path)
    packages = {"onnxruntime": "1.26.0", "onnxruntime-gpu": "1.26.0", "torch": "2.9.1", "flash-attn": "2.7.4"}
    machine = replace(
        machine,
        gpus=tuple(replace(machine.gpus[0], indices=(index,)) for index in range(64)),
        python=replace(machine.python, packages=packages, extensions={"flash-attn": BuiltFor("2.5")}),
        disks=(Disk("temporary", "/tmp", 0),),
    )
    status, text = run(machine)
    assert status == 1
    assert sum(-(-len(line) // 80) or 1 for line in text.splitlines()) <= 24, text
    for words in ("64 x", ".bashrc:3", "[temporary-folder-full]", "[packages-overlap]", "check --all"):
        assert words in text
    assert "TMPDIR" not in text
    assert "TMPDIR" in run(machine, show_all=True)[1]


def test_a_healthy_machine_gets_its_summary_and_one_command(tmp_path, run):
    status, text = run(detect(FIXTURES["variables/pascal-hidden-beside-ada"], tmp_path))
    assert (status, text.split("\n\n")[1:]) == (
        0,
        ["No problem found.\nTo prove it by training a small model, run:\n  gpudoctor check --deep\n"],
    )


def test_check_loads_nothing_that_it_does_not_need():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import gpudoctor.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, "--gpu", "gfx1100"], capture_output=True, text=True, check=True
    )
    unwanted = {"rich", "requests", "gpudoctor.install", "gpudoctor.explain", "gpudoctor.check.pages"}
    assert unwanted & set(done.stdout.split()) == set()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amd/rx580", {"ask_vulkan.py"}),
        ("other/iris-xe", {"ask_vulkan.py", "ask_level_zero.py"}),
        ("nvidia/wsl", {"ask_vulkan.py", "ask_level_zero.py", "ask_nvidia.py"}),
    ],
)
def test_only_drivers_that_can_have_a_card_are_asked(name, expected, tmp_path, monkeypatch):
    asked = set()
    for module in (drivers, nvidia):
        monkeypatch.setattr(module, "ask_child", lambda script, *_, **__: asked.add(script))
    write_tree(FIXTURES[name], tmp_path)
    questions = drivers.ask(tmp_path)
    assert {p.result.status for p in (questions.vulkan, questions.nvml, questions.level_zero)} == {"ok"}
    assert asked == expected


def test_a_login_that_predates_the_group(tmp_path, run):
    machine = detect(FIXTURES["amd/not-in-the-render-group"], tmp_path)
    nodes = tuple(replace(node, group="render", gid=992, joined=True) for node in machine.nodes)
    assert "[group-needs-login]" in run(replace(machine, nodes=nodes))[1]


def test_a_level_zero_that_crashes(tmp_path, run):
    machine = detect(FIXTURES["other/arc-b580"], tmp_path)
    probes = (ProbeResult("level-zero", "crashed", "SIGSEGV"),)
    assert "[level-zero-unresponsive]" in run(replace(machine, probes=probes))[1]


@pytest.mark.parametrize("spelling", [("--python", "{}"), ("--python={}",)])
def test_a_python_that_was_asked_early_is_run_once_and_its_failure_kept(spelling, tmp_path):
    target = tmp_path / "a=b"
    target.write_text(f"#!/bin/sh\necho run >> {tmp_path}/runs\necho no encodings\nexit 1\n")
    target.chmod(0o755)
    done = gpudoctor("--json", *(word.format(target) for word in spelling))
    finding = json.loads(done.stdout)["findings"][0]
    assert (finding["code"], finding["evidence"]) == ("python-unusable", ["failed: no encodings"])
    assert (tmp_path / "runs").read_text() == "run\n"

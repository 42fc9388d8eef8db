"""A report may be someone else's, so its text stays one argument in every command that a finding suggests."""

import re
import shlex

import pytest
from msgspec.structs import replace

from gpudoctor.diagnose import diagnose, shell
from gpudoctor.explain import explain
from gpudoctor.model.machine import (
    InstalledFramework,
    InstalledTorch,
    LastInstall,
    Machine,
    PathLibrary,
    Python,
    System,
)
from tests.support.machines import FIXTURES, detect

ODD = "it's; echo $(two words)"
TORCH = InstalledTorch("2.9.1+cu128", "cuda", "12.8")
RECEIPT = LastInstall("2026-01-01", "cuda", {"gone": "1.0"})


def assert_one_argument(findings, argument):
    commands = re.findall(r"`([^`]*)`", "\n".join(finding.fix for finding in findings))
    affected = [command for command in commands if "two words" in command]
    assert affected
    for command in affected:
        assert argument in shlex.split(command)


@pytest.fixture
def machine(tmp_path):
    return detect(FIXTURES["nvidia/rtx4090"], tmp_path)


def with_python(machine, **fields):
    return replace(machine, python=replace(machine.python, **fields))


@pytest.mark.parametrize(
    ("group", "argument"), [("gpu-users", "gpu-users"), (ODD, "992"), ("video,sudo", "992"), ("-r", "992")]
)
def test_a_group(group, argument, tmp_path, catalog):
    machine = detect(FIXTURES["amd/not-in-the-render-group"], tmp_path)
    nodes = tuple(replace(node, group=group, gid=992) for node in machine.nodes)
    finding = diagnose(replace(machine, nodes=nodes), catalog)[0]
    assert f'`sudo usermod -aG {argument} "$USER"`' in finding.fix


def test_text_cannot_end_the_command(machine):
    assert shell.quote("a` or `b\nc", machine) == "'a? or ?b?c'"


def test_a_librarys_variable(machine, catalog):
    stub = PathLibrary("libcuda", "/usr/local/cuda/lib64/stubs", variable=ODD)
    assert_one_argument(diagnose(replace(machine, libraries=(stub,)), catalog), ODD)


@pytest.mark.parametrize(
    ("fields", "argument"),
    [
        ({"torch": TORCH, "packages": {ODD: "1.0"}, "torch_pins": {ODD: "==1.0"}}, ODD),
        ({"packages": {"triton": ODD}, "damaged": {"triton": "missing"}}, f"triton=={ODD}"),
        ({"frameworks": {ODD: InstalledFramework("x", "1.0", "cuda", last_install=RECEIPT)}}, ODD),
    ],
    ids=["package", "version", "framework"],
)
def test_an_environments_names(fields, argument, machine, catalog):
    assert_one_argument(diagnose(with_python(machine, **fields), catalog), argument)


def test_a_requirement(machine, catalog):
    torch = replace(TORCH, requires={"pytorch-triton": ODD})
    findings = diagnose(with_python(machine, torch=torch, packages={"triton": "3.0.0"}), catalog)
    (fix,) = [finding.fix for finding in findings if finding.code == "triton-mismatch"]
    assert f"pytorch-triton{ODD}" in shlex.split(fix)


def test_a_framework_in_an_explanation(machine, catalog):
    machine = with_python(machine, torch=None, frameworks={ODD: InstalledFramework("x", "1.0", "cuda")})
    assert_one_argument(
        explain("no kernel image is available for execution on the device", machine, catalog), ODD
    )


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("triton==3.1.0", "triton==3.1.0"),
        ("a;b", "'a;b'"),
        ("it's\u2019", "'it''s\u2019\u2019'"),
        ("@a", "'@a'"),
    ],
)
def test_windows_quotes_for_powershell(word, quoted):
    assert shell.quote(word, Machine(System("windows"), Python("3.12"))) == quoted

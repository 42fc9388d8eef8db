"""The screen of `gpudoctor check` on the fixture machines, at 80 by 24."""

import shlex

import pytest
from msgspec.structs import replace

from gpudoctor.check.next_step import Invocation, conclude
from gpudoctor.check.pages import pages
from gpudoctor.check.result import CheckResult, Proof, check_machine
from gpudoctor.cli import checking, output, views
from gpudoctor.cli.app import application
from gpudoctor.cli.views.check import show_check
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose.layers import CAUSES_BY_LAYER
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.model.finding import Cure, Finding
from tests.support.machines import FIXTURES, detect

HERE = Invocation()


@pytest.fixture
def screen(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(output, "columns", lambda: 80)

    def screen(result, invocation=HERE, in_detail=False):
        catalog = load_catalog()
        show_check(result, conclude(result, catalog, invocation), catalog, in_detail)
        return capsys.readouterr().out.splitlines()

    return screen


def checked(name, folder):
    return check_machine(detect(FIXTURES[name], folder), load_catalog())


def test_machines_fit_mark_their_errors_and_end_with_a_command(screen, tmp_path):
    commands = application(["check", "install", "fix", "bench"]).commands
    for number, name in enumerate(sorted(FIXTURES)[::4]):
        folder = tmp_path / str(number)
        folder.mkdir()
        result = checked(name, folder)
        *lines, command = screen(result)
        shown = "\n".join([name, *lines, command])

        assert len(lines) < 23 and max(map(len, lines)) <= 80 and shown.isascii(), shown
        assert any(line.startswith("[X]") for line in lines) == has_error(result.findings), shown
        program, *words = shlex.split(command)
        assert program in ("gpudoctor", "unset", "export", "Remove-Item"), shown
        if program == "gpudoctor":
            commands[words[0]].make_context(words[0], words[1:])


def test_without_torch_it_says_so(screen, tmp_path):
    lines = screen(checked("amd/rx580", tmp_path))
    assert "[-]  Framework  torch is not installed" in lines
    assert (lines[-3], lines[-1]) == ("torch is not installed.", "  gpudoctor install torch")


def test_the_mark_is_on_the_layer_at_fault(screen, tmp_path):
    lines = screen(checked("amd/not-in-the-render-group", tmp_path))
    assert [line.split()[1] for line in lines if line.startswith("[X]")] == ["Access"]


def test_the_system_is_a_detail(screen, tmp_path):
    result = checked("amd/rx580", tmp_path)
    assert "] System" not in "".join(screen(result))
    assert "] System" in "".join(screen(result, in_detail=True))


def test_the_command_is_about_the_same_python_and_machine(screen, tmp_path):
    result = checked("amd/rx580", tmp_path)
    invocation = Invocation(views.option("--python", "my env"), views.option("--gpu", "RX 580"))
    expected = "  gpudoctor install torch --python 'my env' --dry-run --gpu 'RX 580'"
    assert screen(result, invocation)[-1] == expected


def test_a_proof_decides_the_next_command(screen, tmp_path):
    result = checked("variables/pascal-hidden-beside-ada", tmp_path)
    assert screen(replace(result, proofs=[Proof("passed", "trained")]))[-1] == "  gpudoctor bench"

    fix = "`gpudoctor install torch --retry` tries other builds."
    crash = Finding("proof-crashed", "proof-failed", "error", "torch crashed", fix=fix, cure=Cure())
    failed = CheckResult(result.machine, [crash], [Proof("crashed", "SIGSEGV")])
    assert screen(failed)[-1] == "  gpudoctor install torch --retry"


def test_an_environment_that_python_would_not_use_is_pointed_out(tmp_path, monkeypatch, capsys):
    result = checked("variables/pascal-hidden-beside-ada", tmp_path)
    python = replace(result.machine.python, kind="venv", prefix=str(tmp_path / ".venv"))
    result = replace(result, machine=replace(result.machine, python=python))
    monkeypatch.chdir(tmp_path)
    for found, is_pointed_out in ((None, True), (str(tmp_path / ".venv/bin/python"), False)):
        monkeypatch.setattr("shutil.which", lambda name, found=found: found)
        checking.print_result(result, HERE, as_json=False, show_all=False)
        assert ("activate the environment" in capsys.readouterr().out) == is_pointed_out


def test_the_layers_name_only_causes_that_exist():
    known = {finding.cause for finding in pages().values()}
    for causes in CAUSES_BY_LAYER.values():
        assert set(causes) <= known


@pytest.mark.parametrize("words_before", range(8, 16))
def test_a_command_in_a_fix_is_not_split_between_lines(words_before):
    fix = "word " * words_before + "(`gpudoctor install torch --retry`), and then `gpudoctor check`."
    lines = [line for _, _, line in views.labelled([("fix", fix)]).lines(80)]
    assert " ".join(lines) == fix
    assert all(line.count("`") % 2 == 0 and len(line) <= 70 for line in lines)

import io
import json
import sys

import pytest

from gpudoctor import cli

ERROR = "RuntimeError: HIP error: invalid device function"


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def command(*words, stdin=b"", stream=io.TextIOWrapper):
        monkeypatch.setattr(sys, "argv", ["gpudoctor", "explain", *words])
        monkeypatch.setattr(sys, "stdin", stream(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return (ending.value.code, *capsys.readouterr())

    return command


@pytest.mark.parametrize("words", [[ERROR], ERROR.split(), ["crash.log"], ["-"], []])
def test_every_way_to_pass_the_error(run, tmp_path, words):
    content = ERROR.encode("utf-16")
    (tmp_path / "crash.log").write_bytes(content)
    status, out, _ = run(*words, "--gpu", "rx6600", "--json", stdin=content if words in ([], ["-"]) else b"")
    answer = json.loads(out)
    assert (status, answer["schema"], answer["recognised"]) == (1, 1, True)
    assert answer["findings"][0]["code"] == "needs-gfx-override"


def test_variables_count(run):
    _, out, _ = run(ERROR, "--gpu", "gfx1100", "--env", "HSA_OVERRIDE_GFX_VERSION=10.3.0", "--json")
    assert json.loads(out)["findings"][0]["cause"] == "override-harmful"


def test_an_unknown_error(run):
    status, out, _ = run("KeyError: 3", "--os", "linux")
    assert status == 0
    assert "not recognised" in out
    assert "`gpudoctor report`" in out
    assert json.loads(run("KeyError: 3", "--os", "linux", "--json")[1])["recognised"] is False


def test_a_harmless_message_is_no_failure(run):
    status, out, _ = run("Unable to register cuFFT factory", "--os", "linux")
    assert status == 0
    assert "harmless" in out


def test_the_log_stays_text(run):
    _, out, _ = run("[bold]\x1b[2J\x1b]52;c;eA==\x07 No space left on device", "--os", "linux")
    assert "the log says: [bold] No space left on device" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("code", ["gpu-memory-full", "override-missing"])
def test_a_page(run, code):
    status, out, _ = run(code, "--json")
    assert (status, [finding["code"] for finding in json.loads(out)["findings"]]) == (0, [code])


def test_a_mistyped_code_gets_the_nearest(run):
    status, _, err = run("overide-missing")
    assert status == 2
    assert "override-missing" in err


def test_a_message_that_looks_like_a_code(run):
    _, out, _ = run("externally-managed-environment", "--os", "linux", "--json")
    assert json.loads(out)["findings"][0]["cause"] == "environment-locked"


def test_a_terminal_is_told_what_to_do(run):
    status, _, err = run("--os", "linux", stdin=ERROR.encode(), stream=Terminal)
    assert status == 1
    assert err.startswith("Paste the error")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "the input is empty"),
        (["missing.log"], "Cannot read missing.log"),
        (["."], "Cannot read ."),
        (["--from", "-"], "cannot both be standard input"),
    ],
)
def test_wrong_usage(run, words, complaint):
    status, _, err = run(*words)
    assert status == 2
    assert complaint in err


def test_a_guess_is_marked(run):
    _, out, _ = run("engine: cuInit returned 35", "--os", "linux")
    assert "This exact message is not known" in out
    assert "Possibly: " in out
    assert "`gpudoctor report`" in out
    assert json.loads(run("engine: cuInit returned 35", "--os", "linux", "--json")[1])["guessed"] is True
    assert json.loads(run(ERROR, "--os", "linux", "--json")[1])["guessed"] is False

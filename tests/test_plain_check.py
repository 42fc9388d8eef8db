"""A plain `check` is read without typer. It must mean the same as typer's reading, and stay light."""

import itertools
import subprocess
import sys

import pytest

from gpudoctor.cli import plain_check, verbose
from gpudoctor.cli.app import application

WORDS = (
    "--json", "--all", "-v", "--verbose", "--python", "--python=a=b", "--python=", "my env", "", "-", "--",
    "--deep", "--json=1", "--pyth", "-h",
)  # fmt: skip
LONGER_LINES = (
    ["--python", "first", "--json", "--python", "last"],
    ["--json", "--python", "--all"],
    ["-v", "--all", "--python", "3.12", "--json"],
)
SLOW_IMPORTS = {"typer", "pydantic", "rich", "requests", "filelock", "tomlkit"}

LIST_IMPORTS = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
THROUGH_TYPER = "from gpudoctor.cli import plain_check; plain_check.parse = lambda arguments: None"


def test_typer_reads_every_accepted_command_line_in_the_same_way(monkeypatch):
    command = application(["check"]).commands["check"]
    defaults = command.make_context("check", []).params
    verbose_calls = []
    monkeypatch.setattr(verbose, "show_commands", lambda: verbose_calls.append(True))
    accepted = 0
    for words in [[], *map(list, itertools.product(WORDS, repeat=2)), *LONGER_LINES]:
        request = plain_check.parse(words)
        if request is None:
            continue
        accepted += 1
        verbose_calls.clear()
        expected = defaults | request._asdict()
        del expected["verbose"]
        assert command.make_context("check", words.copy()).params == expected, words
        assert bool(verbose_calls) == request.verbose, words
    assert accepted > 25


def run_check(preparation, arguments, directory, entry="main"):
    code = f"{preparation}; from gpudoctor import cli; cli.{entry}()"
    command = [sys.executable, "-c", code, "check", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("arguments", [["--json"], ["--all", "--python", sys.prefix]])
def test_it_prints_the_same_as_through_typer_and_loads_no_slow_library(arguments, tmp_path):
    plain = run_check(LIST_IMPORTS, arguments, tmp_path)
    through_typer = run_check(THROUGH_TYPER, arguments, tmp_path)

    assert "ython" in plain.stdout
    assert (plain.returncode, plain.stdout) == (through_typer.returncode, through_typer.stdout)
    assert not SLOW_IMPORTS.intersection(plain.stderr.split())


@pytest.mark.parametrize("arguments", [["--json"], ["--python", "missing"], ["--no-such-option"]])
def test_the_quick_exit_loses_no_output_and_keeps_the_status(arguments, tmp_path):
    quick = run_check("pass", arguments, tmp_path, entry="run_program")
    usual = run_check("pass", arguments, tmp_path)

    assert quick.stdout or quick.stderr
    assert (quick.returncode, quick.stdout, quick.stderr) == (usual.returncode, usual.stdout, usual.stderr)

"""How every command behaves towards people and their shells: help, --verbose, pipes, and the unexpected."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpudoctor import __version__
from gpudoctor.cli.app import application
from gpudoctor.cli.examples import EXAMPLES
from gpudoctor.cli.verbose import command_line
from tests.support.real_torch import gpudoctor

GPUDOCTOR = [sys.executable, "-m", "gpudoctor"]
FAULTY = ["check", "--gpu", "RX 9070 XT", "--env", "HSA_OVERRIDE_GFX_VERSION=10.3.0"]
PLAN = ["install", "--dry-run", "--gpu", "RX 6700 XT"]


def on_a_terminal(arguments, columns=80, **variables):
    import termios

    screen, terminal = os.openpty()
    attributes = termios.tcgetattr(terminal)
    attributes[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, attributes)
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": str(columns), **variables}
    with subprocess.Popen([*GPUDOCTOR, *arguments], stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
    os.close(screen)
    return shown.decode()


def test_every_command_has_examples_and_each_of_them_parses():
    root = application()
    for name, command in root.commands.items():
        for subcommand in getattr(command, "commands", [""]):
            assert any(f"gpudoctor {name} {subcommand}".strip() in line for line, _ in EXAMPLES[name])
        for line, _ in EXAMPLES[name]:
            words, target = (
                shlex.split(re.findall(r"\bgpudoctor( [^|>)]*)", line.replace("2>&1", ""))[-1]),
                root,
            )
            while hasattr(target, "commands"):
                target = target.commands[words.pop(0)]
            target.make_context(name, words)  # raises on an unknown option or a missing argument


@pytest.mark.parametrize("arguments", [["run", "-h"], ["help", "run"]])
def test_help_shows_options_and_examples(arguments):
    done = gpudoctor(*arguments)
    assert (done.returncode, done.stdout.startswith("Usage: gpudoctor run")) == (0, True)
    assert "--verbose" in done.stdout and "\n  gpudoctor run train.py --epochs 3\n" in done.stdout


def test_the_version():
    assert gpudoctor("--version").stdout == f"gpudoctor {__version__}\n"
    assert json.loads(gpudoctor("--version", "--json").stdout) == {"schema": 1, "version": __version__}


def test_wrong_usage_names_the_mistake_in_json_too():
    error = json.loads(gpudoctor("instal", "--json").stdout)["error"]
    assert "Did you mean 'install'" in error["message"] and "gpudoctor --help" in error["hint"]


@pytest.mark.parametrize("arguments", [["--verbose", "check"], ["check", "-v"]])
def test_verbose_shows_even_the_probes_that_start_before_the_options_are_read(arguments):
    done = gpudoctor(*arguments, "--json", "--python", sys.executable)
    assert json.loads(done.stdout)["schema"] == 1
    assert len(re.findall(r"^\+ .* -B .*ask_python.py", done.stderr, re.MULTILINE)) == 1


@pytest.mark.heavy
def test_verbose_shows_an_installs_commands_and_leaves_a_scripts_options_alone(world):
    world.publish_amd()
    world.server.login = "ann:s3cret"
    world.mirrors = {host: url.replace("://", "://ann:s3cret@") for host, url in world.mirrors.items()}
    world.variables["PIP_INDEX_URL"] = world.variables["PIP_INDEX_URL"].replace("://", "://ann:s3cret@")
    done = world.install("torch", "--verbose")
    assert re.search(r"^\+ cd .*uv'? pip install", done.stderr, re.MULTILINE) and done.code == 0
    assert "s3cret" not in done.stderr

    (world.folder / "train.py").write_text("import sys, torch\nprint(sys.argv[1:])\n")
    quiet = world.gpudoctor("run", "train.py", "--verbose", "--help")
    assert (quiet.stdout, "+ " in quiet.stderr) == ("['--verbose', '--help']\n", False)
    loud = world.gpudoctor("run", "-v", "train.py", "--hf-token", "s3cret")
    assert loud.stdout == "['--hf-token', 's3cret']\n"
    assert "train.py --hf-token '<hidden>'" in loud.stderr


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--index=https://ann:pw@b.example/x"], "--index=https://b.example/x"),
        (["https://b.example/x.whl?signature=pw"], "https://b.example/x.whl"),
        (["--password", "pw", "next"], "--password '<hidden>' next"),
        (["--wandb_api_key=p w"], "'--wandb_api_key=<hidden>'"),
        (["HF_TOKEN=pw"], "'HF_TOKEN=<hidden>'"),
        (["hf_" + "a" * 30], "'<hidden>'"),
        (["--tokenizer", "gpt2", "--max-tokens=5"], "--tokenizer gpt2 --max-tokens=5"),
        (["a\nb\x1b[2J"], r"'a\nb'"),
    ],
)  # fmt: skip
def test_a_command_is_shown_without_secrets(words, shown):
    assert command_line(words) == shown


@pytest.mark.parametrize("arguments", [FAULTY, PLAN])
def test_colour_only_on_a_terminal_that_wants_it(arguments):
    assert "\x1b[1m" in on_a_terminal(arguments)
    assert not re.search(r"\x1b\[[\d;]*m", on_a_terminal(arguments, NO_COLOR="1"))
    done = gpudoctor(*arguments)
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("arguments", [FAULTY, PLAN, ["install", "--help"]])
def test_a_narrow_terminal_loses_nothing_and_overflows_nowhere(arguments):
    narrow, wide = (
        re.sub(r"\x1b\[[\d;?]*\w", "", on_a_terminal(arguments, columns, LINES="500"))
        for columns in (28, 100)
    )
    assert [
        line for line in narrow.splitlines() if len(line) > 28 and not line.startswith("  gpudoctor")
    ] == []
    assert "".join(narrow.split()) == "".join(wide.split())


@pytest.mark.parametrize("arguments", [FAULTY, [*FAULTY, "--json"], PLAN])
def test_a_closed_pipe_ends_it_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*GPUDOCTOR, *arguments], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [(">&- <&-", 0, ""), ("2>&-", 0, ""), (">/dev/full", 1, "error: Cannot write the output: No space left")],
)
def test_streams_that_are_closed_or_full(redirection, status, said):
    line = f"{shlex.join([*GPUDOCTOR, *PLAN])} {redirection}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr[: len(said) or None]) == (status, said)


def test_a_question_that_would_land_in_a_file_is_not_asked(world):
    world.publish_amd()
    keyboard, terminal = os.openpty()
    with (log := world.root / "log").open("w") as file:
        done = subprocess.run(
            world.command("install"), stdin=terminal, stderr=file, cwd=world.folder, env=world.variables,
            timeout=100, check=False,
        )  # fmt: skip
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, "Add --yes" in log.read_text()) == (1, True)


def crash(folder, *arguments):
    code = (
        "from gpudoctor import cli\nfrom gpudoctor.cli import options\n"
        "def select_machine(*_, **__): raise KeyError('https://ann:' + 's3' 'cret@host.example/a')\n"
        "options.select_machine = select_machine\ncli.main()"
    )
    variables = os.environ | {"XDG_STATE_HOME": str(folder / "state"), "TMPDIR": str(folder)}
    command = [sys.executable, "-c", code, "check", "--gpu", "RX 580", *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def test_an_unexpected_error_gives_one_line_a_log_and_the_report_command(tmp_path):
    logs = tmp_path / "state/gpudoctor/log"
    logs.mkdir(parents=True)
    for number in range(30):
        (logs / f"gpudoctor-2000{number:04}.log").touch()
    done = crash(tmp_path, "--json", "--env", "HF_TOKEN=s3cret")
    error = json.loads(done.stdout)["error"]
    first, second, third = done.stderr.splitlines()
    assert (done.returncode, first) == (1, f"error: {error['message']}")
    assert "KeyError" in first and error["log"] in second and "`gpudoctor report`" in third
    log = Path(error["log"])
    assert "Traceback" in log.read_text() and "gpudoctor check --gpu 'RX 580'" in log.read_text()
    assert "s3cret" not in log.read_text() + done.stdout + done.stderr
    assert (log.parent, log.stat().st_mode & 0o777, len(list(logs.iterdir()))) == (logs, 0o600, 20)


def test_without_a_place_for_logs_it_goes_among_the_temporary_files(tmp_path):
    (tmp_path / "state").touch()
    done = crash(tmp_path)
    (log,) = tmp_path.glob("gpudoctor-*.log")
    assert (done.stdout, str(log) in done.stderr) == ("", True)

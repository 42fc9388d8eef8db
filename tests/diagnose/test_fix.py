"""`gpudoctor fix` on synthetic machines. PATH holds only stand-ins, which note how they were called."""

import io
import json
import os
import pwd
import sys

import pytest
import typer
from msgspec.structs import replace

from gpudoctor.cli import options, output
from gpudoctor.cli.commands import fix as command
from gpudoctor.model.errors import GpuDoctorError
from tests.support.machines import FIXTURES, detect, put

NO_VULKAN, HEALTHY = "amd/rx580-without-a-vulkan-loader", "amd/rx580"
NO_OVERRIDE = "amd/pytorch-org-wheel-without-the-override"


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on the first machine; each later check finds the next."""
    log = tmp_path / "calls"

    def installer(**arguments):
        output.emit({"environment": "/made/by/the/installer"})
        output.print_stdout("the installer's result")
        calls.append(arguments)
        if arguments["offline"]:
            raise GpuDoctorError("No build is available.")

    def run(*names, typed=None, status=0, change=None, **arguments):
        put(tmp_path, "bin/sudo", f'#!/bin/sh\nprintf "%s|" "$@" >> {log}\necho >> {log}\nexit {status}')
        (tmp_path / "bin/sudo").chmod(0o755)
        machines = [detect(FIXTURES[name], tmp_path / str(number)) for number, name in enumerate(names)]
        machines = [change(machine) if change else machine for machine in machines]
        monkeypatch.setattr(options, "examine", lambda python: targets.append(python) or machines.pop(0))
        monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n") if typed is None else Keyboard(typed))
        output.prepare(as_json=True)
        with pytest.raises(typer.Exit) as ending:
            command.fix(as_json=True, **arguments)
        result = json.loads(capsys.readouterr().out)
        ran = log.read_text().splitlines() if log.exists() else []
        return ending.value.exit_code, [step["outcome"] for step in result["steps"]], ran

    calls, targets = run.installs, run.targets = [], []
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(command, "install", installer)
    return run


def test_a_system_command_runs_on_a_typed_yes_and_the_machine_is_checked_again(run):
    ran = ["apt|install|mesa-vulkan-drivers|libvulkan1|"]
    assert run(NO_VULKAN, HEALTHY, typed="what?\ny\n") == (0, ["applied"], ran)


@pytest.mark.parametrize(
    ("typed", "outcome"), [(None, "needs-consent"), ("\n", "declined"), ("n\n", "declined"), ("", "declined")]
)
def test_nothing_less_runs_it(typed, outcome, run):
    assert run(NO_VULKAN, typed=typed, yes=True) == (1, [outcome], [])


def test_a_failed_command_ends_its_fix(run):
    name = "other/arc-without-level-zero"
    ran = ["add-apt-repository|ppa:kobuk-team/intel-graphics|"]
    assert run(name, name, typed="y\n", status=100) == (1, ["failed"], ran)


def test_a_fix_that_does_not_help_is_offered_once(run):
    assert run(NO_VULKAN, NO_VULKAN, typed="y\ny\n")[:2] == (1, ["applied"])


@pytest.mark.parametrize(("group", "offered"), [("render", True), ("wheel", False)])
def test_only_a_gpu_group_is_joined(group, offered, run):
    def grouped(machine):
        return replace(machine, nodes=tuple(replace(node, group=group, gid=992) for node in machine.nodes))

    ran = run("amd/not-in-the-render-group", HEALTHY, typed="y\n", change=grouped)[2]
    assert ran == [f"usermod|-aG|render|{pwd.getpwuid(os.getuid()).pw_name}|"] * offered


@pytest.mark.parametrize("name", ["nvidia/laptop-without-a-driver", "nvidia/switched-off-on-purpose"])
def test_drivers_and_profiles_are_left_to_the_user(name, run):
    assert run(name, typed="y\n", yes=True) == (1, [], [])
    assert run.installs == []


def test_the_environment_is_fixed_by_the_installer(run):
    assert run(NO_OVERRIDE, "amd/override-set-by-the-hook", yes=True) == (0, ["applied"], [])
    assert [(call["packages"], call["yes"]) for call in run.installs] == [(["torch"], True)]
    assert run.targets == [None, "/made/by/the/installer"]


def test_the_installer_waits_for_consent(run):
    assert run(NO_OVERRIDE) == (1, ["needs-consent"], [])
    assert run.installs == []


def test_a_failed_install_is_a_step_of_the_one_result(run):
    assert run(NO_OVERRIDE, NO_OVERRIDE, yes=True, offline=True) == (1, ["failed"], [])


def test_a_healthy_machine_needs_nothing(run):
    assert run(HEALTHY) == (0, [], [])

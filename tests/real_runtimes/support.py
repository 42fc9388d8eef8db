"""Runs commands on simulated machines, with the vendors' software that `setup` has downloaded."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SIMULATOR = HERE.parent / "simulator"
RUNTIMES = Path(os.environ.get("GPUDOCTOR_TEST_RUNTIMES") or HERE.parents[1] / ".runtimes").absolute()
GPUDOCTOR = (sys.executable, "-m", "gpudoctor")


def runtime_file(name, recipe):
    """Return a file that `setup` makes, or skip the test if it is not there."""
    if not (RUNTIMES / name).exists():
        pytest.skip(f"run `tests/real_runtimes/setup {recipe}` first")
    return RUNTIMES / name


def on_machine(machine, *command, file=SIMULATOR / "machines.toml", **variables):
    """Run a command on a simulated machine, without a network. Other keywords are environment variables."""
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("the simulator needs Linux and root")
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}
    environment.update(variables, GPUDOCTOR_TEST_RUNTIMES=str(RUNTIMES))
    whole = [sys.executable, SIMULATOR / "on_machine.py", "--file", file, machine, *command]
    return subprocess.run(list(map(str, whole)), env=environment, capture_output=True, text=True, check=False)


def read_json(done):
    assert done.stdout.strip(), done.stderr
    return json.loads(done.stdout)


def error_codes(result):
    return [finding["code"] for finding in result["findings"] if finding["severity"] == "error"]

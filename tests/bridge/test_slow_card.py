"""What an install says when the proof found the card slower than the CPU."""

import os
from pathlib import Path

import pytest

from gpudoctor import api, proof
from gpudoctor.cli.views.install import show_result
from gpudoctor.payloads import proof as payload


def show_last_line(capsys, catalog, **timing):
    summary = proof._summary([{"device": "RX 580"}, {"check": "matrix product", "error": 1e-7}, timing])
    candidate = {"name": "torch 2.13.0+cpu with torchvulkan", "framework": "torch"}
    installed = api.Installed(candidate, summary, "today", changed=False)
    installation = api.Installation(Path("env"), None, (installed,), (), (), ())
    show_result(installation, None, catalog)
    return " ".join(capsys.readouterr().out.split("\n\n")[-1].split())


@pytest.mark.parametrize("busy", [False, True])
def test_a_slow_card_is_the_last_line(capsys, catalog, busy):
    line = show_last_line(capsys, catalog, slowdown=8.94, busy=busy)
    assert line.startswith("This GPU was 8.9 times slower than the CPU")
    assert ("busy" in line) == busy


def test_a_fast_card_gets_no_such_line(capsys, catalog):
    assert "slower" not in show_last_line(capsys, catalog, slowdown=0.2, busy=False)


def test_a_load_above_the_number_of_cores_is_busy(monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (os.cpu_count() + 1, 0, 0), raising=False)
    assert payload._is_machine_busy()

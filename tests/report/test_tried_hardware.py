"""The reports in tests/reports that `scripts/try_hardware.py` wrote. They also say what really ran."""

import re
from pathlib import Path

import pytest

from gpudoctor.diagnose import diagnose
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.report import machine_from

REPORTS = Path(__file__).parent.parent / "reports"
TRIED = [
    path for path in sorted(REPORTS.glob("*--*.md")) if b"Results of try_hardware.py" in path.read_bytes()
]


def outcomes_of(path):
    return dict(
        re.findall(r"^- (check --deep|bench|bridge): ([\w-]+)", path.read_text("utf-8"), re.MULTILINE)
    )


@pytest.mark.parametrize("path", TRIED, ids=lambda path: path.name)
def test_what_trained_on_the_card_is_neither_called_a_fault_nor_ruled_out(path, live_catalog):
    machine = machine_from(path.read_bytes(), path.name)
    outcomes = outcomes_of(path)
    assert list(outcomes) == ["check --deep", "bench", "bridge"]
    planned = {candidate.backend for candidate in plan(machine, Request(), live_catalog).candidates}
    backend = machine.python.torch.backend

    if outcomes["check --deep"] == "passed" and backend != "cpu":
        assert [
            finding.code for finding in diagnose(machine, live_catalog) if finding.severity == "error"
        ] == []
        assert backend in planned
    if outcomes["bridge"] == "passed":
        assert "vulkan" in planned

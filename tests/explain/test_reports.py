"""Public reports: the first finding must name what fixed each one."""

import re
from pathlib import Path

import msgspec
import pytest

from gpudoctor.explain import explain


def _reports():
    for path in sorted(Path(__file__).parent.glob("reports*.toml")):
        for report in msgspec.toml.decode(path.read_bytes())["report"]:
            marks = [pytest.mark.xfail(strict=True, reason="no rule yet")] if report.get("open") else []
            yield pytest.param(report, id=report["source"].removeprefix("https://github.com/"), marks=marks)


@pytest.mark.parametrize("report", list(_reports()))
def test_the_first_finding_names_the_fix(report, catalog, machine_of):
    packages = report.get("packages", {})
    torch = packages.get("torch", "")
    machine = machine_of(
        report.get("gpus", ()), report.get("os", "linux"), torch if "+" in torch else None, packages=packages
    )
    first, *_ = explain(report["text"], machine, catalog)
    assert re.search(report["says"], f"{first.title} {first.fix}", re.IGNORECASE)

"""Every fixture in machines/, from its /sys tree to its findings and its plan."""

import re

import msgspec
import pytest

from gpudoctor.check.pages import page
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from tests.support.machines import FIXTURES, detect


@pytest.mark.parametrize("name", FIXTURES)
def test_machine(name, tmp_path, catalog):
    spec = FIXTURES[name]
    expected = {"errors": [], "warnings": [], **spec["expect"]}
    machine = detect(spec, tmp_path)
    findings = diagnose(machine, catalog)
    check_wording(findings, expected.pop("says", ()), machine)

    answers = probe_answers(machine) | plan_answers(machine, catalog)
    answers["errors"] = [finding.code for finding in findings if finding.severity == "error"]
    answers["warnings"] = [finding.code for finding in findings if finding.severity == "warning"]
    assert {key: answers[key] for key in expected} == expected

    for probe in machine.probes:
        assert probe.status in ("ok", "absent", spec.get("dxgi")), probe
    assert msgspec.json.decode(msgspec.json.encode(machine), type=Machine) == machine


def check_wording(findings, phrases, machine):
    """Check that each finding has its page, and that together they hold the phrases and suit the system."""
    lines = []
    for finding in findings:
        assert page(finding.code).cause == finding.cause
        lines += [finding.title, *finding.evidence, *finding.consequences, finding.fix]
    text = "\n".join(lines)
    for phrase in phrases:
        assert phrase in text
    if machine.system.os != "linux":
        assert not re.search(r"dmesg|modprobe|linux-firmware|/dev/(kfd|dri)|ubuntu-drivers|usermod", text)


def probe_answers(machine):
    return {
        "archs": [f"{gpu.arch} {gpu.arch_source}" for gpu in machine.gpus],
        "gpus": [gpu.name for gpu in machine.gpus],
        "drivers": [" ".join(filter(None, (gpu.driver_edition, gpu.driver_version))) for gpu in machine.gpus],
        "memory": [gpu.memory_mib or 0 for gpu in machine.gpus],
        "system": machine.system.title,
    }


def plan_answers(machine, catalog):
    candidates = plan(machine, Request(), catalog).candidates
    if not candidates:
        return {"routes": []}
    first = candidates[0]
    return {
        "routes": [candidate.build.line.name for candidate in candidates],
        "torch": first.requirements[0],
        "env": first.env,
        "masks": first.startup.masks,
        "confidence": first.confidence,
    }

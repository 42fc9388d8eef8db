"""The dry run's screen at 80 by 24."""

import pytest
import typer
from msgspec.structs import replace

from gpudoctor import api
from gpudoctor.catalog.describe import describe
from gpudoctor.cli import output, verbose
from gpudoctor.cli.views import candidate
from gpudoctor.cli.views.dry_run import end_with_plan
from gpudoctor.cli.views.install import show_findings, show_machine
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Python


def planned(card, system="linux"):
    machine = describe([card], system, Python("3.12.3"), load_catalog())
    return machine, api.plan("torch", machine=machine, local=False)


@pytest.fixture
def screen(monkeypatch, capsys):
    monkeypatch.setattr(output, "columns", lambda: 80)

    def screen(machine, plan, in_detail=False):
        monkeypatch.setattr(verbose, "is_on", lambda: in_detail)
        output.prepare(as_json=False)
        show_machine(machine, load_catalog(), to_stdout=True)
        show_findings(plan.findings, to_stdout=True)
        with pytest.raises(typer.Exit):
            end_with_plan(plan, machine, None, as_json=False)
        return capsys.readouterr().out

    return screen


@pytest.mark.parametrize(
    ("card", "system"),
    [("RX 6700 XT", "linux"), ("RX 6700 XT", "windows"), ("RX 580", "linux"), ("GTX 1080 Ti", "linux")],
)
def test_the_plan_fits_one_screen(card, system, screen):
    machine, plan = planned(card, system)
    text = screen(machine, plan)
    assert len(text.splitlines()) < 24 and text.isascii(), text
    assert f"Would install {plan.candidates[0]['name']}" in text
    assert all(entry["name"] in text for entry in plan.candidates)


def test_what_does_not_fit_is_shown_only_if_it_explains_the_choice(screen):
    assert "do not fit" not in screen(*planned("RX 6700 XT"))
    assert "It is for NVIDIA GPUs" in screen(*planned("RX 6700 XT"), in_detail=True)
    assert "  - ROCm: " in screen(*planned("RX 580"))


def test_a_better_build_that_is_unavailable_is_named(screen):
    machine, plan = planned("RX 6700 XT")
    best, second, *rest = plan.candidates
    text = screen(machine, replace(plan, candidates=(best | {"problem": "error 503"}, second, *rest)))
    assert f"Would install {second['name']}" in text
    assert f"{best['name']}: error 503" in text


def test_rocm_is_not_called_unfit_when_its_builds_are_only_unavailable(screen):
    machine, plan = planned("RX 6700 XT")
    candidates = tuple(entry | {"problem": "no connection"} for entry in plan.candidates)
    text = screen(machine, replace(plan, candidates=candidates, feasible=False))
    assert "No build of torch can be installed." in text and "do not fit" not in text


@pytest.mark.parametrize(
    ("packages", "name", "expected"),
    [
        ({}, "ComfyUI", "torch 2"),
        ({"vllm": "0.35"}, None, "vllm 0.35 with torch 2"),
        ({"a": "1", "b": "2", "c": "3"}, None, "a 1, b 2 and 1 more with torch 2"),
        ({"a": "1"}, "ComfyUI", "ComfyUI with torch 2"),
    ],
)
def test_the_headline_names_the_application(packages, name, expected):
    assert candidate.subject({"name": "torch 2", "application": packages}, name) == expected

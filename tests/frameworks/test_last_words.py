"""What a finished install tells the user to do next."""

import pytest

from gpudoctor import api
from gpudoctor.catalog.describe import describe
from gpudoctor.cli.views.install import show_result
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Python


@pytest.fixture
def said(tmp_path, capsys):
    def after(framework, proof):
        machine = describe(["RX 580"], "windows", Python("3.12"), load_catalog())
        candidate = api.plan(framework, machine=machine, local=False).candidates[0]
        installed = api.Installed(candidate, proof, "2026-12-25", True)
        show_result(api.Installation(tmp_path, None, (installed,), (), (), ()), None, load_catalog())
        return " ".join(capsys.readouterr().out.split())

    return after


@pytest.mark.parametrize("call", ["torch_directml.device()", "torch_directml.device(1)"])
def test_directml_is_selected_as_the_proof_selected_it(said, call):
    text = said("torch", f"trained on Radeon RX 580 Series, as {call}; it matches the CPU")
    assert call in text and text.count("torch_directml.device(") == 1


def test_bench_is_suggested_only_where_it_can_run(said):
    assert "gpudoctor bench" in said("torch", "passed")
    assert "gpudoctor bench" not in said("onnxruntime", "passed")

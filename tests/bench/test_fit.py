"""`fit` without a trace: the card's facts, the alternatives to try, and the refusals."""

import pytest
from msgspec.structs import replace

from gpudoctor.bench.fit import card as fit_card
from gpudoctor.bench.fit import plans
from gpudoctor.bench.fit.core import fit_model, locate_model
from gpudoctor.bench.fit.plans import FitPlan
from gpudoctor.catalog.describe import describe
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Gpu, InstalledTorch, Machine, Python, System

PYTHON = Python("3.11", "venv", "/env/bin/python", "/env", torch=InstalledTorch("2.9.0", "rocm"))
EXPERIMENTAL = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"


@pytest.mark.parametrize(
    ("name", "gib", "fused"),
    [
        ("NVIDIA RTX A6000", 48, True),
        ("rtx4090", 24, True),
        ("GeForce RTX 4090 Laptop GPU", 16, True),
        ("RTX 4060 Ti", 8, True),
        ("RTX 4060 Ti 16GB", 16, True),
        ("A100-SXM4-80GB", 80, True),
        ("Tesla T4", 16, True),
        ("6700 XT", 12, False),
        ("AMD Radeon RX 580 Series", 8, False),
        ("RX 7900 XT", 20, True),
        ("RX 7900 XTX", 24, True),
        ("RX 9060 XT", 8, True),
        ("gfx1030", None, False),
        ("Radeon 780M", None, True),
    ],
)
def test_a_named_card_has_its_memory_and_its_attention(catalog, name, gib, fused):
    card = fit_card.find_card(describe([name], None, PYTHON, catalog), catalog, None)
    assert (card.memory_bytes, card.fused_attention) == (gib and gib << 30, fused)
    if gib is None:
        assert "--memory" in card.notes[0]


def test_this_machines_attention_follows_the_proof_and_else_the_variable(catalog, monkeypatch):
    machine = Machine(System(), PYTHON, (Gpu("RX 7600", "amd", arch="gfx1102", memory_mib=8176),))
    switched_on = replace(machine, variables={EXPERIMENTAL: "1"})
    assert not fit_card.find_card(machine, catalog, None).fused_attention
    assert fit_card.find_card(switched_on, catalog, None).fused_attention
    assert fit_card.find_card(machine, catalog, None).memory_bytes == 8176 << 20
    assert fit_card.find_card(machine, catalog, 6).memory_bytes == 6 << 30

    monkeypatch.setattr(fit_card, "proven_capabilities", lambda machine: {"fused_attention": False})
    assert not fit_card.find_card(switched_on, catalog, None).fused_attention


def test_the_alternatives_go_from_small_changes_to_large_ones():
    plan = FitPlan(method="lora", dtype="bfloat16", batch=2, tokens=256)
    lists = plans.alternatives(plan, "bfloat16")
    assert [[plans.changed_options(other, plan) for other in others] for others in lists] == [
        ["--batch 1"],
        ["--checkpointing", "--batch 1 --checkpointing"],
        [
            "--method qlora",
            "--method qlora --checkpointing",
            "--method qlora --batch 1 --checkpointing",
            "--method qlora --batch 1 --tokens 128 --checkpointing",
        ],
    ]


@pytest.mark.parametrize("model", ["./absent", "a/b/c", "two words", "", "https://example.org/model"])
def test_what_is_neither_a_directory_nor_a_name_is_refused(model):
    with pytest.raises(UsageError, match="neither a folder nor"):
        locate_model(model)


def test_a_model_is_found_by_its_page_or_its_directory(tmp_path):
    assert locate_model("https://huggingface.co/Qwen/Qwen2.5-1.5B") == "Qwen/Qwen2.5-1.5B"
    with pytest.raises(UsageError, match=r"has no config\.json"):
        locate_model(str(tmp_path))


def test_without_transformers_it_says_how_to_get_it():
    card = fit_card.FitCard(None, None, True, "bfloat16")
    with pytest.raises(GpuDoctorError, match="needs transformers in /env") as caught:
        fit_model("gpt2", FitPlan(method="full", dtype="float32"), card, PYTHON, 10, print)
    assert "gpudoctor install torch transformers" in caught.value.hint

"""`db show`, and the page of supported hardware."""

from pathlib import Path

import pytest

from gpudoctor.catalog.card_list import split_card_names
from gpudoctor.catalog.describe import describe
from gpudoctor.cli import output
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.support import card_support
from scripts import hardware_page


def test_a_card_is_shown_with_its_routes_and_sources(user):
    shown = user.json("db", "show", "rx", "6700", "xt", "--framework", "torch")
    linux, _, wsl = shown["support"]
    assert (shown["arch"], linux["os"], wsl["os"]) == ("gfx1031", "linux", "wsl")
    assert [way["route"] for way in linux["ways"]] == ["amd", "pytorch-rocm", "vulkan"]
    assert [way["env"] for way in linux["ways"][:2]] == [{}, {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}]
    assert all(way["sources"] and way["python"] for way in linux["ways"])
    assert wsl["ruled_out"] == ["ROCm does not support this card under WSL."]


def test_what_a_buyer_must_know_is_in_the_text(user, monkeypatch):
    monkeypatch.setenv("LINES", "40")
    for name, facts in {
        "RTX 5090": ["driver 580"],
        "GTX 1080": ["CUDA 12.6", "branch 580", "torch.compile"],
        "gfx1151": ["6.18.4"],
        "RX 5700": ["Risk: RDNA 1"],
        "RX 580": ["wrong results", "Vulkan 1.3"],
        "M2": ["macOS 15"],
        "gfx1310": ["guesswork"],
    }.items():
        status, text = user.run("db", "show", name)
        assert status == 0 and [fact for fact in facts if fact not in text] == []
        assert ("macOS" in text) == (name == "M2")


@pytest.mark.parametrize(
    "cards", ["RX 6700 XT", "GTX 1080", "RX 580", "gfx1151", "RX 6700 XT vs RTX 3060 vs Arc B580"]
)
def test_the_grid_fits_one_screen(cards, user, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    monkeypatch.setattr(output, "columns", lambda: 80)
    _, text = user.run("db", "show", *cards.split())
    assert len(text.splitlines()) < 24 and "https://" not in text, text
    assert all(word in text for word in ("Linux", "Windows", "WSL", "torch", "jax"))


def test_sources_are_behind_a_flag(user):
    assert "https://" in user.run("db", "show", "RTX 5090", "--sources")[1]


@pytest.mark.parametrize(
    "words",
    [
        ["RX 580", "RTX 3060"],
        ["RX", "580", "vs", "RTX", "3060"],
        ["RX", "580,", "RTX", "3060"],
        ["gfx803", "sm_86"],
    ],
)
def test_several_cards(words, user):
    shown = user.json("db", "show", *words, "--framework", "torch", "--os", "linux")
    assert [card["arch"] for card in shown["cards"]] == ["gfx803", "sm_86"]


def test_an_unknown_card_among_several_is_not_ignored(user):
    assert "RTX 9999" in user.refusal("db", "show", "RX 580", "RTX 9999", status=2)


def test_the_words_of_one_name_stay_one_card(live_catalog):
    names = ["NVIDIA GeForce RTX 4090, 24564 MiB", "Advanced Micro Devices, Inc. [Radeon RX 6700 XT]"]
    for arch in live_catalog.db.arch:
        names += arch.products
    for name in names:
        assert split_card_names(name.split(), live_catalog) == [name]


def test_what_cannot_be_shown_is_wrong_usage(user):
    assert "RTX 4090" in user.refusal("db", "show", "rtx 4095", status=2)
    assert "torch" in user.refusal("db", "show", "M2", "--framework", "caffe", status=2)
    assert "display" in user.refusal("db", "show", "1a03:2000", status=2)


def test_the_first_way_is_the_installers_first_candidate(live_catalog):
    catalog = live_catalog
    for arch in catalog.db.arch:
        for support in card_support(arch.name, catalog).support:
            if support.ways and support.os != "wsl":
                way = support.ways[0]
                machine = describe([arch.name], support.os, Python(way.python[-1]), catalog)
                first = plan(machine, Request(framework=support.framework), catalog).candidates[0]
                assert (first.build.title, first.startup.defaults) == (way.name, way.env), (
                    arch.name,
                    support.os,
                )


def test_the_hardware_page_is_current(live_catalog):
    page = (Path(__file__).parents[2] / "docs/hardware.md").read_text()
    assert page == hardware_page.as_markdown(live_catalog), "Its third line says how to renew it."

"""What an install does with the transformer stages and the optional features, on stand-in wheels."""

import json

import pytest

EXPERIMENTAL = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
SHOW_VARIABLE = f"import os; print(os.environ.get({EXPERIMENTAL!r}))"
SHOW_FLASH = "import torch; print(torch.backends.cuda.flash_sdp_enabled())"


def install(world, behaviour, card="RX 7800 XT"):
    world.has(card)
    world.publish_amd(behaviour, targets=("gfx1101", "gfx1100", "gfx1031", "gfx1030"))
    world.make_venv()
    return world.install("torch", "--backend", "rocm")


def stored_capabilities(world):
    return json.loads((world.prefix / ".gpudoctor/receipt.json").read_text())["capabilities"]


def test_fused_attention_that_is_shipped_but_off_is_turned_on(world):
    result = install(world, "experimental")

    assert result.outcomes == [("rocm", "passed")], result
    assert stored_capabilities(world)["fused_attention"]["status"] == "works"
    assert result["installed"]["env"][EXPERIMENTAL] == "1"
    assert world.python(SHOW_VARIABLE).stdout == "1\n"
    assert world.python(SHOW_VARIABLE, **{EXPERIMENTAL: "0"}).stdout == "0\n"
    assert not world.install("torch")["changed"]


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("wrong-experimental", "differs from the CPU"),
        pytest.param("crash-experimental", "SIGSEGV", marks=pytest.mark.heavy),
    ],
)
def test_it_stays_off_if_it_does_not_prove_right(world, behaviour, reason):
    result = install(world, behaviour)

    assert result.outcomes == [("rocm", "passed")], result
    fused = stored_capabilities(world)["fused_attention"]
    assert fused["status"] == "absent"
    assert reason in fused["detail"]
    assert world.python(SHOW_VARIABLE).stdout == "None\n"


def test_an_older_card_is_not_offered_it_and_emulates_bfloat16(world):
    install(world, "experimental", card="RX 6700 XT")

    statuses = {name: entry["status"] for name, entry in stored_capabilities(world).items()}
    assert statuses == {
        "float16": "works",
        "bfloat16": "emulated",
        "fused_attention": "absent",
        "triton": "absent",
    }
    assert world.python(SHOW_VARIABLE).stdout == "None\n"


@pytest.mark.parametrize(
    "behaviour", ["wrong-fused", pytest.param("fail-fused", marks=pytest.mark.heavy), "wrong-fused-float32"]
)
def test_faulty_fused_attention_is_switched_off_in_the_hook(world, behaviour):
    result = install(world, behaviour)

    assert result.outcomes == [("rocm", "passed")], result
    assert stored_capabilities(world)["fused_attention"]["status"] == "switched-off"
    assert world.python(SHOW_FLASH).stdout == "False\n"


@pytest.mark.parametrize(
    ("behaviour", "detail"),
    [
        ("wrong-attention", "the attention differs from the CPU's by 5.0%"),
        ("wrong-bfloat16", "matrix product in bfloat16 differs from the CPU's float64 by 5.0%"),
    ],
)
def test_wrong_numbers_that_cannot_be_switched_off_fail_the_build(world, behaviour, detail):
    result = install(world, behaviour)

    assert (result.code, result.outcomes[0]) == (1, ("rocm", "wrong-results")), result
    assert result["attempts"][0]["detail"] == detail
    assert world.packages() == {}


@pytest.mark.heavy
def test_a_hang_at_exit_does_not_cost_the_build(world):
    world.publish_amd("hang-at-exit")
    world.make_venv()
    result = world.install("torch", "--timeout", "2")

    assert result.outcomes == [("rocm", "passed")], result
    assert result["attempts"][0]["detail"].endswith("Python hung at exit, after the work was done")


def test_every_command_shows_the_features_until_the_build_changes(world):
    line = "working: float16; emulated: bfloat16; switched off: fused attention; absent: Triton"
    world.publish_amd("wrong-fused")
    world.make_venv()

    installed = world.gpudoctor("install", "torch", "--yes").stdout
    assert f"Features {line}." in installed
    assert "fused attention: attention in float16 differs" in installed
    assert line in " ".join(world.gpudoctor("report", "--no-import").stdout.split())
    assert world.install("torch")["proofs"][0]["capabilities"] == stored_capabilities(world)
    assert world.gpudoctor("check", "--json")["capabilities"] == stored_capabilities(world)
    assert line in " ".join(world.gpudoctor("check", "--deep").stdout.split())

    receipt = world.prefix / ".gpudoctor/receipt.json"
    receipt.write_text(receipt.read_text().replace("2.15.0", "2.14.0"))
    assert "Features   not tested" in world.gpudoctor("check").stdout


@pytest.mark.parametrize(
    ("behaviour", "status", "code"),
    [("wrong-float16", 1, "proof-wrong-results"), ("crash-fused", 0, "proof-capability-failed")],
)
def test_deep_check_reports_a_faulty_feature(world, behaviour, status, code):
    world.has("RTX 3090")
    world.make_venv(world.publish_torch("pytorch/cu126", "2.14.1+cu126", behaviour))
    result = world.gpudoctor("check", "--deep", "--json")

    assert (result.code, result["proof"]["outcome"]) == (status, "passed"), result.stdout
    assert code in [finding["code"] for finding in result["findings"]]


def test_deep_check_does_not_offer_a_reinstall_for_a_full_card(world):
    world.has("RTX 3090")
    world.make_venv(world.publish_torch("pytorch/cu126", "2.14.1+cu126"))
    world.variables["STAND_IN_BUSY"] = "1"
    result = world.gpudoctor("check", "--deep", "--json")

    finding = result["findings"][0]
    assert (result.code, finding["code"], finding["cure"]) == (1, "proof-gpu-busy", None)
    assert "gpudoctor install" not in finding["fix"]


def test_deep_check_names_the_variable_for_a_torch_that_pip_installed(world):
    world.has("RX 7800 XT")
    world.make_venv(world.publish_torch("old", "2.13.0+rocm7.2", "experimental", targets=["gfx1101"]))

    def hints():
        findings = world.gpudoctor("check", "--deep", "--json")["findings"]
        return [finding["fix"] for finding in findings if finding["code"] == "proof-feature-off"]

    [hint] = hints()
    assert f"{EXPERIMENTAL}=1" in hint
    world.variables[EXPERIMENTAL] = "0"
    assert hints() == []


def test_the_advice_after_a_failed_deep_check_fixes_a_build_that_has_a_receipt(world):
    world.has("RTX 3090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.make_venv()
    world.install()
    version = world.site_packages / "torch/version.py"
    version.write_text(version.read_text().replace("works", "no-compiler"))
    assert (
        "`gpudoctor install torch --retry`"
        in world.gpudoctor("check", "--deep", "--json")["findings"][0]["fix"]
    )

    world.server.log.clear()
    assert world.install("torch", "--retry")["installed"]["env"] == {"TORCH_DISABLE_NATIVE_JIT": "1"}
    assert world.server.downloads == []

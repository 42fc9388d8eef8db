"""Which torch is chosen for an application's add-ons, which of them are left out, and what data may say of them."""

import datetime
import shutil
from typing import get_args

import pytest

from gpudoctor.catalog.addons import AddonProof
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.tables import Origin
from gpudoctor.db import policy, selection
from gpudoctor.db.load import load_catalog
from gpudoctor.db.validate import validate_addons
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Constraint, Request
from gpudoctor.model.versions import series
from gpudoctor.payloads.addon_proofs import PROOFS
from gpudoctor.plan import plan
from gpudoctor.plan.addons import name_in, with_addons
from gpudoctor.plan.wheel_needs import needs_of_line, needs_of_suffix
from gpudoctor.system import paths

WHEEL = "exllamav3 @ https://example.org/exllamav3-0.0.9%2Bcu128.torch2.9.0-cp312-cp312-linux_x86_64.whl"


def best(card, *lines, os=None, **fields):
    catalog = load_catalog()
    request = with_addons(Request(application=lines, **fields), map(name_in, lines), catalog)
    return plan(describe([card], os, Python("3.12"), catalog), request, catalog).best


@pytest.mark.parametrize(
    ("suffix", "needs"),
    [
        ("cu128torch2.9", "torch 2.9 with CUDA 12.8"),
        ("cu.12.8.torch.2.11", "torch 2.11 with CUDA 12.8"),
        ("cu12torch2.8cxx11abiTRUE", "torch 2.8 with CUDA 12"),
        ("cu130torch2.10.0andhigher.post5", "torch 2.10 or later with CUDA 13.0"),
        ("pt213cu130", "torch 2.13 with CUDA 13.0"),
        ("pt24cpu", "torch 2.4"),
        ("rocm7.2torch2.14", "torch 2.14 with ROCm 7.2"),
        ("rocm64torch2.8", "torch 2.8 with ROCm 6.4"),
        ("gitabc1234", ""),
    ],
)
def test_a_suffix_tells_what_a_wheel_needs(suffix, needs):
    assert str(needs_of_suffix(suffix)) == needs


@pytest.mark.parametrize(
    ("suffix", "torch", "runtime", "fits"),
    [
        ("cu128torch2.9", "2.9.1", "12.6", True),
        ("cu128torch2.9", "2.9.1", "13.0", False),
        ("cu128torch2.9", "2.10.0", "12.8", False),
        ("cu130torch2.9.0andhigher", "2.14.0", "13.0", True),
        ("cu12torch2.8cxx11abiFALSE", "2.8.0", "12.8", False),
        ("cu12torch2.5cxx11abiFALSE", "2.5.1", "12.4", True),
    ],
)
def test_whether_a_wheel_fits(suffix, torch, runtime, fits):
    assert needs_of_suffix(suffix).fit(torch, "cuda", runtime) == fits


def test_a_wheel_that_names_no_torch_ties_nothing():
    assert needs_of_line("llama @ https://example.org/llama-1.0+cu124-py3-none-any.whl") is None


def test_a_torch_with_prebuilt_addons_is_preferred_within_the_users_bounds():
    assert series(best("RTX 4090", "flash-attn").build.release) == "2.13"
    bounded = best("RTX 4090", "flash-attn", limits=(Constraint("torch", ">=2.15"),))
    assert bounded.build.release == best("RTX 4090").build.release
    assert bounded.addons[0].action == "compile"


def test_a_pinned_addon_chooses_its_torch():
    assert series(best("RTX 4090", "torchcodec==0.7.0").build.release) == "2.8"


def test_a_wheels_url_chooses_the_build_and_is_left_out_where_none_fits():
    assert best("RTX 4090", WHEEL).requirements[0] == "torch==2.9.1+cu128"
    on_amd = best("RX 7900 XTX", WHEEL)
    assert on_amd.build == best("RX 7900 XTX").build
    assert [(choice.name, choice.action) for choice in on_amd.addons] == [("exllamav3", "left-out")]


@pytest.mark.parametrize(
    ("card", "name", "reason"),
    [
        ("GTX 1080", "flash-attn", "sm_80 or later"),
        ("GTX 1080", "xformers", "sm_75 or later"),
        ("GTX 1080", "vllm", "sm_70 or later"),
        ("RX 7900 XTX", "xformers", "no code for gfx1100"),
        ("RX 5700 XT", "bitsandbytes", "no code for gfx1010"),
        ("Arc B580", "cupy-cuda12x", "no build for Intel GPUs"),
    ],
)
def test_what_cannot_work_is_left_out_and_does_not_move_torch(card, name, reason):
    candidate = best(card, name)
    [choice] = candidate.addons

    assert candidate.build == best(card).build
    assert choice.action == "left-out"
    assert reason in choice.detail
    assert load_catalog().addons.find(name).instead in choice.detail


def test_substitutes_follow_the_build():
    assert best("RTX 4090", "cupy-cuda12x").addons[0].package == "cupy-cuda13x"
    on_windows = best("RTX 4090", "triton", os="windows")
    assert (series(on_windows.build.release), on_windows.addons[0].package) == ("2.14", "triton-windows")


def test_the_data_can_name_exactly_the_proofs_that_exist():
    assert set(get_args(AddonProof)) == set(PROOFS)
    validate_addons(paths.bundled() / "addons")


def edited_data(tmp_path, old, new):
    directory = shutil.copytree(paths.bundled() / "addons", tmp_path / "addons")
    text = (directory / "packages.toml").read_text()
    assert old in text
    (directory / "packages.toml").write_text(text.replace(old, new))
    return directory


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("https://wheels.astral.sh", "https://example.org", "only a new release can add an address"),
        ("github.com/woct0rdho/SageAttention/releases", "github.com/x/y/releases", "can add an address"),
        ('publisher = "woct0rdho"', "", "can add an address"),
        ('["nvidia-cublas-cu12"]', '["x @ https://example.org/x.whl"]', "URLs, paths and options"),
        ('version = "<2"', 'version = "<2 --pre"', "not a version bound"),
        ('proof = "cupy"', 'proof = "os"', "Invalid enum value"),
        ('preload = ["cublas12"]', 'preload = ["x/*.so"]', "not defined"),
    ],
)
def test_downloaded_data_cannot_add_an_address_or_code(tmp_path, old, new, said):
    with pytest.raises(GpuDoctorError, match=said):
        validate_addons(edited_data(tmp_path, old, new))


def test_an_update_counts_an_addons_new_package_as_new(tmp_path):
    edited_data(tmp_path, '"nvidia-cublas-cu12"', '"something-else"')
    assert policy.packages({}, tmp_path) - policy.packages({}, paths.bundled()) == {"something-else"}


OVERLAY = """\
format = 1
[[addon]]
name = "flash-attn"
remove = true
[[addon]]
name = "my-kernels"
module = "my_kernels"
instead = "Use the slow path."
[[addon.source]]
kind = "index"
url = "https://HOST/whl/{suffix}"
"""


def test_an_overlay_adds_and_removes_addons_but_a_new_host_needs_trust(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "validation_cache", lambda: tmp_path / "cache")

    def load(host):
        overlay = tmp_path / f"{host}.toml"
        overlay.write_text(OVERLAY.replace("HOST", host))
        return selection.with_overlays(paths.bundled(), Origin(datetime.date.today()), [overlay]).addons

    addons = load("download.pytorch.org")
    assert (addons.find("my-kernels").module, addons.find("flash-attn")) == ("my_kernels", None)
    with pytest.raises(GpuDoctorError, match=r"a new host, example\.org"):
        load("example.org")

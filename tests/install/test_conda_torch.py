"""A torch that conda installed is proved and kept if it suits the card, and never replaced."""

import json
import zipfile

import pytest

from gpudoctor.catalog.describe import describe
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import InstalledTorch, Python
from tests.support.machines import put
from tests.support.wheels import make_torch


def install_by_conda(world, cuda="12.9", targets="sm_86 sm_90", behaviour="works"):
    """conda-forge's torch has no suffix, and its RECORD names files that the package does not have."""
    world.has("RTX 3090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    wheel = make_torch(world.root / "built", "2.13.0", behaviour)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("torch/lib/libtorch_python.so", b"\0" + targets.encode() + b"\0")
    world.make_venv(wheel)
    version_file = world.site_packages / "torch/version.py"
    version_file.write_text(version_file.read_text().replace("cuda = None", f"cuda = {cuda!r}"))
    info = world.site_packages / "torch-2.13.0.dist-info"
    (info / "INSTALLER").write_text("conda\n")
    with (info / "RECORD").open("a") as record:
        record.write("torch/include/moved.h,,\n")
    return info


def test_it_is_proved_and_kept(world):
    info = install_by_conda(world)
    world.publish("pypi", "timm", "1.0", ["torch"])
    result = world.install("timm")

    assert (result.outcomes, result["installed"]["origin"]) == ([("cuda", "passed")], "installed"), result
    assert (info / "INSTALLER").read_text() == "conda\n"
    assert not any(name.startswith("torch") for name in world.server.downloads)
    assert world.install("timm")["changed"] is False
    assert world.gpudoctor("check", "--json")["findings"] == []


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        ({"cuda": None}, []),
        ({"targets": "sm_90 sm_100"}, []),
        ({"behaviour": "wrong"}, []),
        ({}, ["--upgrade"]),
        ({}, ["torch==2.16.0"]),
    ],
)
def test_one_that_does_not_serve_stays_untouched(world, build, arguments):
    install_by_conda(world, **build)
    before = world.packages()
    result = world.install(*arguments)

    assert (result.code, world.packages()) == (1, before), result
    assert "conda remove pytorch" in result["error"]["hint"]
    assert result.outcomes == ([("cuda", "wrong-results")] if "behaviour" in build else [])
    assert not any(name.startswith("torch") for name in world.server.downloads)


def test_a_dry_run_offers_no_build_in_its_place(world):
    install_by_conda(world, cuda=None)
    result = world.install("--dry-run")

    assert result["candidates"] == []
    assert "conda-owned" in [rejection["cause"] for rejection in result["rejected"]]


def test_a_cpu_build_is_kept_on_request(world):
    install_by_conda(world, cuda=None)

    assert world.install("--backend", "cpu").outcomes == [("cpu", "passed")]


def test_an_egg_info_is_condas_if_its_records_say_so(world):
    """The `pytorch` channel's packages have no INSTALLER file."""
    info = install_by_conda(world, cuda=None)
    (info / "INSTALLER").unlink()
    egg_info = info.rename(info.with_name("torch-2.13.0-py3.11.egg-info"))
    record = {"files": [str(egg_info.relative_to(world.prefix) / "PKG-INFO")]}
    put(world.prefix, "conda-meta/pytorch-2.13.0-py3.11_cpu_0.json", json.dumps(record))
    result = world.install()

    assert (result.code, egg_info.exists()) == (1, True), result
    assert "conda installed" in result["error"]["message"]


@pytest.mark.parametrize(("card", "needs_removal"), [("RTX 3090", True), ("RX 580", False)])
def test_check_does_not_advise_an_install_that_would_be_refused(card, needs_removal, catalog):
    python = Python("3.12", "conda", torch=InstalledTorch("2.13.0", "cpu", conda_owned=True))
    finding = diagnose(describe([card], None, python, catalog), catalog)[0]

    assert finding.code == "torch-cpu-build"
    assert ("`conda remove pytorch`" in finding.fix, finding.cure is None) == (needs_removal, needs_removal)

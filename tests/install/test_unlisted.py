"""Builds that the database does not list: the installed one, newer releases, and nightlies."""

import datetime
import zipfile

import pytest
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.describe import describe
from gpudoctor.environment.guard import read_guard
from gpudoctor.index.settings import Settings
from gpudoctor.install.unlisted import with_unlisted_builds
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import InstalledTorch, Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.unlisted import installed_releases
from tests.support.wheels import make_torch


def with_architectures(wheel, targets):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("torch/lib/libtorch_python.so", b"\0" + targets.encode() + b"\0")


def plan_around(catalog, card, torch):
    python = Python("3.12.1", torch=torch, packages={"torch": torch.version})
    machine = describe([card], None, python, catalog)
    machine = replace(machine, python=python)
    request = Request(unlisted=tuple(installed_releases(machine, catalog)))
    return plan(machine, request, catalog).candidates


@pytest.mark.parametrize(
    ("card", "torch"),
    [
        ("RTX 3090", InstalledTorch("2.18.0.dev20261228+cu132", "cuda", "13.2", ("sm_80", "sm_86"))),
        ("RTX 3090", InstalledTorch("2.9.0a0+145a3a7bda.nv25.01", "cuda", "12.8", ("sm_86", "sm_90"))),
        ("RX 580", InstalledTorch("2.4.0a0+gitd990dad", "rocm", "6.2", ("gfx803",))),
        ("RX 7900 XTX", InstalledTorch("2.17.0a0+git1234567", "rocm", "7.2")),
    ],
)
def test_an_unlisted_build_with_the_cards_code_is_tried_first(catalog, card, torch):
    first, *others = plan_around(catalog, card, torch)

    assert (first.build.origin, first.backend, first.confidence) == ("installed", torch.backend, "guess")
    assert first.vendor_packages == ()
    assert any(candidate.build.origin == "listed" and candidate.gpus for candidate in others)


def test_an_unlisted_build_without_the_cards_code_is_not_tried_on_it(catalog):
    torch = InstalledTorch("2.18.0.dev20261228+cu132", "cuda", "13.2", ("sm_80", "sm_86"))

    assert plan_around(catalog, "GTX 1080", torch)[0].build.origin == "listed"


def test_a_self_built_torch_is_proved_and_kept(world):
    world.publish_amd()
    wheel = make_torch(world.root / "built", "2.17.0a0+rocm7.2.git1234567", targets=["gfx1031"])
    world.make_venv(wheel)
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert world.packages()["torch"] == "2.17.0a0+rocm7.2.git1234567"
    assert result["installed"]["origin"] == "installed"
    assert world.install()["changed"] is False
    assert "a0" not in world.gpudoctor("export", "requirements", "--offline").stdout
    assert world.install("--upgrade")["installed"]["origin"] == "listed"


def test_a_self_built_torch_that_fails_gives_way_to_the_listed_one(world):
    world.publish_amd()
    world.make_venv(
        make_torch(world.root / "built", "2.17.0a0+rocm7.2.git1234567", "wrong", targets=["gfx1031"])
    )

    assert world.install().outcomes == [("rocm", "wrong-results"), ("rocm", "passed")]
    assert world.packages()["torch"] == "2.15.0+rocm10.2.0"


@pytest.mark.parametrize(("targets", "fits"), [("sm_80 sm_86 sm_90", True), ("sm_90 sm_100", False)])
def test_a_newer_release_is_a_guess_checked_against_its_wheel(world, targets, fits):
    world.has("RTX 3090")
    with_architectures(world.publish_torch("pytorch/cu132", "2.30.0+cu132"), targets)
    world.publish_torchvision("pytorch/cu132", "0.45.0+cu132", "2.30.0")
    world.publish_torchvision("pytorch/cu132", "0.46.0+cu132", "2.31.0")
    result = world.install("torch==2.30.0", "torchvision", "--dry-run")

    if fits:
        first = result["candidates"][0]
        assert first["requirements"][:2] == ["torch==2.30.0+cu132", "torchvision==0.45.0+cu132"], result
        assert (first["confidence"], first["problem"]) == ("guess", None)
        assert "read from the wheel itself" in " ".join(first["reasons"])
    else:
        assert (result.code, result["candidates"]) == (1, [])
        assert "It has no code for sm_86." in [rejection["reason"] for rejection in result["rejected"]]


def test_a_release_that_exists_nowhere_is_not_blamed_on_python(world):
    result = world.install("torch==99")

    assert result.code == 1
    assert "does not meet torch==99" in result["error"]["message"]
    assert "Python" not in result["error"]["message"]


@pytest.mark.parametrize(("age", "origins"), [(10, ["listed", "listed"]), (200, ["newer", "listed"])])
def test_old_data_tries_a_newer_release_before_the_listed_one(tmp_path, catalog, age, origins):
    with_architectures(make_torch(tmp_path, "2.30.0+cu132"), "sm_80 sm_86")
    date = datetime.date.today() - datetime.timedelta(days=age)
    dated = Catalog(catalog.db, replace(catalog.origin, date=date), catalog.directory)
    machine = describe(["RTX 3090"], None, Python("3.12.1"), dated)
    settings = Settings(index=None, find_links=(tmp_path.as_uri(),), offline=True)
    request = with_unlisted_builds(machine, Request(), settings, Reporter(), dated)

    first_two = plan(machine, request, dated).candidates[:2]
    assert [candidate.build.origin for candidate in first_two] == origins


def test_a_nightly_comes_with_the_torchvision_of_its_night(world):
    for night in ("20261227", "20261228"):
        world.publish_torch("pytorch/nightly/rocm7.2", f"2.30.0.dev{night}+rocm7.2")
    world.publish_torchvision("pytorch/nightly/rocm7.2", "0.45.0.dev20261227+rocm7.2", "2.30.0.dev20261227")
    world.publish_amd()
    world.make_venv()
    result = world.install("torchvision", "--nightly")

    assert (result.outcomes, result["installed"]["origin"]) == ([("rocm", "passed")], "nightly"), result
    assert world.packages()["torch"] == "2.30.0.dev20261227+rocm7.2"
    assert world.install("torchvision", "--nightly")["changed"] is False


def test_no_nightly_is_an_error_and_not_a_stable_release(world):
    world.publish_amd()
    result = world.install("--nightly")

    assert (result.code, result["attempts"]) == (1, [])
    assert "no nightly" in result["error"]["message"]


def test_nvidias_container_build_is_kept_with_all_that_came_with_it(world):
    """The container pins its torch for pip, and spells the version in a way that wheels do not."""
    world.has("RTX 3090")
    torch = make_torch(world.root / "built", "2.9.0a0+cu128.nv25.1", reports="2.9.0a0+cu128")
    with_architectures(torch, "sm_86 sm_90")
    world.make_venv(
        torch,
        world.publish_torchvision("built", "0.24.0a0", "2.9.0a0"),
        world.publish("built", "nvidia-cudnn-frontend", "1.9.0"),
        world.publish("built", "pytorch-triton", "3.1.0+cf34004b8.internal"),
    )
    constraints = world.root / "constraint.txt"
    constraints.write_text("torch==2.9.0a0+cu128.nv25.01\ntorchvision==0.24.0a0\n")
    world.variables["PIP_CONSTRAINT"] = str(constraints)
    world.publish("pypi", "timm", "1.0", ["torch", "torchvision"])
    before = world.packages()
    result = world.install("timm")

    assert result.outcomes == [("cuda", "passed")], result
    assert world.packages() == before | {"timm": "1.0", "numpy": "2.4.0"}
    check = world.gpudoctor("check", "--json")
    assert check["findings"] == []
    assert check["capabilities"]["float16"]["status"] == "works"


def test_a_build_on_the_systems_rocm_is_proved_on_a_card_that_no_wheel_serves(world):
    world.has("RX 580")
    world.make_venv(make_torch(world.root / "built", "2.4.0a0+rocm6.2.gitd990dad", targets=["gfx803"]))
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert world.gpudoctor("check", "--json")["findings"] == []
    assert read_guard(world.site_packages)["torch"].companions == {}

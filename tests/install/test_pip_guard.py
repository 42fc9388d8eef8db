"""The pip guard, against real pip and uv. `-m heavy` repeats the tests on other releases of pip, from PyPI."""

import importlib.util
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpudoctor.environment.guard import GUARD_PACKAGE, GuardedBuild, write_guard
from tests.support.machines import put

BUILD = "2.14.1+rocm7.2"
VISION = "0.29.1+rocm7.2"
OTHER_PIPS = [pytest.param(name, marks=pytest.mark.heavy) for name in ("pip==23.0.1", "pip==24.3.1", "pip")]

BACKEND = """\
import shutil, torch

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("kernels-1.0-py3-none-any.whl", wheel_directory)
    return "kernels-1.0-py3-none-any.whl"
"""


@pytest.fixture(scope="module", params=["own", *OTHER_PIPS])
def pip_runner(request, tmp_path_factory):
    """The script with which a pip runs in another environment."""
    if request.param == "own":
        return Path(importlib.util.find_spec("pip").origin).with_name("__pip-runner__.py")
    directory = tmp_path_factory.mktemp("pip")
    command = [sys.executable, "-m", "pip", "install", "-q", "--target", directory, request.param]
    subprocess.run(command, check=True, capture_output=True)
    return directory / "pip/__pip-runner__.py"


@pytest.fixture
def pip(world, pip_runner):
    def run(*arguments, **variables):
        command = [world.prefix / "bin/python", pip_runner, "--disable-pip-version-check", *arguments]
        return subprocess.run(
            command, env=world.variables | variables, capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def guarded(world):
    """A guarded ROCm build, and a newer torch on PyPI."""
    world.make_venv(world.publish("pytorch", "torch", BUILD))
    world.publish("pypi", "torch", "2.16.0")
    pages = {"torchvision": (f"{world.server.url}/pytorch/torchvision/",)}
    build = GuardedBuild("torch", {"torch": BUILD}, ("rival",), {"torchvision": VISION}, pages=pages)
    write_guard(world.prefix / "bin/python", world.site_packages, {"torch": build})


def publish_timm(world):
    world.publish("pypi", "timm", "1.0", ["torch", "torchvision"])
    world.publish("pypi", "torchvision", "0.29.1", ["torch==2.14.1"])
    world.publish("pypi", "torchvision", "0.31.0", ["torch==2.16.0"])


def move_project(world):
    world.folder = world.folder.rename(world.root / "renamed")
    world.prefix = world.folder / ".venv"


def vendor_requests(world):
    return [path for _, path in world.server.log if path.startswith("/pytorch")]


def test_a_swap_is_stopped_and_explained_after_the_folder_has_moved(world, guarded, pip):
    world.publish("pypi", "xformers", "2.0", ["torch==2.16.0"])
    move_project(world)
    result = pip("install", "xformers")

    assert (result.returncode, world.packages()) == (1, {"torch": BUILD})
    assert f"gpudoctor: pip may not replace torch {BUILD}" in result.stderr
    assert "A version of xformers needs torch==2.16.0." in result.stderr
    assert pip("install", "xformers", GPUDOCTOR_GUARD="0").returncode == 0
    assert world.packages()["torch"] == "2.16.0"


@pytest.mark.heavy
def test_pip_goes_back_to_a_release_that_fits(world, guarded, pip):
    world.publish("pypi", "xformers", "2.0", ["torch==2.16.0"])
    world.publish("pypi", "xformers", "1.0", ["torch==2.14.1"])
    result = pip("install", "--upgrade", "xformers", "torch")

    assert (result.returncode, world.packages()) == (0, {"torch": BUILD, "xformers": "1.0"})
    assert "--upgrade leaves it as it is" in result.stderr


@pytest.mark.heavy
def test_other_ways_to_swap_it_are_stopped(world, guarded, pip):
    wheel = world.publish("elsewhere", "torch", "2.14.1+cpu")
    world.publish("pypi", "rival", "1.0")
    for arguments, reason in [
        (["--force-reinstall", "torch"], "--force-reinstall"),
        (["--no-deps", wheel], "A file or URL gives torch 2.14.1+cpu"),
        (["rival"], "it would overwrite torch"),
    ]:
        result = pip("install", *arguments)
        assert (result.returncode, world.packages()) == (1, {"torch": BUILD})
        assert reason in result.stderr


@pytest.mark.heavy
def test_a_build_without_a_suffix_is_not_swapped_for_one_with(world, pip):
    world.make_venv(world.publish("pypi", "torch", "2.14.1"))
    world.publish("pypi", "torch", "2.14.1+cpu")
    build = GuardedBuild("torch", {"torch": "2.14.1"}, shares_version=True)
    write_guard(world.prefix / "bin/python", world.site_packages, {"torch": build})

    assert (pip("install", "-U", "torch").returncode, world.packages()) == (0, {"torch": "2.14.1"})
    assert "torch would be replaced by another build" in pip("install", "--force-reinstall", "torch").stderr


def test_it_lapses_with_the_build(world, guarded, pip):
    pip("uninstall", "-y", "torch")
    result = pip("install", "torch")

    assert (result.returncode, world.packages()) == (0, {"torch": "2.16.0"})
    assert "gpudoctor" not in result.stderr + world.python("import torch").stderr


@pytest.mark.heavy
def test_a_source_package_builds_with_a_torch_of_its_own(world, guarded, pip):
    source = world.root / "kernels-1.0"
    put(source, "backend.py", BACKEND)
    shutil.move(world.publish("built", "kernels", "1.0", ["torch"]), source)
    put(
        source,
        "pyproject.toml",
        '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    with tarfile.open(world.server.root / "pypi/kernels-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    result = pip("install", "kernels")

    assert world.packages() == {"torch": BUILD, "kernels": "1.0"}, result.stderr
    assert "gpudoctor" not in result.stderr


def test_the_vendor_is_asked_only_for_a_companion_and_never_with_no_index(world, guarded, pip):
    publish_timm(world)
    world.publish("pytorch", "torchvision", VISION, ["torch==2.14.1"])
    assert "gpudoctor" not in pip("install", "numpy").stderr
    pip("install", "--dry-run", "--no-index", "--find-links", world.server.root / "pypi", "timm")
    assert vendor_requests(world) == []

    result = pip("install", "timm")
    assert world.packages() == {"torch": BUILD, "torchvision": VISION, "timm": "1.0", "numpy": "2.4.0"}
    assert f"torchvision {VISION}, which matches your torch" in result.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("place", "version"), [("wheels", VISION), ("pytorch/rocm7.2", VISION), (None, "0.29.1")]
)
def test_timm_installs_after_an_offline_install(world, pip, place, version):
    world.publish_torch("wheels", BUILD)
    world.publish("wheels", "numpy", "2.4.0")
    world.make_venv()
    assert (
        world.install("--offline", "--no-verify", "--find-links", str(world.server.root / "wheels")).code == 0
    )
    publish_timm(world)
    if place:
        world.publish(place, "torchvision", VISION, ["torch==2.14.1"])
    result = pip("install", "timm")

    assert world.packages() == {"torch": BUILD, "torchvision": version, "timm": "1.0", "numpy": "2.4.0"}
    assert ("may fail to import" in result.stderr) == (place is None)


@pytest.mark.heavy
def test_the_users_own_constraints_and_hashes_still_hold(world, guarded, pip):
    old = world.publish("pypi", "numpy", "1.26.4", ["torch"])
    put(world.root, "pins.txt", "numpy<2")
    put(world.prefix, "pip.conf", f"[install]\n  constraint = {world.root}/pins.txt")
    assert "numpy-1.26.4" in pip("install", "--dry-run", "numpy").stdout

    (world.prefix / "pip.conf").unlink()
    put(world.root, "locked.txt", f"numpy==1.26.4 {pip('hash', old).stdout.split()[-1]}")
    assert pip("install", "-r", world.root / "locked.txt").returncode == 0


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["torch.json", "pip_install.py", "__init__.py"])
def test_a_damaged_guard_does_not_break_pip(world, guarded, pip, name):
    (world.site_packages / GUARD_PACKAGE / name).write_text("{")
    result = pip("install", "numpy")
    assert (result.returncode, "numpy" in world.packages()) == (0, True)
    assert "gpudoctor" in result.stderr


def test_a_swap_by_uv_is_reported_once(world, guarded):
    assert world.python("import torch").stderr == ""
    command = [
        find_uv_bin(),
        "pip",
        "install",
        "-qU",
        "-p",
        world.prefix,
        "-i",
        f"{world.server.url}/pypi",
        "torch",
    ]
    subprocess.run(command, env=world.variables, check=True)

    assert world.python("pass").stderr == ""
    assert f"torch {BUILD}, which gpudoctor installed" in world.python("import torch").stderr
    assert world.python("import torch").stderr == ""


def test_a_plain_start_imports_nothing_more(world, guarded):
    code = "import sys; print(*sys.modules)"
    with_guard = set(world.python(code).stdout.split())
    for suffix in (".pth", ".start"):
        (world.site_packages / f"{GUARD_PACKAGE}{suffix}").unlink()
    assert with_guard - set(world.python(code).stdout.split()) == {GUARD_PACKAGE}

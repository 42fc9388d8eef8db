"""When the best build has no wheel for the target's Python."""

import sys

import pytest

from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Python
from gpudoctor.plan import plan
from gpudoctor.plan.pythons import better_python
from gpudoctor.plan.requests import parse_requests
from gpudoctor.probes import interpreters
from tests.support.machines import put
from tests.support.world import CLOSED_PORT

OWN = "{}.{}".format(*sys.version_info)


@pytest.mark.parametrize(
    ("card", "python", "words", "best"),
    [
        ("RX 6700 XT", "3.9.2", [], ("3.14", "amd10.2.0")),
        ("RX 580", "3.15.0", [], ("3.14", "vulkan")),
        ("RTX 4090", "3.8.10", [], ("3.14", "cu132")),
        ("RTX 4090", "3.13.1", ["torch==2.2.2"], ("3.12", "cu121")),
        ("RTX 4090", "3.10.12", [], None),  # an older release of the best route is no reason to move
        ("RX 5500", "3.12.1", [], None),  # nor is a route that resets GPUs
        ("Ryzen 5700G", "3.14.0", [], None),
    ],
)
def test_which_python_is_better(card, python, words, best, catalog):
    machine, request = describe([card], None, Python(python), catalog), parse_requests(words, catalog)[0]
    better = better_python(machine, request, plan(machine, request, catalog), catalog)
    assert (better and (better.versions[0], better.candidate.build.line.name)) == best


@pytest.mark.parametrize(
    "folder",
    [
        ".pyenv/versions/x/bin",
        ".asdf/installs/python/x/bin",
        ".local/share/mise/installs/python/x/bin",
        ".local/share/uv/python/x/bin",
        "conda env/bin",
        "launcher's",
    ],
)
def test_interpreters_are_found_behind_a_broken_shim(folder, tmp_path, monkeypatch):
    for name in ("PYENV_ROOT", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR", "MISE_DATA_DIR", "ASDF_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    put(tmp_path, ".conda/environments.txt", tmp_path / "conda env")
    put(tmp_path, f"shims/python{OWN}", "#!/bin/sh\nexit 127")
    put(tmp_path, "shims/py", f'#!/bin/sh\necho " -V:{OWN} *   {tmp_path}/launcher\'s/python{OWN}"')
    for shim in (tmp_path / "shims").iterdir():
        shim.chmod(0o755)
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / f"python{OWN}").symlink_to(sys._base_executable)

    assert interpreters.find(["3.1", OWN], load_catalog()).executable == str(
        tmp_path / folder / f"python{OWN}"
    )


@pytest.fixture
def old_venv(world):
    """A venv whose Python says that it is 3.9, and the tests' own Python where pyenv would keep it."""
    world.make_venv()
    put(
        world.site_packages,
        "sitecustomize.py",
        "import sys, sysconfig\nif 'ask_python' in sys.argv[0]: sysconfig.get_paths(); sys.version_info = (3, 9, 2)",
    )
    (world.root / "home/.pyenv/versions/x/bin").mkdir(parents=True)
    (world.root / f"home/.pyenv/versions/x/bin/python{OWN}").symlink_to(sys._base_executable)
    world.variables["PATH"] = str(world.root / "empty")
    return world.snapshot()


def test_with_no_route_on_this_python_a_new_environment_is_made(world, old_venv):
    world.has("RX 580")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    result = world.gpudoctor("install", "--yes")

    assert f"source .venv-{OWN}/bin/activate" in result.stdout, result
    assert list((world.folder / f".venv-{OWN}").glob("lib/*/site-packages/torch-2.13.0+cpu.dist-info"))
    assert world.snapshot() == old_venv


@pytest.mark.parametrize(("answers", "torch"), [(None, "2.8.0+rocm6.4"), (["y", "y"], "2.15.0+rocm10.2.0")])
def test_with_a_lesser_route_it_takes_an_explicit_yes_to_move(world, old_venv, answers, torch):
    world.publish_amd()
    world.publish_torch("pytorch/rocm6.4", "2.8.0+rocm6.4")
    result = world.install(answers=answers)

    assert result.code == 0, result.stderr
    assert result["installed"]["requirements"][0].endswith(torch), result
    assert "torch 2.15.0 for ROCm 10.2" in result.stderr


def test_a_python_that_cannot_be_downloaded(world, old_venv):
    world.has("RX 580")
    (world.root / f"home/.pyenv/versions/x/bin/python{OWN}").unlink()
    world.variables["UV_PYTHON_INSTALL_MIRROR"] = CLOSED_PORT
    result = world.install()

    assert (result.code, world.snapshot()) == (1, old_venv)
    assert result["error"]["message"].startswith("Cannot download Python 3.14")

"""The directories of well-known applications."""

import venv

import pytest

from gpudoctor.environment.recipes import _recipes, recipe_here
from gpudoctor.probes.python import locate
from tests.support.machines import put


def lay_out(directory, *files):
    for name in files:
        put(directory, name)


@pytest.mark.parametrize("recipe", _recipes(), ids=lambda recipe: recipe.name)
def test_each_recipe_finds_its_own_python_though_another_is_active(recipe, tmp_path, monkeypatch):
    environment = tmp_path / "app" / recipe.environments[0]
    venv.create(environment, symlinks=True)
    lay_out(tmp_path / "app", *(name for name in recipe.files if name not in recipe.environments))
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "another"))

    assert recipe_here() == recipe
    assert locate(None) == environment / "bin/python"
    assert "{" not in recipe.start_command("linux", "rocm")


@pytest.fixture
def kohya(world):
    lay_out(world.folder, "kohya_gui.py", "gui.sh")
    put(world.folder, "requirements_linux.txt", "torch==2.15.0+cu128\nfor-nvidia")
    put(world.folder, "requirements_linux_rocm.txt", "torch>=2.14\nfor-amd")
    venv.create(world.folder / "venv", symlinks=True)
    world.publish_amd()
    world.publish("amd", "torchvision", "0.29.2+rocm10.2.0")
    world.publish("pypi", "for-amd", "1.0")
    return world


def test_install_takes_the_vendors_file_and_prints_the_flags(kohya):
    result = kohya.install("--no-verify")

    assert (result.code, result["environment"]) == (0, str(kohya.folder / "venv")), result
    assert "for-amd" in result["installed"]["changes"]
    assert result["recipe"]["start"] == "venv/bin/python kohya_gui.py --noverify --use-rocm"


def test_check_names_the_application(kohya):
    text = " ".join(kohya.gpudoctor("check").stdout.split())

    assert "kohya_ss, requirements_linux_rocm.txt" in text
    assert "kohya_gui.py --noverify --use-rocm" in text


def test_naming_torch_leaves_the_applications_packages_alone(kohya):
    result = kohya.install("torch", "--dry-run")

    assert "for-amd" not in result["candidates"][0]["changes"]
    assert "requirements_linux_rocm.txt asks for torch>=2.14" in result.stderr


def test_a_dry_run_gives_the_flags_of_the_build_that_it_would_install(kohya):
    for wheel in (kohya.server.root / "amd").rglob("torch-*.whl"):
        wheel.unlink()
    kohya.publish_torch("pytorch/cpu", "2.15.0+cpu")
    kohya.publish("pytorch/cpu", "torchvision", "0.29.2+cpu")
    result = kohya.install("--dry-run")

    assert [entry["backend"] for entry in result["candidates"] if not entry.get("problem")] == ["cpu"]
    assert "--use-rocm" not in result["recipe"]["start"]

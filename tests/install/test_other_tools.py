"""Environments that other tools made, with the real tools. Opt-in: `python3 scripts/test.py -m heavy`."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import venv

import pytest

from tests.support.machines import put

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    venv.create(folder, symlinks=True, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "poetry", "virtualenv"], check=True)
    return folder / "bin"


def test_a_conda_forge_environment(world):
    conda = shutil.which("micromamba") or shutil.which("conda") or pytest.skip("needs micromamba or conda")
    subprocess.run(
        [conda, "create", "-q", "-y", "-p", world.prefix, "-c", "conda-forge", "python=3.12", "sympy"],
        check=True,
    )
    world.variables["CONDA_PREFIX"] = str(world.prefix)
    world.publish_amd(more=["sympy"])
    before = world.snapshot()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert world.python("import torch, sympy; print(torch.__version__)").stdout == "2.15.0+rocm10.2.0\n"
    world.gpudoctor("undo")
    assert world.snapshot() == before


def test_conda_forges_real_torch_is_proved_and_kept(world):
    conda = shutil.which("micromamba") or shutil.which("conda") or pytest.skip("needs micromamba or conda")
    packages = ["python=3.12", "pytorch=2.13.0=cpu_generic*", "numpy"]
    subprocess.run(
        [conda, "create", "-q", "-y", "-p", world.prefix, "-c", "conda-forge", *packages], check=True
    )
    world.variables["CONDA_PREFIX"] = str(world.prefix)
    assert "conda remove pytorch" in world.gpudoctor("check", "--json")["findings"][0]["fix"]
    result = world.install("--backend", "cpu")

    assert (result.outcomes, result["installed"]["changes"]) == ([("cpu", "passed")], {}), result


def test_a_virtualenv(world, tools):
    subprocess.run([tools / "virtualenv", "-q", world.prefix], check=True)
    world.publish_amd()

    assert world.install().outcomes == [("rocm", "passed")]


def test_poetry_keeps_the_build_once_the_diff_is_applied(world, tools):
    def poetry(*arguments):
        variables = world.variables | {
            "POETRY_VIRTUALENVS_IN_PROJECT": "true",
            "POETRY_KEYRING_ENABLED": "false",
        }
        subprocess.run([tools / "poetry", "-q", *arguments], cwd=world.folder, env=variables, check=True)

    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch", "numpy"]\n'
    project += "[tool.poetry]\npackage-mode = false\n"
    project += f'[[tool.poetry.source]]\nname = "main"\nurl = "{world.server.url}/pypi"'
    put(world.folder, "pyproject.toml", project)
    poetry("env", "use", sys.executable)
    world.publish_torch("pypi", "2.16.0")
    world.publish_amd()
    diff = world.install()["pyproject_diff"].replace(
        "https://stable.repo.amd.com/rocm/whl-next", f"{world.server.url}/amd"
    )
    installed = world.packages()
    subprocess.run(["patch", "-p1", "--binary"], input=diff, text=True, cwd=world.folder, check=True)
    poetry("sync")

    assert world.packages() == installed


def test_uv_downloads_a_python_from_a_mirror(world):
    """The mirror's Python is this one, packed as uv expects it."""
    major, minor, patch = sys.version_info[:3]
    archive = world.root / "python.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
        skipped = ("site-packages/", "/test/", "__pycache__")
        packed.add(
            sys.base_prefix,
            "python",
            filter=lambda entry: None if any(s in entry.name for s in skipped) else entry,
        )
    listing = {
        "name": "cpython", "arch": {"family": platform.machine(), "variant": None}, "os": "linux", "libc": "gnu",
        "major": major, "minor": minor, "patch": patch, "prerelease": "", "url": archive.as_uri(), "sha256": None,
        "variant": None,
    }  # fmt: skip
    put(world.root, "pythons.json", json.dumps({"ours": listing}))
    world.make_venv()
    code = "import sys, sysconfig\nif 'ask_python' in sys.argv[0]: sysconfig.get_paths(); sys.version_info = (3, 7, 2)"
    put(world.site_packages, "sitecustomize.py", code)
    world.variables |= {
        "PATH": os.devnull,
        "UV_PYTHON_DOWNLOADS_JSON_URL": (world.root / "pythons.json").as_uri(),
    }
    world.has("RTX 3090")
    # A release whose newest Python is this one, so that this is the one to be downloaded.
    releases = {11: "2.1.2+cu121", 12: "2.4.1+cu124", 13: "2.8.0+cu128", 14: "2.9.1+cu130"}
    torch = releases.get(minor) or pytest.skip("needs Python 3.11 to 3.14")
    world.publish("pypi", "numpy", "1.26.4", files={"numpy/__init__.py": "zeros = int"})
    world.publish_torch(f"pytorch/{torch.partition('+')[2]}", torch)
    result = world.install(f"torch=={torch}", "--backend", "cuda")

    assert result.outcomes == [("cuda", "passed")], result
    assert "uv/python" in (world.folder / f".venv-{major}.{minor}/pyvenv.cfg").read_text()

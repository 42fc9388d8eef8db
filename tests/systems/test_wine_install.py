"""`install`, `undo` and `run` on Windows' Python and uv, under Wine, against loopback indexes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.wheels import make_wheel
from tests.support.world import Result

pytestmark = pytest.mark.wine

CRASHES = "import faulthandler; faulthandler._read_null()\n"
DIRECTML = """
import os
names = ["Intel(R) UHD Graphics 630", os.environ["STAND_IN_NAME"]]
device_count, device_name, default_device = names.__len__, names.__getitem__, int
device = "privateuseone:{}".format
"""


@pytest.fixture
def windows(wine, world):
    """Runs gpudoctor in the world's folder, which has a space and a letter beyond ASCII in its name."""
    variables = {
        "PIP_INDEX_URL": world.variables["PIP_INDEX_URL"],
        "UV_CACHE_DIR": f"Z:{world.root}/uv",
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": f"Z:{world.root}/local",
        "UV_HTTP_RETRIES": "0",
    }
    world._publish_seed_packages()
    mirrors = world.mirror_options()

    def gpudoctor(command, *arguments):
        options = [*mirrors, "--yes"] if command in ("install", "run") else []
        done = wine.gpudoctor(command, "--json", *options, *arguments, cwd=world.folder, env=variables)
        return Result(done.returncode, done.stdout, done.stderr)

    gpudoctor.variables = variables
    return gpudoctor


@pytest.fixture
def directml_alone_works(world, windows):
    windows.variables["STAND_IN_NAME"] = windows("check")["gpus"][0]["name"]
    world.publish_amd(targets=("gfx1030",))
    files = {"torch/__init__.py": CRASHES, "torch/version.py": "hip = '7.17'\n"}
    make_wheel(
        world.server.root / "amd", "torch", "2.15.0+rocm10.2.0", files=files, extras=["device-gfx1030"]
    )
    world.publish_torch("pytorch/cpu", "2.4.1+cpu")
    world.publish_torchvision("pytorch/cpu", "0.19.1+cpu", "2.4.1")
    world.publish("pypi", "torch-directml", "0.2.5.dev240914", files={"torch_directml/__init__.py": DIRECTML})


def test_a_crashing_rocm_gives_way_to_directml(wine, world, windows, directml_alone_works):
    installed = windows("install", "torch")
    assert installed.outcomes == [("rocm", "crashed"), ("directml", "passed")], installed
    assert "STATUS_ACCESS_VIOLATION" in installed["attempts"][0]["detail"]
    assert "as torch_directml.device(1)" in installed["attempts"][1]["detail"]
    assert wine.run(world.prefix / "Scripts/torchrun.exe").stdout.strip() == "2.4.1+cpu"
    assert not (world.prefix / ".gpudoctor/stage").exists()

    checked = windows("check", "--deep")
    assert (checked.code, checked["torch"]["backend"], checked["proof"]["outcome"]) == (
        0,
        "directml",
        "passed",
    )
    assert windows("undo").code == 0
    assert not list(world.prefix.glob("*/site-packages/torch*")) + list(world.prefix.glob("Scripts/torch*"))


@pytest.fixture
def copy_of_conda(wine, world):
    """A conda environment that the test may change, without gpudoctor's own dependencies."""
    prefix = world.root / "conda env"
    without_packages = shutil.ignore_patterns("site-packages", "*.pdb", "include", "idlelib", "test")
    shutil.copytree(wine.base.parent, prefix, symlinks=True, ignore=without_packages)
    (prefix / "Lib/site-packages").mkdir()
    world.publish_torch("pytorch/cpu", "2.14.1+cpu")
    return prefix


def test_console_scripts_work_in_a_conda_environment(wine, windows, copy_of_conda):
    windows.variables["CONDA_PREFIX"] = "Z:" + str(copy_of_conda).replace("/", "\\")
    installed = windows("install", "torch", "--backend", "cpu")

    assert installed.outcomes == [("cpu", "passed")], installed
    assert (copy_of_conda / "conda-meta").is_dir()
    assert wine.run(copy_of_conda / "Scripts/torchrun.exe").stdout.strip() == "2.14.1+cpu"


def make_embedded(prefix):
    """Lay out a Python as python.org's embeddable package: all in one directory, with a zipped library."""
    shutil.rmtree(prefix / "conda-meta")
    shutil.rmtree(prefix / "Lib/venv")
    for library in (*prefix.glob("DLLs/*.pyd"), *prefix.glob("Library/bin/*.dll")):
        library.rename(prefix / library.name)
    with zipfile.ZipFile(prefix / "python311.zip", "w") as archive:
        for source in prefix.glob("Lib/**/*.py"):
            name = source.relative_to(prefix / "Lib")
            compiled = source.parent / f"__pycache__/{source.stem}.cpython-311.pyc"
            if compiled.exists():
                archive.write(compiled, name.with_suffix(".pyc"))
            else:
                archive.write(source, name)
    for directory in ("Lib", "DLLs", "Library", "Scripts"):
        shutil.rmtree(prefix / directory)


def test_an_embedded_python(wine, windows, copy_of_conda):
    make_embedded(copy_of_conda)
    search_path = copy_of_conda / "python311._pth"
    search_path.write_text("python311.zip\n.\n#import site\n")
    arguments = ["torch", "--backend", "cpu", "--system", "--python", f"Z:{copy_of_conda}/python.exe"]
    assert "import site" in windows("install", *arguments)["error"]["hint"]

    search_path.write_text("python311.zip\n.\nimport site\n")
    installed = windows("install", *arguments)
    assert installed.outcomes == [("cpu", "passed")], installed
    assert wine.run(copy_of_conda / "Scripts/torchrun.exe").stdout.strip() == "2.14.1+cpu"


def test_a_download_reports_its_progress(wine, world, windows):
    world.publish_torch("pytorch/cpu", "2.14.1+cpu")
    files = {"numpy/__init__.py": "zeros = int", "numpy/data": os.urandom(8 << 20).hex()}
    world.publish("pypi", "numpy", "2.5.0", files=files)
    code = """
import json, sys
from gpudoctor import api
events = []
options = api.Options(backend="cpu", verify=False, mirrors=tuple(sys.argv[1:]))
api.install("torch", options=options, progress=events.append)
print(json.dumps([[event.text, event.done, event.total] for event in events if event.kind == "download"]))
"""
    mirrors = [f"{host}={url}" for host, url in world.mirrors.items()]
    downloads = wine.evaluate(code, *mirrors, cwd=world.folder, env=windows.variables)
    assert any(name == "numpy" and 0 < done <= total for name, done, total in downloads), downloads


def test_run_builds_an_environment_and_passes_on_the_ending(world, windows, directml_alone_works):
    (world.folder / "train.py").write_text(
        f"import sys, torch\nprint(torch.__version__)\nif sys.argv[1:]:\n    {CRASHES}sys.exit(5)\n"
    )
    first = windows("run", "train.py")
    assert first.code == 5, first.stderr
    assert (first.code, first["installed"]["backend"]) == (5, "directml"), first
    assert "2.4.1+cpu" in first.stderr
    again = windows("run", "train.py", "crash")
    assert (again["attempts"], again["status"]) == ([], 0xC0000005), again
    assert "crashed with STATUS_ACCESS_VIOLATION" in again.stderr


def test_real_torch_from_a_folder_of_wheels(world, windows, request):
    wheels = request.config.cache.mkdir("windows-wheels")
    if not list(wheels.glob("numpy-*")):
        download = [sys._base_executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", wheels]
        target = ["--platform", "win_amd64", "--python-version", "3.11"]
        # pip would judge torch's markers for this system, and fetch Linux's CUDA libraries.
        subprocess.run([*download, *target, "--no-deps", "torch==2.13.0"], check=True)
        needs = [
            "filelock",
            "fsspec",
            "jinja2",
            "networkx",
            "setuptools",
            "sympy",
            "typing-extensions",
            "numpy<2",
        ]
        subprocess.run([*download, *target, *needs], check=True)
    windows.variables["KMP_AFFINITY"] = "disabled"  # Wine lacks the calls for it
    folder = "Z:" + str(wheels).replace("/", "\\")
    installed = windows("install", "torch==2.13.0", "--backend", "cpu", "--offline", "--find-links", folder)
    assert installed.outcomes == [("cpu", "passed")], installed
    assert "trained on CPU" in json.loads((world.prefix / ".gpudoctor/receipt.json").read_text())["proof"]

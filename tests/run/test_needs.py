"""What a script needs, read from its files."""

import sys

import pytest

from gpudoctor.catalog.imports import read_imports
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Python
from gpudoctor.run import pythons
from gpudoctor.run.needs import Needs
from gpudoctor.run.program import read_program
from gpudoctor.system.file_stamps import FileStamps

BLOCK = '# /// script\n# requires-python = ">=3.9"\n# dependencies = [\n#   "einops<1",\n# ]\n# ///\n'


@pytest.fixture
def needs(tmp_path, monkeypatch, catalog):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "KERAS_BACKEND"):
        monkeypatch.delenv(name, raising=False)

    def read(script, files=(), name="train.py", module=False, confirmed=()):
        for path, content in {"train.py": script, **dict(files)}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Needs(
            read_program(name, module, FileStamps(), catalog),
            "3.11.7",
            confirmed,
            load_catalog().imports,
            catalog,
            FileStamps(),
        )

    return read


@pytest.mark.parametrize(
    ("script", "packages"),
    [
        ("import os, torch, numpy as np, tomllib\nfrom __future__ import annotations", []),
        (
            "import cv2, yaml\nfrom PIL import Image\nimport sklearn.svm",
            ["opencv-python", "pillow", "pyyaml", "scikit-learn"],
        ),
        (
            "from torch.utils import tensorboard\nfrom google.protobuf import json_format",
            ["protobuf", "tensorboard"],
        ),
        ("if sys.platform == 'linux':\n    import yaml\nelse:\n    import cv2", ["pyyaml"]),
        ("if not sys.platform.startswith('win'):\n    import yaml\nelse:\n    import cv2", ["pyyaml"]),
        ("if os.name != 'posix':\n    import cv2\nelse:\n    import yaml", ["pyyaml"]),
        ("def plot():\n    import matplotlib.pyplot", ["matplotlib"]),
        ("try:\n    import wandb\nexcept ImportError:\n    wandb = None", []),
        ("try:\n    import wandb\nexcept (OSError, ModuleNotFoundError):\n    import mlflow", ["mlflow"]),
        ("try:\n    import wandb\nexcept ImportError:\n    sys.exit('install wandb')", ["wandb"]),
        ("try:\n    import wandb\nexcept KeyError:\n    pass", ["wandb"]),
        ("with contextlib.suppress(ImportError):\n    import wandb", []),
        ("if typing.TYPE_CHECKING:\n    import pandas", []),
        ("if is_wandb_available():\n    import wandb", []),
        ("'''\nimport pandas\n'''\n# import scipy", []),
        (
            "import scipy\nfrom tqdm import (\n  a,\n  b)\nnew syntax here\ntry:\n  import wandb\nexcept: pass",
            ["scipy", "tqdm"],
        ),
    ],
)
def test_imports_become_packages(needs, script, packages):
    found = needs(script)
    assert (found.everything().lines, found.unknown) == (packages, [])


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{BLOCK}import tqdm".encode(),
        f"{BLOCK}import tqdm\n".replace("\n", "\r\n").encode(),
        f"{BLOCK}import tqdm\n".replace("\n", "\r").encode(),
        f"{BLOCK}import tqdm\n".replace("\n", " \n").encode(),
        f"#!/usr/bin/env python\n# -*- coding: latin-1 -*-\n{BLOCK}é = 'é'\nimport tqdm".encode("latin-1"),
        f"# coding: shift_jis\n{BLOCK}x = '表'; import tqdm".encode("shift_jis"),
    ],
)
def test_scripts_as_people_save_them(needs, content):
    assert needs(content).everything().lines == ["einops<1", "tqdm"]


def test_local_modules_are_followed_and_never_run(needs, tmp_path):
    files = {
        "model/__init__.py": "open('ran', 'w')\nfrom . import layers",
        "model/layers.py": "import einops, train\nfrom .deep.er import x",
        "model/deep/er.py": "from ..layers import y\nimport scipy",
        "model/unused.py": "import pandas",
        "datasets/coco.py": "import pycocotools",
        "wandb/run-1/log.txt": "",
        "extra.py": "import seaborn",
        "fast.cpython-311-x86_64-linux-gnu.so": "",
    }
    found = needs("import model, wandb, fast, datasets.coco\ntry: import extra\nexcept: pass", files)
    assert (found.everything().lines, found.unknown) == (["einops", "pycocotools", "scipy", "wandb"], [])
    assert not (tmp_path / "ran").exists()


def test_folders_added_to_the_path_hold_local_modules(needs, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "lib")
    files = {
        "tools/go.py": "import sys\nsys.path.insert(0, str(HERE.parent / 'src'))\nimport net, shared",
        "src/net.py": "import einops",
        "lib/shared.py": "import tqdm",
    }
    found = needs("", files, name="tools/go.py")
    assert (found.everything().lines, found.unknown) == (["einops", "tqdm"], [])


def test_a_module_is_read_like_a_script(needs):
    files = {
        "app/__init__.py": "import scipy",
        "app/__main__.py": f"{BLOCK}from . import cli",
        "app/cli.py": "import tqdm",
    }
    assert needs("", files, "app", module=True).everything().lines == ["einops<1", "scipy", "tqdm"]
    assert needs("", (), "pytest", module=True).everything().lines == ["pytest"]


def test_what_is_declared_outranks_the_table(needs, tmp_path):
    files = {
        "app/go.py": "import cv2, torchvision, my_lib",
        "app/requirements.txt": "opencv-python-headless==4.9\r\nMy.Lib\r\ntorch==2.9.1\r\n-e .\r\n".encode(
            "utf-16"
        ),
    }
    found = needs("", files, name="app/go.py")
    wanted = found.everything()
    assert wanted.lines == ["opencv-python-headless==4.9", "My.Lib", f"-e {(tmp_path / 'app').as_uri()}"]
    assert (wanted.companions, wanted.limits[0].specifier, found.unknown) == (["torchvision"], "==2.9.1", [])


def test_a_name_is_never_guessed(needs):
    script = "import mystery.part\ndef later():\n    import other_mystery"
    assert (needs(script).everything().lines, needs(script).unknown) == ([], ["mystery"])
    assert needs(script, confirmed=["mystery"]).everything().lines == ["mystery"]


@pytest.mark.parametrize(
    ("script", "listed", "frameworks", "lines"),
    [
        ("import torch, tensorflow as tf", "", ["tensorflow", "torch"], []),
        ("def main():\n    import jax.numpy", "", ["jax"], []),
        ("from flax import nnx", "", ["jax"], ["flax"]),
        ("import keras", "", [], ["keras"]),
        ("import keras", "jax[cuda12]\njaxlib", ["jax"], ["keras"]),
        ("import transformers", "tensorflow[and-cuda]>=2", ["tensorflow"], ["transformers"]),
        ("from llama_cpp import Llama\nimport onnxruntime", "", ["llama-cpp", "onnxruntime"], []),
        ("import jax", "torch\naccelerate", ["jax", "torch"], ["accelerate"]),
    ],
)
def test_the_frameworks_are_told_from_the_other_packages(needs, script, listed, frameworks, lines):
    wanted = needs(script, {"requirements.txt": listed}).everything()
    assert (wanted.frameworks, wanted.lines) == (frameworks, lines)


@pytest.mark.parametrize(
    ("script", "listed"), [("import lightning", "tensorflow"), ("import app", "torch\ntensorflow")]
)
def test_a_torch_program_need_not_import_torch_itself(needs, script, listed):
    assert needs(script, {"requirements.txt": listed}).notes[0].startswith("Leaving out tensorflow")


def test_a_framework_that_a_torch_script_may_not_use_is_left_out_aloud(needs):
    found = needs(
        "import torch\ndef convert():\n    import tensorflow", {"requirements.txt": "tensorflow\ntqdm"}
    )
    assert (found.everything().lines, found.notes[0][:22]) == (["tqdm"], "Leaving out tensorflow")


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("", {"name": "nope.py"}, "'nope.py' does not exist"),
        ("", {"name": "."}, "'__main__.py' does not exist"),
        ("", {"name": "/dev/null"}, "not a regular file"),
        ("", {"name": "train.py", "module": True}, "-m takes a module's name"),
        ("", {"name": "a.ipynb", "files": {"a.ipynb": "{}"}}, "is not a notebook"),
        ("import torch".encode("utf-16"), {}, "UTF-16"),
        ("\n# /// script\n# dependencies = []\n", {}, "line 2: .* is not closed"),
        (f"{BLOCK}\n{BLOCK}", {}, "is not the only one"),
        (BLOCK.replace("]", ""), {}, "cannot be read"),
        (BLOCK.replace(">=", ""), {}, 'requires-python = "3.9"'),
        (BLOCK.replace("<1", " 1"), {}, "cannot read the dependency 'einops 1'"),
        ("", {"files": {"requirements.txt": "tqdm\ntorch=2"}}, "requirements.txt, line 2"),
    ],
)
def test_bad_input_is_named(needs, script, arguments, message):
    with pytest.raises(UsageError, match=message):
        needs(script, **arguments)


def test_requires_python_chooses_the_interpreter(tmp_path, monkeypatch, catalog):
    own = "{}.{}".format(*sys.version_info)
    for name in ("PYENV_ROOT", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR", "MISE_DATA_DIR", "ASDF_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / f"python{own}").symlink_to(sys._base_executable)

    def chosen(bound):
        (tmp_path / "a.py").write_text(BLOCK.replace(">=3.9", bound))
        program = read_program(str(tmp_path / "a.py"), False, FileStamps(), load_catalog())
        return pythons.first_choice(Python("3.8.10", "venv", "/old/python"), program, catalog)

    assert chosen(">=3.8").executable == "/old/python"
    assert chosen(">=3.9").executable == str(tmp_path / f"python{own}")
    assert chosen("==3.9.*") == Python("3.9")
    with pytest.raises(GpuDoctorError, match="requires Python >=4"):
        chosen(">=4")


def test_the_table_says_each_thing_once(tmp_path):
    table = load_catalog().imports
    groups = [table.with_builds, table.same_name, table.other_name]
    names = [name for group in groups for name in group]
    assert len(names) == len(set(names))
    assert all(table.other_name.values()) and not any(map(table.is_standard, names))
    (tmp_path / "imports.toml").write_text("same_names = []")
    with pytest.raises(GpuDoctorError, match="damaged"):
        read_imports(tmp_path / "imports.toml")

"""`run` on notebooks, and on scripts with an import that they may never reach."""

import json
import subprocess
import venv

import pytest

from gpudoctor.run import notebooks
from gpudoctor.run.program import read_program
from gpudoctor.system.file_stamps import FileStamps
from tests.support.machines import put


def write_notebook(path, *sources, encoding="utf-8"):
    cells = [{"cell_type": "markdown", "id": "text", "metadata": {}, "source": ["import flask"]}]
    for number, source in enumerate(sources):
        code = {"source": source.splitlines(keepends=True), "outputs": [], "execution_count": None}
        cells.append({"cell_type": "code", "id": str(number), "metadata": {}, **code})
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(notebook), encoding=encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_notebooks_imports_are_found_among_its_magics(tmp_path, catalog, encoding):
    sources = [
        "%pip install x\n!ls\nimport torch",
        "%%bash\nimport wrong",
        "if 1:\n    files = !ls\nimport tqdm",
    ]
    path = write_notebook(tmp_path / "a.ipynb", *sources, encoding=encoding)

    assert set(read_program(str(path), False, FileStamps(), catalog).imports) == {"torch", "tqdm"}


def test_a_notebook_and_a_kernel_get_their_tools(world):
    write_notebook(world.folder / "a.ipynb", "import torch")

    def needs(*options):
        return world.gpudoctor("run", "--json", "--dry-run", "--offline", *options, "a.ipynb")["requirements"]

    assert (needs(), needs("--kernel")) == (["torch", "ipython", "nbformat"], ["torch", "ipykernel"])


def test_a_proven_environment_serves_without_an_import_that_may_never_run(world):
    world.publish_amd()
    world.make_venv()
    world.install()
    put(world.folder, "train.py", "import sys, torch\nif '--log' in sys.argv:\n    import wandb")
    result = world.gpudoctor("run", "--json", "train.py")

    assert (result["status"], result["cached"]) == (0, False), result
    assert "gpudoctor install wandb" in result.stderr


@pytest.mark.heavy
def test_real_ipython_runs_the_cells_and_registers_the_kernel(tmp_path, monkeypatch):
    from uv import find_uv_bin

    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    tools = [*notebooks.RUNNER_IMPORTS, *notebooks.KERNEL_IMPORTS]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", python, *tools], check=True)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    path = write_notebook(tmp_path / "My run.ipynb", "x = 6\n%time y = 7", "print(x * y)", "1 / 0")

    done = subprocess.run([python, *notebooks.run_arguments(str(path), [])], capture_output=True, check=False)
    assert (done.returncode, b"42" in done.stdout) == (1, True)
    subprocess.run([python, *notebooks.kernel_arguments(str(path))], check=True)
    kernel = json.loads((tmp_path / "jupyter/kernels/gpudoctor-my-run/kernel.json").read_text())
    assert kernel["argv"][0] == str(python)

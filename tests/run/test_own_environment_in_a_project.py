"""`run` on a script whose project lists more than the proven environment has."""

import pytest

from tests.support.machines import put


def run_in_project(world, directory, dependencies, script):
    put(directory, "pyproject.toml", f'[project]\nname = "app"\nversion = "1"\ndependencies = {dependencies}')
    put(directory, "tools/train.py", script)
    return world.gpudoctor("run", "--dry-run", "--json", str(directory / "tools/train.py"))


def test_a_package_that_the_script_does_not_import_is_only_mentioned(proven, tmp_path):
    run_in_project(proven, tmp_path, ["torch", "einops"], "import torch")
    result = proven.gpudoctor("run", "--json", str(tmp_path / "tools/train.py"))

    assert (result["status"], result["cached"]) == (0, False), result
    assert "The project lists einops" in result.stderr


@pytest.mark.parametrize(
    ("dependencies", "script"),
    [
        (["torch", "einops"], "import torch, einops"),
        (["torch", "tqdm>=4"], "import torch, tqdm"),
        (["torch", "einops"], "import torch, a_module_that_einops_may_provide"),
    ],
)
def test_a_package_that_the_script_needs_calls_for_another_environment(
    proven, tmp_path, dependencies, script
):
    result = run_in_project(proven, tmp_path, dependencies, script)

    assert result["cached"], result

"""The payloads run in the user's Python, which may be as old as 3.8. Without one, these tests are skipped."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpudoctor import payloads
from gpudoctor.environment.hook import write_hook
from gpudoctor.model.machine import Startup
from gpudoctor.proof import prove, try_imports

OLDEST = "3.8"
PAYLOADS = Path(payloads.__file__).parent

IMPORT_WITH_MOCK_FRAMEWORKS = """
import importlib, sys, types
from unittest.mock import MagicMock

for name in ("torch.nn.parallel._functions", "torch.utils._device", "torchvulkan", "jax", "numpy", "tensorflow",
             "torch.utils._python_dispatch", "torch.utils._pytree", "triton", "triton.language",
             "torch.nn", "transformers", "huggingface_hub"):
    sys.modules[name] = MagicMock()
sys.modules["torch"] = MagicMock(Generator=object, __file__="torch/__init__.py")
sys.modules["torch"]._C.TensorBase.device = property()
sys.modules["payloads"] = types.ModuleType("payloads")
sys.modules["payloads"].__path__ = [sys.argv[1]]
for name in sys.argv[2:]:
    importlib.import_module(name)
"""


def list_candidates():
    """Return the paths that may be Python 3.8: from PATH, from pyenv, and from uv's own search."""
    candidates = [shutil.which(f"python{OLDEST}")]
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates += pyenv_root.glob(f"versions/{OLDEST}.*/bin/python")
    search = [find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", OLDEST]
    candidates.append(subprocess.run(search, capture_output=True, text=True, check=False).stdout.strip())
    return [candidate for candidate in candidates if candidate]


@pytest.fixture(scope="module")
def oldest_python():
    for candidate in list_candidates():
        # pyenv's shim is on PATH even where it refuses to run.
        version = subprocess.run([candidate, "--version"], capture_output=True, text=True, check=False)
        if version.stdout.startswith(f"Python {OLDEST}."):
            return Path(candidate)
    pytest.skip(f"needs Python {OLDEST}")


def test_every_module_imports(oldest_python):
    modules = []
    for path in PAYLOADS.rglob("*.py"):
        name = ".".join(path.relative_to(PAYLOADS.parent).with_suffix("").parts)
        modules.append(name.removesuffix(".__init__"))
    assert "payloads.bridge.tensors" in modules
    command = [oldest_python, "-B", "-c", IMPORT_WITH_MOCK_FRAMEWORKS, PAYLOADS, *modules]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")


def test_the_proof_trains(oldest_python, stand_in_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(stand_in_directory))
    monkeypatch.setenv("STAND_IN_CARD", "sm_86")
    result = prove(oldest_python, "cuda", {"arch": ["sm_86"]}, capabilities=True)
    assert result.outcome == "passed", result.log
    assert result.detail.startswith("trained on Stand-in GPU")
    assert result.capabilities["fused_attention"].status == "works"


def test_an_error_is_reported(oldest_python):
    result = try_imports(oldest_python, ["json", "absent"], 60)
    assert (result.outcome, result.detail) == ("failed", "ModuleNotFoundError: No module named 'absent'")


def test_the_hook_sets_and_guards_a_variable(oldest_python, tmp_path):
    subprocess.run([oldest_python, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / "bin/python"
    site_packages = tmp_path / f"lib/python{OLDEST}/site-packages"
    (site_packages / "torch-1.dist-info").mkdir()
    startup = Startup(defaults={"TARGET": "good"}, guards={"TARGET": ("good",)}, build="torch-1.dist-info")
    write_hook(python, site_packages, {"torch": startup})

    # The shell inherits the C environment, which is what the GPU runtime reads.
    script = "import os; os.environ['TARGET'] = 'bad'; os.system('echo $TARGET')"
    process = subprocess.run([python, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout == "good\n"
    assert "ignoring TARGET='bad'" in process.stderr

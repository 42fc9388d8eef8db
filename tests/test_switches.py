"""The start-up hook's named switches, in a real venv."""

import subprocess
import typing
import venv

from gpudoctor.environment.hook import read_startup, write_hook
from gpudoctor.model.adjustment import Adjustment, Switch
from gpudoctor.model.machine import Startup
from gpudoctor.payloads import hook
from tests.support.machines import put

TORCH = """
from types import SimpleNamespace
backends = SimpleNamespace(cudnn=SimpleNamespace(enabled=True), cuda=SimpleNamespace(enable_flash_sdp=print))
"""


def test_every_switch_has_code():
    assert set(typing.get_args(Switch)) == set(hook.SWITCHES)


def test_switches_are_set_when_torch_is_imported(tmp_path):
    venv.create(tmp_path, symlinks=True)
    site_packages = next(tmp_path.glob("lib/*/site-packages"))
    put(site_packages, "torch-1.dist-info/METADATA", "")
    put(site_packages, "torch/__init__.py", TORCH)
    startup = Adjustment(switches=("cudnn-off", "fused-attention-off")).apply(
        Startup(build="torch-1.dist-info")
    )
    write_hook(tmp_path / "bin/python", site_packages, {"torch": startup})

    command = [tmp_path / "bin/python", "-c", "import torch; print(torch.backends.cudnn.enabled)"]
    done = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("False\nFalse\n", "")
    assert read_startup(site_packages) == startup

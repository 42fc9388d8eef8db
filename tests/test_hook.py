"""The start-up hook, in a real venv."""

import subprocess
import venv

import pytest

from gpudoctor.environment.hook import write_hook
from gpudoctor.model.machine import Startup
from gpudoctor.payloads import hook
from tests.support.machines import put

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
SHOW = f"import os; print(os.environ.get('{OVERRIDE}'))"


@pytest.fixture
def site_packages(tmp_path):
    venv.create(tmp_path, symlinks=True)
    folder = next(tmp_path.glob("lib/*/site-packages"))
    (folder / "torch-1.dist-info").mkdir()
    write_hook(
        tmp_path / "bin/python",
        folder,
        {
            "torch": Startup(
                {OVERRIDE: "10.3.0"},
                {OVERRIDE: "11.0.0"},
                {OVERRIDE: ("10.3.0",)},
                bridge=True,
                build="torch-1.dist-info",
            )
        },
    )
    return folder


def python(site_packages, code, **variables):
    command = [site_packages.parents[2] / "bin/python", "-c", code]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("users", "seen"),
    [
        ({}, "10.3.0"),
        ({OVERRIDE: "10.3.1"}, "10.3.1"),
        ({OVERRIDE: "11.0.0"}, "10.3.0"),
        ({"GPUDOCTOR_HOOK": "0"}, "None"),
    ],
)
def test_the_users_value_wins_unless_it_is_masked(site_packages, users, seen):
    assert python(site_packages, SHOW, **users).stdout == f"{seen}\n"


def test_it_imports_next_to_nothing(site_packages):
    modules = "import sys; print(*sys.modules)"
    with_hook = set(python(site_packages, modules).stdout.split())
    (site_packages / "_gpudoctor.pth").unlink()
    (site_packages / "_gpudoctor.start").unlink()
    assert with_hook - set(python(site_packages, modules).stdout.split()) <= {
        "_gpudoctor",
        "_gpudoctor.settings",
        "__future__",
    }


def test_it_stops_when_its_build_is_gone(site_packages):
    (site_packages / "torch-1.dist-info").rename(site_packages / "torch-2.dist-info")
    assert python(site_packages, SHOW).stdout == "None\n"


def test_it_follows_its_card_to_another_slot_and_stops_when_it_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(hook, "_PCI_DEVICES", str(tmp_path))
    put(tmp_path, "0000:04:00.0/vendor", "0x1002")
    put(tmp_path, "0000:04:00.0/device", "0x73df")
    assert hook._is_card_present("0000:03:00.0", "1002:73df")
    assert not hook._is_card_present("0000:04:00.0", "1002:744c")


def test_a_damaged_hook_does_not_stop_python(site_packages):
    (site_packages / "_gpudoctor/settings.py").write_text("SETTINGS = {")
    done = python(site_packages, "print('alive')")
    assert done.stdout == "alive\n"
    assert done.stderr.count("start-up hook failed") == 1


def test_the_bridge_starts_with_torch_even_after_a_mere_look_for_it(site_packages):
    put(site_packages, "torch/__init__.py", "print('torch')")
    put(site_packages, "_gpudoctor/bridge/__init__.py", "def activate(card): print('bridge')")
    code = "import importlib.util as u; u.find_spec('torch'); print('looked'); import torch"
    assert python(site_packages, code).stdout.split() == ["looked", "torch", "bridge"]
    assert python(site_packages, code, GPUDOCTOR_BRIDGE="0").stdout.split() == ["looked", "torch"]

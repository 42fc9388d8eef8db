"""A Python that is not a virtual environment, as in notebooks and Docker images."""

import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from gpudoctor.model.machine import System
from gpudoctor.probes import system
from tests.support.machines import put
from tests.support.system_python import install_wheels, make_system_python
from tests.support.world import take_snapshot

NEW = "2.15.0+rocm10.2.0"


@pytest.fixture
def python(world):
    """A system Python on the PATH, with PyPI's CUDA torch, on an AMD card. It has no `python` beside it."""
    interpreter = make_system_python(world.root / "usr")
    old = world.publish_torch("old", "2.8.0", reports="2.8.0+cu128")
    install_wheels(interpreter, old, world.publish("old", "bystander", "1.0"))
    world.variables["PATH"] = f"{interpreter.parent}:/usr/bin:/bin"
    world.publish_amd()
    return interpreter


def site_packages(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def test_check_examines_it_through_a_shim(world, python):
    put(world.root, "shims/python", f'#!/bin/sh\nsleep 1.1\nexec "{python}" "$@"')
    (world.root / "shims/python").chmod(0o755)
    world.variables["PATH"] = f"{world.root}/shims:/usr/bin:/bin"
    result = world.gpudoctor("check", "--json")

    assert (result.code, result["python"]["executable"], result["torch"]["backend"]) == (
        1,
        str(python),
        "cuda",
    )
    assert "--system" in result["findings"][-1]["fix"]


def test_a_broken_shim_and_a_python_without_frameworks_are_skipped(world):
    put(world.root, "shims/python", "#!/bin/sh\nexit 127")
    (world.root / "shims/python").chmod(0o755)
    bare = make_system_python(world.root / "usr")
    world.variables["PATH"] = f"{world.root}/shims:{bare.parent}"
    result = world.gpudoctor("check", "--json")

    assert (result.code, result["python"]["environment"], result["findings"]) == (0, None, [])


def test_install_and_undo(world, python):
    before = take_snapshot(python.parents[1])
    world.variables["COLAB_RELEASE_TAG"] = "release"
    result = world.gpudoctor("install", "--system", "--yes")

    assert "Restart the notebook's kernel" in result.stdout, result
    assert not world.prefix.exists()
    assert (
        subprocess.check_output([python.with_name("torchrun")], env=world.variables, text=True).strip() == NEW
    )
    assert world.gpudoctor("check", "--json")["torch"] == {"version": NEW, "backend": "rocm"}
    exported = world.gpudoctor("export", "requirements", "--offline")
    assert "has not been proven" not in exported.stdout, exported
    assert f"=={NEW}" in exported.stdout
    assert world.gpudoctor("undo", "--yes").code == 0
    assert take_snapshot(python.parents[1]) == before


def test_check_recovers_it_after_a_kill(world, python):
    before = take_snapshot(python.parents[1])
    world.setup["fail_at"] = [8, "kill"]
    assert world.install("--system", "--no-verify").code == -signal.SIGKILL
    del world.setup["fail_at"]
    assert take_snapshot(python.parents[1]) != before

    assert world.gpudoctor("check", "--json")["torch"]["backend"] == "cuda"
    assert take_snapshot(python.parents[1]) == before


def test_yes_alone_leaves_it_and_names_the_flag(world, python):
    before = take_snapshot(python.parents[1])
    world.variables["KAGGLE_KERNEL_RUN_TYPE"] = "Interactive"
    result = world.install("--no-verify")

    assert "add --system" in result.stderr
    assert (result["environment"], take_snapshot(python.parents[1])) == (str(world.prefix), before)


def test_a_container_is_offered_it_even_if_it_is_externally_managed(world, python):
    put(site_packages(python).parent, "EXTERNALLY-MANAGED", "[externally-managed]")
    refused = world.install("--system")
    assert (refused.code, world.server.downloads) == (1, [])
    assert "externally managed" in refused["error"]["message"]

    world.has("RX 6700 XT", system=System(container="docker", glibc="2.36"))
    result = world.install("--no-verify", answers=["y", "y"])
    assert "This container runs" in result.stderr
    assert result["environment"] == str(python.parents[1])


def test_fix_changes_it_with_the_flag(world, python):
    mirrors = world.mirror_options()
    result = world.gpudoctor("fix", "--system", "--yes", "--json", *mirrors)

    assert (result.code, result["steps"][0]["outcome"]) == (0, "applied"), result
    assert (site_packages(python) / f"torch-{NEW}.dist-info").is_dir()


def test_a_torch_in_the_users_directory_would_hide_the_new_one(world, python):
    user_base = {"userbase": f"{world.variables['HOME']}/.local"}
    user_site = Path(sysconfig.get_path("purelib", "posix_user", user_base))
    shutil.copytree(site_packages(python), user_site)
    result = world.install("--system")

    assert (result.code, world.server.downloads) == (1, [])
    assert f"The torch in {user_site} would hide" in result["error"]["message"]


def test_a_version_makes_a_venv_and_leaves_the_python_that_has_it(world, python):
    before = take_snapshot(python.parents[1])
    result = world.install("--python", "{}.{}".format(*sys.version_info), "--no-verify")
    assert (result["environment"], take_snapshot(python.parents[1])) == (str(world.prefix), before)

    other = world.install("--python", "3.99")
    assert (other.code, "already has Python" in other["error"]["message"]) == (2, True)


def test_a_docker_build_is_a_container(tmp_path):
    assert system.container(tmp_path) is None
    mount = (
        "712 690 8:1 /var/lib/docker/buildkit/executor/resolv.conf /etc/resolv.conf ro - ext4 /dev/sda1 rw"
    )
    put(tmp_path, "proc/self/mountinfo", mount)
    assert system.container(tmp_path) == "docker"

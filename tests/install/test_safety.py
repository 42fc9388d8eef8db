"""An install never damages an environment."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpudoctor.environment import transaction
from gpudoctor.environment.receipt import Receipt
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.system import storage
from tests.support.machines import put
from tests.support.world import take_snapshot


@pytest.fixture
def before(world):
    """An environment with PyPI's CUDA torch, on an AMD card."""
    world.make_venv(
        world.publish_torch("old", "2.8.0", requires=["nvidia-cublas-cu12"], reports="2.8.0+cu128"),
        world.publish("old", "nvidia-cublas-cu12", "12.8"),
        world.publish("old", "bystander", "1.0"),
    )
    return world.snapshot()


def eventually(condition):
    """Wait up to a minute for the condition, and return its value."""
    for _ in range(3000):
        value = condition()
        if value:
            return value
        time.sleep(0.02)
    raise AssertionError("it never happened")


def hanging_install(world):
    """Start an install whose proof hangs, and return it with that proof's process ID."""
    world.publish_amd("hang")
    child = world.start("install", "--yes", "--json")
    log = Path(world.variables["STAND_IN_LOG"])
    return child, int(eventually(lambda: log.exists() and log.read_text()).split()[-1])


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def copy_at_each_step(world, *command):
    """Run a command, and return its result and what a kill before each of its steps would have left."""
    directory = world.root / "steps"
    world.setup["copy_at_each_step"] = [str(world.prefix), str(directory)]
    result = world.gpudoctor(*command)
    del world.setup["copy_at_each_step"]
    return result, sorted(directory.iterdir())


def recover_each(copies, expected):
    """Assert that each copy recovers to the expected snapshot, and return how many of them were damaged."""
    damaged = 0
    for prefix in copies:
        workspace = Workspace(prefix)
        was_damaged = take_snapshot(prefix) != expected
        notice = transaction.recover_if_idle(workspace)
        assert take_snapshot(prefix) == expected, f"step {prefix.name}"
        assert not workspace.journal.exists(), f"step {prefix.name}"
        if was_damaged:
            assert "restored" in notice
            damaged += 1
    return damaged


def kill_install_at(world, step):
    world.setup["fail_at"] = [step, "kill"]
    assert world.install("--no-verify").code == -signal.SIGKILL
    del world.setup["fail_at"]


def test_a_kill_at_any_step_of_the_commit_is_undone(world, before):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    _, copies = copy_at_each_step(world, "install", "--yes", "--no-verify")

    assert world.packages() == {"torch": "2.14.1+rocm7.2", "numpy": "2.4.0", "bystander": "1.0"}
    assert recover_each(copies, before) >= 15


def test_a_kill_at_any_step_of_a_rollback_is_survived(world, before):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2", "breaks-when-moved")
    result, copies = copy_at_each_step(world, "install", "--yes", "--json")

    assert any("once in place" in attempt["detail"] for attempt in result["attempts"])
    assert world.snapshot() == before
    assert recover_each(copies, before) >= 30  # on the way in, and on the way back


def test_a_kill_at_any_step_of_a_recovery_is_survived(world, before):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    kill_install_at(world, 18)
    _, copies = copy_at_each_step(world, "check")

    assert world.snapshot() == before
    assert recover_each(copies, before) >= 15


def test_a_kill_at_any_step_of_an_undo_leaves_the_install_whole(world, before):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    world.install("--no-verify")
    installed = world.snapshot()
    _, copies = copy_at_each_step(world, "undo")

    assert world.snapshot() == before
    assert recover_each(copies, installed) >= 15


@pytest.mark.parametrize("step", [4, 18])
def test_real_kills_of_an_install_and_of_its_recovery_are_undone(world, before, step):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    kill_install_at(world, step)
    world.setup["fail_at"] = [2, "kill"]
    assert world.gpudoctor("check").code == -signal.SIGKILL
    del world.setup["fail_at"]
    assert world.snapshot() != before

    assert "restored" in world.gpudoctor("check").stderr
    assert world.snapshot() == before
    assert world.install("--no-verify").code == 0


def test_recovery_spares_a_repair_made_by_hand(world, before):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    kill_install_at(world, 16)
    put(world.site_packages, "torch/__init__.py", "repaired")
    repaired = world.snapshot()

    assert "torch changed afterwards" in world.gpudoctor("check").stderr
    assert world.snapshot() == repaired
    assert list(world.prefix.glob(".gpudoctor/interrupted-*/lib/*/site-packages/torch/version.py"))


def test_a_linked_site_packages_directory(world, before):
    world.publish_amd()
    directory = world.site_packages
    directory.symlink_to(shutil.move(directory, world.root / "big disk"))

    assert world.install().outcomes == [("rocm", "passed")]


@pytest.mark.real_torch
def test_a_new_environment_has_its_own_pip_even_if_no_source_has_one(wheelhouse, vulkan_python):
    assert list(wheelhouse.glob("pip-*")) == []
    assert vulkan_python.with_name("pip").exists()


def test_a_later_pip_install_gets_the_matching_torchvision(world):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    world.publish_torchvision("pytorch/rocm7.2", "0.29.1+rocm7.2", "2.14.1")
    world.publish_torchvision("pypi", "0.29.2", "2.14.1")
    world.make_venv()
    world.install()
    pip = [sys.executable, "-m", "pip", "--python", world.prefix, "install", "torchvision"]
    subprocess.run(pip, env=world.variables, capture_output=True, check=True)

    assert world.packages() == {"torch": "2.14.1+rocm7.2", "torchvision": "0.29.1+rocm7.2", "numpy": "2.4.0"}


def test_the_proof_compiles_the_new_torch_and_nothing_outside_the_clone(world, before):
    put(world.folder, "mine/extra.py")
    world.variables["PYTHONPATH"] = str(world.folder / "mine")
    world.publish("pypi", "numpy", "2.5.0", files={"numpy/__init__.py": "import extra\nzeros = int"})
    world.publish_amd()
    world.install()

    assert list(world.site_packages.glob("torch/__pycache__/version.*.pyc"))
    assert os.listdir(world.folder / "mine") == ["extra.py"]


def test_a_full_disk_during_the_commit(world, before):
    world.publish_amd()
    world.setup["fail_at"] = [12, "full"]
    result = world.install()

    assert (result.code, world.snapshot()) == (1, before)
    assert "No space left" in result["error"]["message"]


@pytest.mark.parametrize(("refusals", "content"), [(2, "new"), (4, "old")])
def test_a_file_in_use_is_waited_for_and_then_given_up(tmp_path, monkeypatch, refusals, content):
    workspace = Workspace(tmp_path)
    rename = os.rename
    left = iter(range(refusals))
    put(tmp_path, "torch.dll", "old")
    put(workspace.stage, "torch.dll", "new")

    def busy(source, target):
        if source.parent == workspace.stage and next(left, None) is not None:
            raise PermissionError
        rename(source, target)

    monkeypatch.setattr(os, "rename", busy)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with contextlib.suppress(PermissionError):
        transaction.commit(workspace, workspace.stage, ["torch.dll"], "", lambda: None)
    assert (tmp_path / "torch.dll").read_text() == f"{content}\n"


def test_too_little_space_is_found_before_the_download(world, before):
    world.publish_amd()
    world.setup["free_bytes"] = 3 << 20
    result = world.install()

    assert (result.code, world.server.downloads, world.snapshot()) == (1, [], before)
    assert re.search(r"needs at least .* in .*cache.*, which has 3.* free", result["error"]["message"])


@pytest.mark.parametrize("fault", ["dropped", "stalled", "truncated", "wrong-hash"])
def test_a_bad_download_changes_nothing_and_good_ones_are_reused(world, before, fault):
    world.publish_amd()
    world.server.faults["rocm-10.2.0"] = fault
    world.variables["UV_HTTP_TIMEOUT"] = "2"
    result = world.install()
    assert (result.outcomes[0], world.snapshot()) == (("rocm", "unavailable"), before), result

    world.server.faults = {}
    assert world.install().outcomes == [("rocm", "passed")]
    world.gpudoctor("undo")
    world.server.log = []
    assert world.install().outcomes == [("rocm", "passed")]
    assert world.server.downloads == []


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_proof_leaves_no_child_and_is_tried_again(world, before, sent):
    child, proof = hanging_install(world)
    with child:
        child.send_signal(sent)
        child.communicate()

    assert child.returncode == (-sent if sent == signal.SIGKILL else 130)
    assert eventually(lambda: is_gone(proof))
    assert world.snapshot() == before
    assert world.install("--timeout", "1").outcomes[0] == ("rocm", "hung")


def test_a_proof_that_froze_the_machine_is_not_run_again(world, before):
    child, _ = hanging_install(world)
    with child:
        child.kill()
        child.communicate()
    world.setup["boot"] = "the next boot"

    assert "this machine froze" in world.install().stderr


def test_a_second_install_is_refused_while_one_runs(world, before):
    child, _ = hanging_install(world)
    with child:
        second = world.install()
        child.terminate()
        child.communicate()

    assert (second.code, second["error"]["message"].split()[:3]) == (1, ["Another", "gpudoctor", "is"])


def test_undo_restores_every_byte_offline(world, before):
    world.publish_amd()
    world.install()
    world.python("import compileall, sys; compileall.compile_dir(sys.path[-1] + '/torch')")
    world.server.log = []

    assert world.gpudoctor("undo").code == 0
    assert (world.snapshot(), world.server.log) == (before, [])
    assert "no install to undo" in world.gpudoctor("undo").stderr


def test_a_killed_undo_leaves_the_install_whole_and_can_be_repeated(world, before):
    world.publish_amd()
    world.install("--no-verify")
    world.assert_undo_survives_kills(5, 25)
    world.gpudoctor("undo")
    assert world.snapshot() == before


def test_undo_refuses_to_lose_later_changes(world, before):
    world.publish_amd()
    world.install()
    (world.site_packages / "numpy/patched.py").write_text("mine")
    changed = world.snapshot()
    result = world.gpudoctor("undo")

    assert (result.code, world.snapshot()) == (1, changed)
    assert "would lose that: numpy." in result.stderr


def test_clean_frees_the_backup(world, before):
    world.publish_amd()
    world.install()
    installed = world.snapshot()

    assert world.gpudoctor("clean", "--yes", "--json")["freed_bytes"] > 2000
    assert (list(world.prefix.glob(".gpudoctor/backup-*")), world.snapshot()) == ([], installed)
    assert world.gpudoctor("clean", "--json")["freed_bytes"] == 0


def test_a_linked_package_directory_is_not_emptied_through_the_link(world, before):
    world.publish_amd()
    elsewhere = Path(shutil.move(world.site_packages / "torch", world.root / "big disk"))
    (world.site_packages / "torch").symlink_to(elsewhere)
    files = sorted(elsewhere.rglob("*"))

    assert world.install().outcomes == [("rocm", "passed")]
    assert sorted(elsewhere.rglob("*")) == files


def test_a_shared_file_is_not_written_through_the_clone(world, before):
    """With its cache on another file system, uv copies files over whatever is there."""
    other = Path("/dev/shm", f"gpudoctor-test-{os.getpid()}")
    world.variables["UV_CACHE_DIR"] = str(other)
    world.publish_amd("segfault", more=["rival"])
    world.publish("pypi", "rival", "1.0", files={"bystander/__init__.py": "overwritten"})
    try:
        assert world.install().outcomes[0] == ("rocm", "crashed")
    finally:
        shutil.rmtree(other, ignore_errors=True)
    assert world.snapshot() == before


def test_pip_cannot_swap_the_build_and_keeps_the_users_settings(world):
    world.publish_amd()
    world.publish_torch("pypi", "2.16.0")
    world.make_venv()
    (world.prefix / "pip.conf").write_text(
        "# mine\n[install]\nno-compile = true\n\n[list]\nformat = freeze\n"
    )
    world.install()
    pip = [sys.executable, "-m", "pip", "--python", world.prefix, "install", "--upgrade", "torch"]
    subprocess.run(pip, env=world.variables, capture_output=True, check=False)

    assert world.packages()["torch"] == "2.15.0+rocm10.2.0"
    assert (world.prefix / "pip.conf").read_text().startswith("# mine\n[install]\nno-compile = true\n")


def test_a_file_from_a_newer_release_is_refused_not_misread(tmp_path):
    (tmp_path / "receipt.json").write_text('{"format": 2}')
    with pytest.raises(GpuDoctorError, match="newer gpudoctor"):
        storage.load(tmp_path / "receipt.json", Receipt)

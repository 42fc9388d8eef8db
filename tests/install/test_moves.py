"""The journal where no rename is possible. tests/systems/test_overlay.py has the real mounts."""

import errno
import itertools
import os
import shutil

import pytest

from gpudoctor.environment import moves, transaction
from gpudoctor.environment.workspace import Workspace
from gpudoctor.system import storage
from tests.support.machines import put
from tests.support.world import take_snapshot

ENTRIES = ["site/torch", "site/old.py", "site/new.py"]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An environment whose site-packages is on another disk than its stage."""
    made = Workspace(tmp_path / "env")
    for name in ("torch/__init__.py", "torch/lib/a.so", "torch/lib/b.so", "old.py"):
        put(made.prefix, f"site/{name}", f"old {name}")
    for name in ("torch/__init__.py", "torch/lib/c.so", "new.py"):
        put(made.stage, f"site/{name}", f"the new {name}")
    rename = os.rename

    def rename_on_one_disk(source, target):
        if (".gpudoctor" in source.parts) != (".gpudoctor" in target.parts):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_on_one_disk)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return made


def fail():
    raise RuntimeError


def copies_during_a_failed_commit(workspace, monkeypatch):
    """Return the environment as it is before each rename, link and deletion, on the way in and back."""
    numbers = itertools.count()
    steps = workspace.prefix.parent / "steps"

    def after_a_copy(function):
        def step(*arguments, **keywords):
            shutil.copytree(workspace.prefix, steps / f"{next(numbers):03}")
            return function(*arguments, **keywords)

        return step

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        for name in ("rename", "link", "unlink", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        transaction.commit(workspace, workspace.stage, ENTRIES, "torch", fail)
    return sorted(steps.iterdir())


def test_a_kill_at_any_step_of_a_copying_move_is_undone(workspace, monkeypatch):
    before = take_snapshot(workspace.prefix)
    copies = copies_during_a_failed_commit(workspace, monkeypatch)

    assert take_snapshot(workspace.prefix) == before
    assert len(copies) > 50
    for prefix in copies:
        transaction.recover_if_idle(Workspace(prefix))
        assert take_snapshot(prefix) == before, f"step {prefix.name}"


def test_a_repair_after_a_kill_is_not_taken_for_the_rest_of_a_move(workspace):
    shutil.copytree(workspace.prefix / "site/torch", workspace.folder / "backup/torch")
    storage.save(workspace.folder / "move.json", moves.CopyingMove("site/torch", ".gpudoctor/backup/torch"))
    put(workspace.prefix, "site/torch/__init__.py", "repaired by hand")
    repaired = take_snapshot(workspace.prefix)
    moves.finish_interrupted_move(workspace)

    assert take_snapshot(workspace.prefix) == repaired


def test_new_files_reach_the_disk_before_anything_is_moved(workspace, monkeypatch):
    new_files = {path.stat().st_ino for path in workspace.stage.rglob("*") if path.is_file()}
    synced = set()

    def note(descriptor):
        if not workspace.journal.exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    transaction.commit(workspace, workspace.stage, ENTRIES, "torch", lambda: None)
    assert new_files <= synced

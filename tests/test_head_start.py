"""What makes `check` quick must not change its answers."""

import fnmatch
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.probes import drivers, head_start
from gpudoctor.system import process, spawn
from tests.support.machines import put

PRINT_OWN_ID = [sys.executable, "-IS", "-c", "import os; print(os.getpid())"]


@pytest.fixture
def started(monkeypatch):
    """The command of each child that is really started."""
    children = []
    start_child = spawn._child_process

    def record(command, *arguments, **options):
        children.append(list(command))
        return start_child(command, *arguments, **options)

    monkeypatch.setattr(spawn, "_child_process", record)
    yield children
    spawn.end_unused()


def test_a_child_that_started_ahead_answers_once(started):
    spawn.start_ahead(PRINT_OWN_ID)
    first = process.run(PRINT_OWN_ID, timeout=60)
    assert (first.code, len(started)) == (0, 1)

    second = process.run(PRINT_OWN_ID, timeout=60)
    assert (second.code, len(started)) == (0, 2)
    assert int(first.output) != int(second.output)


def test_a_run_with_other_variables_gets_its_own_child(started):
    spawn.start_ahead(PRINT_OWN_ID)
    process.run(PRINT_OWN_ID, timeout=60, env=dict(os.environ))
    assert len(started) == 2


def test_a_child_that_started_ahead_still_has_a_deadline(started):
    command = [sys.executable, "-IS", "-c", "import time; time.sleep(600)"]
    spawn.start_ahead(command)
    assert process.run(command, timeout=0.1).timed_out


def test_a_child_that_nobody_takes_over_is_killed():
    command = [sys.executable, "-IS", "-c", "import time; time.sleep(600)"]
    spawn.start_ahead(command)
    child = spawn._started_ahead[tuple(command)].child
    spawn.end_unused()
    assert child.wait(60) != 0


def test_a_missing_program_is_reported_by_the_later_run(tmp_path):
    command = [str(tmp_path / "missing")]
    spawn.start_ahead(command)
    with pytest.raises(FileNotFoundError):
        process.run(command, timeout=60)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's probes get a head start")
def test_the_probes_take_over_every_child_that_got_a_head_start(tmp_path, started):
    put(tmp_path, "dev/nvidiactl", "")
    head_start.start_drivers(tmp_path)
    assert [os.path.basename(command[-1]) for command in started] == ["ask_nvidia.py", "ask_vulkan.py"]

    list(drivers.ask(tmp_path).results())
    assert len(started) == 2
    assert not spawn._started_ahead


@given(st.text("ab*\n", max_size=3), st.text("ab*?[]!", max_size=4))
def test_patterns_match_as_in_a_shell(name, pattern):
    assert matches_any(name, [pattern]) == fnmatch.fnmatchcase(name, pattern)

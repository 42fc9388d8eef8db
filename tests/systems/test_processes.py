"""Exit statuses, locks and process trees, as far as Linux can show another system's."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gpudoctor.run import supervisor
from gpudoctor.run.screen import written_since
from gpudoctor.system import exit_codes, locks
from gpudoctor.system.process import Finished


@pytest.mark.parametrize(
    ("code", "crashed", "ending"),
    [
        (0xC0000005, True, "STATUS_ACCESS_VIOLATION (0xC0000005)"),
        (0xC0000096, True, "NTSTATUS 0xC0000096"),
        (0xC0000135, False, "STATUS_DLL_NOT_FOUND (0xC0000135)"),
        (0xC000013A, False, "STATUS_CONTROL_C_EXIT (0xC000013A)"),
        (0xFFFFFFFF, False, "exit status 4294967295"),
        (3, False, "exit status 3"),
        (-signal.SIGSEGV, True, "SIGSEGV"),
    ],
)
def test_how_a_child_ended(code, crashed, ending):
    done = Finished(code, False, "", ())
    assert (done.crashed, exit_codes.is_fault(code), done.ending) == (crashed, crashed, ending)


def test_an_abort_on_windows_is_a_crash():
    done = Finished(3, False, "OMP: Error #179\nFatal Python error: Aborted\n", ())
    assert (done.crashed, done.ending) == (True, "abort()")


def test_shared_locks_keep_out_only_an_exclusive_one(tmp_path):
    with (
        open(tmp_path / "lock", "w") as first,
        open(tmp_path / "lock") as second,
        open(tmp_path / "lock") as third,
    ):
        assert locks.lock(first.fileno(), shared=True) and locks.lock(
            second.fileno(), shared=True, wait=False
        )
        assert not locks.lock(third.fileno(), wait=False)


def test_only_the_new_rows_of_a_console_that_has_scrolled():
    before, after = ["older ", "error ", "> run "], ["error ", "> run ", "HIP er", "ror   ", "      "]
    assert written_since(before, after) == "HIP error\n\n"
    assert written_since([], ["new   "]) == "new\n"


@pytest.mark.skipif(not os.path.exists("/bin/ps"), reason="needs ps")
def test_the_guard_ends_orphans_without_linuxs_help():
    as_on_macos = (
        f"import sys; sys.path.insert(0, {str(Path(supervisor.__file__).parent)!r}); import supervisor as guard; "
        "guard._LINUX, guard._POLL_INTERVAL_S, guard._STEPS = False, 0.05, guard._STEPS[1:]; guard.main(*sys.argv[1:])"
    )
    script = (
        "import subprocess, time; "
        "print(subprocess.Popen(['sleep', '60'], start_new_session=True).pid); time.sleep(1.5); raise SystemExit(7)"
    )
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [
            sys.executable,
            "-I",
            "-c",
            as_on_macos,
            str(theirs.fileno()),
            "15",
            sys.executable,
            "-c",
            script,
        ]
        # The orphan holds this pipe for as long as it lives.
        done = subprocess.run(
            command, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE, timeout=30, check=True
        )
        assert done.stdout.strip().isdigit()
        assert os.waitstatus_to_exitcode(int(ours.recv(32))) == 7

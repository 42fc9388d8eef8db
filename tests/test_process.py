import os
import signal
import sys
import time

from gpudoctor.system import process


def test_the_last_line_is_not_lost_when_the_reader_is_late(monkeypatch):
    pump = process._pump
    monkeypatch.setattr(process, "_pump", lambda *arguments: (time.sleep(0.8), pump(*arguments)))
    done = process.run([sys.executable, "-IS", "-c", "print('@gpudoctor {\"last\": 1}')"], timeout=30)
    assert (done.code, done.messages) == (0, ({"last": 1},))


def test_a_grandchild_that_holds_the_pipe_is_not_waited_for():
    done = process.run(["/bin/sh", "-c", "sleep 600 & echo $!"], timeout=None)
    assert (done.code, done.timed_out) == (0, False)
    try:
        with open(f"/proc/{done.last_line}/stat") as status:
            state = status.read().rpartition(")")[2].split()[0]
    except OSError:
        state = "Z"
    if state not in "ZXR":  # R: it is being killed this moment
        os.kill(int(done.last_line), signal.SIGKILL)
    assert state in "ZXR"

"""Starts a Python program by forking a process that has already imported it.

Imports are a third of what an install costs in the tests, and nearly all of what the other commands cost.
Each command still gets a process of its own, which can be killed and leaves no state behind.
"""

import contextlib
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_LARGEST_MESSAGE = 1 << 17
_READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "LD_", "TZ")


def can_fork(variables):
    """Return whether a fork would behave as a new interpreter with these environment variables does."""
    has_start_up_setting = any(name.startswith(_READ_AT_START_UP) for name in variables)
    return sys.platform == "linux" and not has_start_up_setting


class ForkServer:
    """The tests' end. It runs `python SCRIPT --serve DESCRIPTOR`, and the script calls `serve`."""

    def __init__(self, script):
        self._connection, servers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with servers_end:
            self._process = subprocess.Popen(
                [sys.executable, script, "--serve", str(servers_end.fileno())],
                env={},
                stdin=subprocess.DEVNULL,
                pass_fds=[servers_end.fileno()],
            )

    def run(self, arguments, *, cwd, env, stdin, timeout):
        """Run the script with these arguments, as `subprocess.run` does with captured text."""
        request = json.dumps({"arguments": arguments, "cwd": cwd, "env": env}, default=os.fspath)
        stdout_reader, stdout_writer = os.pipe()
        stderr_reader, stderr_writer = os.pipe()
        socket.send_fds(self._connection, [request.encode()], [stdin, stdout_writer, stderr_writer])
        os.close(stdout_writer)
        os.close(stderr_writer)
        with ThreadPoolExecutor(2) as pool:
            stdout = pool.submit(_read_to_the_end, stdout_reader)
            stderr = pool.submit(_read_to_the_end, stderr_reader)
            code = self._wait(timeout)
        return subprocess.CompletedProcess(arguments, code, stdout.result(), stderr.result())

    def close(self):
        self._connection.close()
        self._process.wait()

    def _wait(self, timeout):
        """Return the exit status of the fork. The server sends its process ID first."""
        self._connection.settimeout(timeout)
        pid = self._receive_number()
        try:
            return self._receive_number()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            self._receive_number()  # or the next command would get this one's status
            raise

    def _receive_number(self):
        message = self._connection.recv(_LARGEST_MESSAGE)
        assert message, "The fork server has ended."
        return int(message)


def _read_to_the_end(descriptor):
    with open(descriptor) as pipe:
        return pipe.read()


def serve(descriptor):
    """Fork for each request, one at a time. This returns only in a fork, which then runs the program."""
    gc.freeze()  # so that a fork's collections copy no pages
    with socket.socket(fileno=descriptor) as connection:
        while True:
            message, streams, _, _ = socket.recv_fds(connection, _LARGEST_MESSAGE, 3)
            if not message:
                sys.exit()
            pid = os.fork()
            if pid == 0:
                _take_over(json.loads(message), streams)
                return
            for stream in streams:
                os.close(stream)
            connection.send(b"%d" % pid)
            _, status = os.waitpid(pid, 0)
            connection.send(b"%d" % os.waitstatus_to_exitcode(status))


def _take_over(request, streams):
    """Give this process the arguments, directory, variables and standard streams of the request."""
    sys.argv[1:] = request["arguments"]
    os.chdir(request["cwd"])
    os.environ.update(request["env"])
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        # The server's own stream objects remember how the old files are buffered, and whether they seek.
        old = getattr(sys, name)
        new = open(number, old.mode, encoding=old.encoding, errors=old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    sys.stderr.reconfigure(line_buffering=True)

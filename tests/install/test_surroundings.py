"""Networks, homes and command lines that are not as in the manual."""

import http.server
import select
import socket
import socketserver
import threading
from pathlib import Path

import pytest

from gpudoctor.environment.layout import is_vacant
from gpudoctor.index.client import IndexClient, Source
from gpudoctor.index.pages import is_sign_in_page
from gpudoctor.index.session import HttpSession
from gpudoctor.index.settings import Settings
from gpudoctor.model.errors import UsageError
from gpudoctor.run import program
from gpudoctor.run.python_command import CommandLine, without_interpreter
from gpudoctor.system.file_stamps import FileStamps
from tests.support.machines import put


@pytest.fixture
def serve():
    """Start loopback servers, and end them after the test."""
    servers = []

    def start(handler):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_address[1]}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def socks_proxy_to(port):
    """Return the handler of a SOCKS 5 proxy that connects every request to one loopback port."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(256)
            client.sendall(b"\x05\x00")
            client.recv(512)
            with socket.create_connection(("127.0.0.1", port)) as server:
                client.sendall(b"\x05\x00\x00\x01" + bytes(6))
                while True:
                    sender = select.select([client, server], [], [])[0][0]
                    data = sender.recv(1 << 16)
                    if not data:
                        return
                    (server if sender is client else client).sendall(data)

    return Proxy


@pytest.mark.parametrize(("variable", "scheme"), [("ALL_PROXY", "socks"), ("PIP_PROXY", "socks5")])
def test_a_socks_proxy(world, serve, variable, scheme):
    world.publish_amd()
    world.make_venv()
    # Only the proxy leads from this address to the indexes.
    closed = "http://127.0.0.1:9"
    world.mirrors = {host: url.replace(world.server.url, closed) for host, url in world.mirrors.items()}
    world.variables["PIP_INDEX_URL"] = f"{closed}/pypi"
    world.variables[variable] = f"{scheme}://{serve(socks_proxy_to(world.server.server_port))}"

    assert world.install("--no-verify").outcomes == [("rocm", "passed")]


def test_a_socks_proxy_is_still_used_after_a_redirect(serve, monkeypatch):
    class Redirecting(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/new" else 302)
            self.send_header("Location", "/new")
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *arguments):
            pass

    port = int(serve(Redirecting).rpartition(":")[2])
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", f"socks://{serve(socks_proxy_to(port))}")

    assert HttpSession(Settings()).fetch("http://127.0.0.1:9/old", 100, {}).content == b"/new"


@pytest.mark.parametrize("status", [200, 511])
def test_a_captive_portal_is_named(serve, status):
    class Portal(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'<h1>Hotel Wi-Fi</h1><a href="/terms">Terms</a>')

        def log_message(self, *arguments):
            pass

    client = IndexClient(Settings())
    index = Source(f"http://{serve(Portal)}/simple")
    assert client.files(index, "torch") == []
    assert "sign in to this network" in client.unreachable[index]


@pytest.mark.parametrize(
    ("page", "is_portal"),
    [
        (b"", False),
        (b"<html><body>\n</body></html>", False),
        (b"<h1>Links for torch</h1>", False),
        (b'<h1>Index of /whl/</h1><a href="../">../</a>', False),
        (b'<form action="/login?next=/simple/torch/">torch</form>', True),
        (b"<style>h1 {z-index: 2}</style><h1>Hotel Wi-Fi</h1>", True),
        (b'<script>window.location = "/portal"</script>', True),
    ],
)
def test_an_empty_index_page_is_no_portal(page, is_portal):
    assert is_sign_in_page(page, "torch") is is_portal


def test_a_cache_that_cannot_be_made_is_named(world):
    world.publish_amd()
    put(world.root, "home/.cache", "a file")
    error = world.install()["error"]

    assert error["message"].startswith(f"The download cache {world.root}/home/.cache/uv cannot be made")
    assert "UV_CACHE_DIR" in error["hint"]


def test_an_empty_venv_and_a_requirements_file_without_r(world):
    world.publish_amd()
    world.publish("pypi", "bystander", "1.0")
    (world.prefix / "bin").mkdir(parents=True)
    put(world.folder, "requirements.txt", "torch\nbystander")
    assert world.gpudoctor("check").code == 0
    result = world.install("requirements.txt", "-U", "--no-verify")

    assert (result.code, world.packages()["bystander"]) == (0, "1.0"), result


@pytest.mark.parametrize("mine", ["notes.md", "lib/python3.11/site-packages/mine.py", "conda-meta/history"])
def test_a_directory_with_anything_of_the_users_is_not_reused(tmp_path, mine):
    put(tmp_path, "lib/python3.11/site-packages/_virtualenv.py")
    assert is_vacant(tmp_path)
    put(tmp_path, mine)
    assert not is_vacant(tmp_path)


def test_a_missing_requirements_file(world):
    result = world.install("-r", "missing.txt")
    assert (result.code, result["error"]["message"]) == (
        2,
        "The requirements file missing.txt does not exist.",
    )


def test_run_python_script(world):
    world.publish_amd()
    put(world.folder, "t.py", "import sys, torch\nprint(sys.flags.optimize, sys.argv)")
    result = world.gpudoctor("run", "--yes", "--no-verify", "python", "-O", "t.py", "-m")
    assert result.stdout == "1 ['t.py', '-m']\n", result


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("python3 -m pkg -u", CommandLine("pkg", ["-u"], True)),
        ("python3.12 -X dev -u t.py", CommandLine("t.py", [], False, ("-X", "dev", "-u"), "3.12")),
        ("python.py a", CommandLine("python.py", ["a"], False)),
    ],
)
def test_the_interpreters_own_arguments(typed, meant):
    first, *others = typed.split()
    assert without_interpreter(first, others, False) == meant


@pytest.mark.parametrize("arguments", [[], ["-c", "pass"]])
def test_python_without_a_script(arguments):
    with pytest.raises(UsageError):
        without_interpreter("python", arguments, False)


def test_runs_size_limits(tmp_path, catalog, monkeypatch):
    def read(name):
        return program.read_program(str(tmp_path / name), False, FileStamps(), catalog)

    put(tmp_path, "generated.py", "import numpy\n" + "data = 1\n" * 500_000)
    put(tmp_path, "main.py", "import generated")
    assert list(read("main.py").imports) == ["numpy"]
    with pytest.raises(UsageError, match="larger than 4"):
        read("generated.py")
    monkeypatch.setattr(program, "_MOST_LOCAL_MODULES", 1)
    with pytest.raises(UsageError, match="more than 1 local files"):
        read("main.py")


def test_run_does_not_list_the_directory_for_each_module(tmp_path, catalog, monkeypatch):
    for number in range(50):
        put(tmp_path, f"m{number}.py", f"import torch, compiled, m{(number + 1) % 50}")
    put(tmp_path, "compiled.cpython-311-x86_64-linux-gnu.so")
    listed = []
    glob = Path.glob
    monkeypatch.setattr(Path, "glob", lambda path, pattern: listed.append(path) or glob(path, pattern))
    read = program.read_program(str(tmp_path / "m0.py"), False, FileStamps(), catalog)

    assert list(read.imports) == ["torch"]
    assert listed.count(tmp_path) <= 2

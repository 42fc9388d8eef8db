import contextlib
import http.server
import json
import re
import shutil
import sys
import threading
from urllib.parse import quote, unquote

import pytest

from gpudoctor.cli import main, output
from gpudoctor.db import load
from gpudoctor.system import paths


def forget():
    load.choose_database.cache_clear()
    load.load_catalog.cache_clear()
    output.console.cache_clear()


class User:
    """Someone with folders of their own, who runs each command afresh."""

    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys

    def run(self, *arguments):
        forget()
        self._monkeypatch.setattr(sys, "argv", ["gpudoctor", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = self._capsys.readouterr()
        return ending.value.code, printed.out + ("" if "--json" in arguments else printed.err)

    def json(self, *arguments, status=0):
        code, printed = self.run(*arguments, "--json")
        assert code == status, printed[:3000]
        return json.loads(printed)

    def refusal(self, *arguments, status=1):
        return " ".join(self.json(*arguments, status=status)["error"].values())

    def catalog(self):
        forget()
        return load.load_catalog()

    def overlay(self, text, name="mine.toml", header="format = 1\n"):
        path = paths.overlays() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + text)
        return path

    def data(self, *edits, name="data"):
        """A copy of the bundled data. An edit is a file, a text in it (None: its end), and what to put there."""
        folder = shutil.copytree(paths.bundled(), self.root / name)
        for file, old, new in edits:
            text = (folder / file).read_text() if (folder / file).exists() else ""
            assert old is None or old in text
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(f"{text}\n{new}\n" if old is None else text.replace(old, new, 1))
        return folder


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    for name in ("DATA", "CONFIG", "CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / name.lower()[:4].upper()))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_CERT", "PIP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("gpudoctor.index.session._BACKOFF_FACTOR_S", 0.01)
    # These would outlast the test in pytest's own process.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(output, "_json_is_due", None)
    yield User(tmp_path, monkeypatch, capsys)
    forget()


class Server(http.server.ThreadingHTTPServer):
    """Serves the files below `root`, and each folder of wheels as an index."""

    daemon_threads = True

    def __init__(self, root, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.root, self.as_json, self.ranges, self.sent = root, False, True, 0
        self.redirects = {}
        self.troubles = {}
        """By part of a path: what the next requests get. A status, `dropped`, `stalled`, `endless` or a page."""
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        pass  # clients hang up on purpose


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(self.path)
        for start, target in server.redirects.items():
            if path.startswith(start):
                return self.answer(302, headers={"Location": target + quote(path[len(start) :])})
        trouble = next(
            (queue.pop(0) for part, queue in server.troubles.items() if part in path and queue), None
        )
        if trouble is not None:
            return self.fail(trouble)
        file = server.root / path.strip("/")
        if file.is_file():
            return self.send_file(file.read_bytes())
        names = sorted(wheel.name for wheel in file.parent.glob(f"{file.name.replace('-', '_')}-*"))
        if not names:
            return self.answer(404)
        if server.as_json:
            page = json.dumps({"files": [{"filename": name, "url": f"../{quote(name)}"} for name in names]})
            return self.answer(200, page.encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"})
        return self.answer(200, "".join(f'<a href="../{quote(n)}#sha256=0">{n}</a>' for n in names).encode())

    def send_file(self, content):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not (asked and self.server.ranges):
            return self.answer(200, content)
        start, end = int(asked[1]), min(int(asked[2]), len(content) - 1)
        return self.answer(
            206, content[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(content)}"}
        )

    def fail(self, trouble):
        if trouble == "stalled":
            self.server.closing.wait(30)
        elif trouble == "dropped":
            self.answer(200, b"half", {"Content-Length": "1000"})
        elif trouble == "endless":
            self.send_response(200)
            self.end_headers()
            while not self.server.closing.is_set():
                self.wfile.write(bytes(1 << 20))
        else:
            self.answer(*((trouble,) if isinstance(trouble, int) else (200, trouble.encode())))

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(tls=None):
            (tmp_path / "served").mkdir(exist_ok=True)
            server = stack.enter_context(Server(tmp_path / "served", tls))
            stack.callback(server.shutdown)
            stack.callback(server.closing.set)
            return server

        yield start

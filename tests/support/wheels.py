"""Real wheels in miniature, and a loopback server that offers them as package indexes."""

import base64
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote, unquote


def make_wheel(folder, name, version, requires=(), files=None, extras=(), script=None):
    """Write a pure wheel, and return its path. Without `files`, it has one module that knows its version."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Provides-Extra: {extra}" for extra in extras]
    headers += [f"Requires-Dist: {text}" for text in requires]
    if files is None:
        files = {f"{module}/__init__.py": f"__version__ = {version!r}\n"}
    content = {
        **files,
        f"{info}/METADATA": "\n".join([*headers, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script:
        content[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script}\n"
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in content.items():
            wheel.writestr(member, text)
    return path


def make_torch(folder, version, behaviour="works", requires=(), targets=(), extras=(), reports=None):
    """Write a stand-in torch. `reports` is its version in version.py, where PyPI's wheels keep a suffix."""
    full = reports or version
    local = full.partition("+")[2]
    facts = {
        "__version__": full,
        "behaviour": behaviour,
        "targets": tuple(targets),
        "hip": "7.0" if local.startswith("rocm") else None,
        "cuda": f"{local[2:-1]}.{local[-1]}" if local.startswith("cu") else None,
    }
    files = {
        "torch/__init__.py": (Path(__file__).parent / "stand_in_torch.py").read_text(),
        "torch/version.py": "".join(f"{name} = {value!r}\n" for name, value in facts.items()),
        "torch/run.py": "def main():\n    import torch\n    print(torch.__version__)\n",
        f"torch-{version}.data/data/share/torch/{version}.txt": "data",
    }
    return make_wheel(folder, "torch", version, requires, files, extras, script="torchrun = torch.run:main")


def _list_project_files(page):
    """Return the files of the project whose page has this path."""
    return sorted(page.parent.glob(f"{page.name.replace('-', '_')}-*"))


def _read_metadata(path):
    with zipfile.ZipFile(path) as wheel:
        [name] = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
        return wheel.read(name)


def make_source_archive(directory, name, backend, build_requires=()):
    """Write version 1.0 of a package as source. `backend` is the code that builds it."""
    files = {
        "pyproject.toml": f"[build-system]\nrequires = {list(build_requires)}\n"
        "build-backend = 'backend'\nbackend-path = ['.']\n",
        "backend.py": backend,
    }
    with tarfile.open(directory / f"{name}-1.0.tar.gz", "w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{name}-1.0/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


class IndexServer(http.server.ThreadingHTTPServer):
    """Serves each directory of wheels below `root` as an index.

    What `root` lacks is looked for below `fallback`. `faults` maps part of a file's name to a way to fail.
    """

    daemon_threads = True

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.fallback = root.with_name(f"{root.name}-fallback")
        self.faults = {}
        self.login = None
        self.log = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def locate(self, url_path):
        """Return the path of the file, or of the project's page, that a request asks for."""
        relative = url_path.strip("/").removesuffix(".metadata")
        path = self.root / relative
        if path.is_file() or _list_project_files(path):
            return path
        return self.fallback / relative

    def handle_error(self, request, address):
        pass  # clients hang up on purpose

    @property
    def downloads(self):
        return [
            path.rpartition("/")[2] for method, path in self.log if method == "GET" and path.endswith(".whl")
        ]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = unquote(self.path).removeprefix(server.url)  # a proxy is given the whole URL
        server.log.append((self.command, path))
        expected = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        if expected and self.headers["Authorization"] != expected:
            return self.answer(401)
        file = server.locate(path)
        if path.endswith(".metadata"):
            return self.answer(200, _read_metadata(file))
        if file.is_file():
            return self.answer(200, file.read_bytes(), self.fault(file))
        files = _list_project_files(file)
        if files:
            return self.answer(200, "".join(map(self.link, files)).encode())
        lacking = 403 if path.startswith(("/amd", "/pytorch")) else 404  # as the vendors' indexes on S3 do
        return self.answer(lacking)

    do_HEAD = do_GET

    def fault(self, file):
        return next((fault for part, fault in self.server.faults.items() if part in file.name), None)

    def link(self, file):
        digest = hashlib.sha256(
            b"other" if self.fault(file) == "wrong-hash" else file.read_bytes()
        ).hexdigest()
        metadata = ' data-core-metadata="true"' if file.suffix == ".whl" else ""
        return f'<a href="../{quote(file.name)}#sha256={digest}"{metadata}>{file.name}</a>\n'

    def answer(self, status, body=b"", fault=None):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "max-age=3600" if self.path.endswith(".whl") else "no-cache")
        self.send_header("Content-Length", str(len(body) // 2 if fault == "truncated" else len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault in ("truncated", "dropped", "stalled") else body)
            if fault == "stalled":
                self.server.closing.wait(60)

    def log_message(self, *arguments):
        pass

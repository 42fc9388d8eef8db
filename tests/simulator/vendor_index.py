#!/usr/bin/env python3
"""Runs a command beside a loopback stand-in for the vendors' wheel indexes.

$MIRRORS holds the `--mirror` options that lead there.
"""

import argparse
import csv
import hashlib
import http.server
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import quote, unquote

from vendor_wheels import FILES, add_build, add_ordinary_packages

HOSTS = [
    "download.pytorch.org",
    "stable.repo.amd.com",
    "nightly.repo.amd.com",
    "repo.amd.com",
    "rocm.frameworks.amd.com",
    "pypi.jetson-ai-lab.io",
    "abetlen.github.io",
    "wheels.astral.sh",
    "data.pyg.org",
    "wheels.vllm.ai",
    "github.com",
]


class Index(http.server.BaseHTTPRequestHandler):
    """Behaves as S3 does: 403 for what is missing, and a bare + in a path is a space."""

    faults: dict[str, float] = {}
    """How many more times each pattern of requests is answered with a server error."""

    def do_GET(self):
        if self.take_fault():
            self.answer(503)
            return
        directory, _, name = self.path.removeprefix("/files").rpartition("/")
        index, _, package = directory.rpartition("/")
        files = FILES.get((index, package), {})
        if files and not name:
            self.answer(200, self.page(directory, files), {"Content-Type": "text/html"})
        elif "+" not in name and unquote(name) in files:
            self.send_file(files[unquote(name)])
        else:
            self.answer(404 if index == "/simple" else 403)

    do_HEAD = do_GET

    def take_fault(self):
        """Return whether this request is to fail, and count it if so."""
        for pattern, left in self.faults.items():
            if left > 0 and re.search(pattern, f"{self.command} {unquote(self.path)}"):
                self.faults[pattern] -= 1
                return True
        return False

    def send_file(self, body):
        """Send a file, or the range of it that was asked for."""
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if asked is None:
            self.answer(200, body)
            return
        start, end = asked.groups()
        last = len(body) - 1
        if start:
            first = int(start)
            last = min(int(end or last), last)
        else:
            first = max(len(body) - int(end), 0)
        self.answer(206, body[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(body)}"})

    def page(self, directory, files):
        """Return a package's page. pytorch.org links to another host, with hashes; AMD's links are relative."""
        links = []
        for name, body in files.items():
            link = quote(name)
            if directory.startswith("/whl"):
                digest = hashlib.sha256(body).hexdigest()
                link = f"http://localhost:{self.server.server_port}/files{directory}/{link}#sha256={digest}"
            links.append(f'<a href="{link}">{name}</a><br/>')
        return "\n".join(["<!DOCTYPE html><html><body>", *links, "</body></html>"]).encode()

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Accept-Ranges": "bytes", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fail",
        action="append",
        default=[],
        metavar="[TIMES:]REGEX",
        help="answer 503 to requests such as 'GET /whl/cpu/torch/' that match",
    )
    parser.add_argument("--newer", metavar="VERSION", help="also offer this torch on cu132")
    parser.add_argument("--wheels", metavar="DIR", help="stand in for PyPI too; DIR holds a setuptools wheel")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    with open(Path(__file__).with_name("vendor_builds.tsv")) as table:
        builds = list(csv.DictReader(table, delimiter="\t"))
    if args.newer:
        model = next(build for build in builds if build["suffix"] == "cu132")
        builds.append(model | {"torch": args.newer})
    for build in builds:
        add_build(**build)
    add_ordinary_packages({build["triton"] for build in builds}, args.wheels)
    for fault in args.fail:
        times, pattern = re.fullmatch(r"(?:(\d+):)?(.*)", fault).groups()
        Index.faults[pattern] = float(times or "inf")

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    environment = {
        **os.environ,
        "VENDOR_INDEX": url,
        "MIRRORS": " ".join(f"--mirror=https://{host}={url}" for host in HOSTS),
    }
    if args.wheels:
        environment |= dict.fromkeys(
            ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"], f"{url}/simple"
        )
        environment["PIP_FIND_LINKS"] = f"{url}/simple/tqdm/"  # so that the user's own value is not used
    sys.exit(subprocess.run(args.command, env=environment, check=False).returncode)


if __name__ == "__main__":
    main()

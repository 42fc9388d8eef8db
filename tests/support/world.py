"""A user's directory, venv and card, with loopback indexes standing in for PyPI and the vendors."""

import compileall
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import pytest
from uv import find_uv_bin

import gpudoctor
from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Python
from gpudoctor.system import paths
from tests.support.fork_server import ForkServer, can_fork
from tests.support.wheels import IndexServer, make_torch, make_wheel

HOSTS = {
    "https://download.pytorch.org/whl": "pytorch",
    "https://stable.repo.amd.com/rocm/whl-next": "amd",
    "https://repo.amd.com/rocm/whl-multi-arch": "amd-old",
    "https://nightly.repo.amd.com/rocm/whl-next": "amd-nightly",
}
CLOSED_PORT = "http://127.0.0.1:9"
TORCHVISION = """\
import types
import torch
ops = types.SimpleNamespace(nms=lambda boxes, scores, iou_threshold: boxes)
"""

_DRIVER = Path(__file__).with_name("world_driver.py")
_TIMEOUT_S = 200
_SIGNS_OF_A_CRASH = ("gpudoctor failed unexpectedly", "Traceback (most recent call last)")


def pytest_configure():
    """Compile the package once, or each child that may not write bytecode would compile it again."""
    compileall.compile_dir(Path(gpudoctor.__file__).parent, quiet=2)


def pytest_unconfigure():
    if _get_fork_server.cache_info().currsize:
        _get_fork_server().close()


@functools.cache
def _get_fork_server():
    return ForkServer(_DRIVER)


@contextlib.contextmanager
def _open_input(answers):
    """Yield the descriptor of a terminal on which the answers have been typed, or of an empty input."""
    if answers is None:
        with open(os.devnull) as empty:
            yield empty.fileno()
        return
    keyboard, terminal = os.openpty()
    try:
        typed = "".join(f"{answer}\n" for answer in answers)
        os.write(keyboard, typed.encode() + b"\x04" * 9)  # Ctrl-D answers any further question
        yield terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


def take_snapshot(prefix):
    """Return the mode and content of every path in an environment, except gpudoctor's bookkeeping."""
    snapshot = {}
    for path in prefix.rglob("*"):
        name = str(path.relative_to(prefix))
        if ".gpudoctor" in path.parts and name != ".gpudoctor/receipt.json":
            continue
        content = None
        if path.is_symlink():
            content = os.readlink(path)
        elif path.is_file():
            content = path.read_bytes()
        snapshot[name] = (path.lstat().st_mode, content)
    return snapshot


class World:
    """`variables` is the commands' whole environment, and `setup` has the keys that world_driver.py lists."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "prøject dir"
        self.folder.mkdir()
        self.prefix = self.folder / ".venv"
        self.server = IndexServer(root / "indexes")
        self.mirrors = {host: f"{self.server.url}/{name}" for host, name in HOSTS.items()}
        self.setup = {"database": str(paths.bundled())}
        self.variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(root / "home"),
            "XDG_CONFIG_DIRS": str(root / "xdg"),
            "PIP_INDEX_URL": f"{self.server.url}/pypi",
            "UV_HTTP_RETRIES": "0",
            "GPUDOCTOR_BRIDGE": "0",  # the stand-in has nothing to bridge
            "STAND_IN_LOG": str(root / "stand-in.log"),
        }
        self.has("RX 6700 XT")
        self.publish("pypi", "numpy", "2.4.0", files={"numpy/__init__.py": "zeros = int\n"})
        self.publish("pypi", "torchvulkan", "0.2.1", ["torch>=2.10.0"])

    def has(self, *names, **fields):
        """Give the machine these cards, and these values for other fields of `Machine`."""
        machine = describe(names, None, Python("3"), load_catalog())
        gpus = tuple(msgspec.structs.replace(gpu, arch_source="kfd") for gpu in machine.gpus)
        machine = msgspec.structs.replace(machine, gpus=gpus, described=False, **fields)
        self.setup["machine"] = msgspec.to_builtins(machine)
        self.variables["STAND_IN_CARD"] = gpus[-1].arch if gpus else ""

    def publish(self, index, *arguments, **keywords):
        return make_wheel(self.server.root / index, *arguments, **keywords)

    def publish_torch(self, index, *arguments, **keywords):
        return make_torch(self.server.root / index, *arguments, **keywords)

    def publish_torchvision(self, index, version, torch):
        return self.publish(
            index, "torchvision", version, [f"torch=={torch}"], {"torchvision/__init__.py": TORCHVISION}
        )

    def publish_amd(self, behaviour="works", targets=("gfx1031", "gfx1030"), more=()):
        """Publish the newest build on AMD's index, with the packages that go with it."""
        devices = [f'amd-torch-device-{t}==2.15.0+rocm10.2.0; extra == "device-{t}"' for t in targets]
        extras = [f"device-{target}" for target in targets]
        self.publish_torch(
            "amd", "2.15.0+rocm10.2.0", behaviour, ["rocm==10.2.0", *devices, *more], targets, extras
        )
        self.publish("amd", "rocm", "10.2.0")
        for target in targets:
            self.publish(
                "amd", f"amd-torch-device-{target}", "2.15.0+rocm10.2.0", [f"rocm-sdk-device-{target}"]
            )
            self.publish("amd", f"rocm-sdk-device-{target}", "10.2.0")

    def _publish_seed_packages(self):
        """Spare each new environment ensurepip, which takes five seconds and runs if no index has these."""
        index = self.server.fallback / "pypi"
        if not index.exists():
            make_wheel(index, "pip", "1.0", script="pip = pip:main")
            make_wheel(index, "setuptools", "1.0")
            make_wheel(index, "wheel", "1.0")

    def make_venv(self, *wheels):
        """Make ./.venv, and install the wheels as if they had come from an index."""
        venv.create(self.prefix, symlinks=True)
        if not wheels:
            return
        command = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--no-index", "--link-mode=copy"]
        subprocess.run([*command, "-p", self.prefix, *wheels], check=True, env=self.variables)
        for origin in self.site_packages.glob("*/direct_url.json"):
            record = origin.with_name("RECORD")
            record.write_text(re.sub(r".*direct_url.*\n", "", record.read_text()))
            origin.unlink()

    @property
    def site_packages(self):
        return next(self.prefix.glob("lib/*/site-packages"))

    def packages(self):
        names = (path.name.removesuffix(".dist-info") for path in self.site_packages.glob("*.dist-info"))
        return dict(name.replace("_", "-").rsplit("-", 1) for name in names)

    def mirror_options(self):
        """Return the options that lead from the vendors' hosts to this world's server."""
        return [f"--mirror={host}={url}" for host, url in self.mirrors.items()]

    def command(self, name, *arguments):
        """Return the command line that runs one of gpudoctor's commands in this world."""
        setup_file = self.root / "setup.json"
        setup_file.write_text(json.dumps(self.setup))
        command = [sys.executable, _DRIVER, setup_file, name]
        if name in ("install", "run"):
            self._publish_seed_packages()
            command += self.mirror_options()
        return [*command, *arguments]

    def start(self, *arguments, stdin=subprocess.DEVNULL):
        """Start a command in a new interpreter, and return its `Popen`."""
        return subprocess.Popen(
            self.command(*arguments),
            cwd=self.folder,
            env=self.variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def gpudoctor(self, *arguments, answers=None):
        """Run a command, and fail if it crashes. With `answers`, they are typed on its terminal."""
        command = self.command(*arguments)
        with _open_input(answers) as stdin:
            options = {"cwd": self.folder, "env": self.variables, "stdin": stdin, "timeout": _TIMEOUT_S}
            if can_fork(self.variables):
                done = _get_fork_server().run(command[2:], **options)
            else:
                done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assert_no_crash(done.stderr)
        return Result(done.returncode, done.stdout, done.stderr)

    def assert_no_crash(self, stderr=""):
        """Fail if a command has met an error that it did not expect.

        The command line then prints one line, writes the traceback to a log, and exits with a plain 1.
        """
        logged = ""
        for log in self.root.glob("home/.local/state/gpudoctor/log/*.log"):
            logged += log.read_text()
            log.unlink()
        printed = any(sign in stderr for sign in _SIGNS_OF_A_CRASH)
        if logged or printed:
            raise AssertionError(f"gpudoctor crashed:\n{stderr}\n{logged}")

    def install(self, *arguments, answers=None):
        if answers is None:
            arguments = (*arguments, "--yes")
        return self.gpudoctor("install", "--json", *arguments, answers=answers)

    def assert_undo_survives_kills(self, *steps):
        """Kill `undo` at each of these steps, and assert that the next command makes the install whole."""
        installed = self.snapshot()
        for step in steps:
            self.setup["fail_at"] = [step, "kill"]
            assert self.gpudoctor("undo").code == -signal.SIGKILL
            del self.setup["fail_at"]
            self.gpudoctor("check")
            assert self.snapshot() == installed

    def python(self, code, **variables):
        command = [self.prefix / "bin/python", "-B", "-c", code]
        return subprocess.run(
            command, env=self.variables | variables, capture_output=True, text=True, check=False
        )

    def snapshot(self):
        return take_snapshot(self.prefix)


class Result:
    def __init__(self, code, stdout, stderr):
        self.code = code
        self.stdout = stdout
        self.stderr = stderr

    def __getitem__(self, key):
        return json.loads(self.stdout)[key]

    @property
    def outcomes(self):
        return [(attempt["backend"], attempt["outcome"]) for attempt in self["attempts"]]

    def __repr__(self):
        return f"<exit {self.code}\n{self.stderr}>"


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path)
    yield made
    made.server.close()
    made.assert_no_crash()  # of the commands that the test started by itself

"""The last decision for a command, which stands until something that it rested on changes.

Checking that takes a few file look-ups, where deciding again starts every driver and reads every module.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from gpudoctor import __version__
from gpudoctor.model.record import Record
from gpudoctor.probes import system
from gpudoctor.run.cache import Cache, digest, load_cached, save_cached
from gpudoctor.system import files, host
from gpudoctor.system.file_stamps import file_stamp

_VERSION_FILES = (
    "proc/sys/kernel/random/boot_id", "proc/sys/kernel/osrelease", "sys/module/nvidia/version",
    "sys/module/amdgpu/version",
)  # fmt: skip
_DRIVER_FILES = (
    "etc/ld.so.cache", "etc/vulkan/icd.d", "usr/share/vulkan/icd.d", "usr/local/share/vulkan/icd.d",
    "usr/lib/wsl/lib", "usr/lib/wsl/drivers", "run/opengl-driver", "opt/rocm",
)  # fmt: skip
"""Installing or upgrading a driver's libraries rewrites at least one of these."""
_NODES = ("dev/kfd", "dev/dxg", "dev/nvidiactl", "dev/nvidia[0-9]*", "dev/dri/renderD*")
_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "KERAS_BACKEND", "PIP_CONSTRAINT", "UV_CONSTRAINT")


class ReadyEnvironment(Record):
    """An environment in which the program can start."""

    prefix: str
    python: str
    cached: bool
    candidate: dict[str, Any]
    proven: bool
    notes: tuple[str, ...]
    """What the user is told at every run."""


class _Decision(Record):
    machine: str
    signatures: dict[str, str]
    ready: ReadyEnvironment


def machine_stamp(root: Path = Path("/")) -> str:
    """Return a value that changes with the boot, the cards, their drivers and access to them. It asks no driver."""
    if sys.platform != "linux":  # a new driver lands in Windows' store, and comes to a Mac only with a reboot
        store = Path(os.environ.get("SYSTEMROOT", "/"), "System32/DriverStore/FileRepository")
        return digest(host.boot_id(), file_stamp(store))
    cards = []
    for device in files.children(root / "sys/bus/pci/devices"):
        is_gpu = files.read(device / "class").startswith(("0x03", "0x12"))
        if is_gpu:
            ids = (files.read(device / "vendor"), files.read(device / "device"))
            cards.append((device.name, *ids, os.path.realpath(device / "driver")))
    nodes: list[Path] = []
    for pattern in _NODES:
        nodes += root.glob(pattern)
    access = [(node.name, os.access(node, os.R_OK | os.W_OK)) for node in sorted(nodes)]
    versions = [files.read(root / name) for name in _VERSION_FILES]
    driver_stamps = [file_stamp(root / name) for name in _DRIVER_FILES]
    return digest(versions, driver_stamps, cards, access)


class FastPath:
    """The stored decision for one command, in one directory, with one set of variables."""

    def __init__(self, cache: Cache, *command: object) -> None:
        environment = host.user_environment()
        variables = (system.relevant(environment), list(map(environment.get, _VARIABLES)))
        # The nodes of a cluster share a home directory, and must not overwrite each other's.
        key = digest(__version__, socket.gethostname(), os.getcwd(), variables, command)
        self._cache = cache
        self._path = cache.fast_paths / f"{key}.json"
        self._machine = machine_stamp()

    def load(self) -> ReadyEnvironment | None:
        """Return the environment that was chosen last time, if nothing has changed since."""
        last = load_cached(self._path, _Decision)
        if last is None or last.machine != self._machine:
            return None
        # Hold it first, or `clean` could come between the check and the use.
        self._cache.hold(Path(last.ready.prefix))
        unchanged = all(file_stamp(path) == stamp for path, stamp in last.signatures.items())
        return last.ready if unchanged else None

    def save(self, ready: ReadyEnvironment, signatures: dict[str, str]) -> None:
        """Store a decision, with the stamps of the files that it rests on."""
        # JSON cannot hold a name that is not UTF-8.
        if all(text == files.replace_surrogates(text) for text in (*signatures, *ready.notes)):
            save_cached(self._path, _Decision(self._machine, signatures, ready))

"""Compiles the modules that torch's optimizers import, on a second core, while the proof imports torch.

uv installs no bytecode. The first optimizer imports SymPy and torch._dynamo, and compiling those takes about
as long as compiling what `import torch` loads.
"""

from __future__ import annotations

import contextlib
import gc
import glob
import importlib
import os
import subprocess
import sys
import sysconfig
from importlib.machinery import SourceFileLoader
from typing import Any, Iterator

from .proving import write_bytecode_only_below

_DYNAMO_SOURCES = ("*.py", "variables/*.py", "polyfills/*.py")
_LAUNCHER = os.path.join(os.path.dirname(__file__), "launch.py")
_WAIT_S = 5


@contextlib.contextmanager
def compile_in_background() -> Iterator[None]:
    """Run `main` in another process during the block, if there is work for it. Its failure changes nothing."""
    directory = _dynamo_directory()
    needs_compiling = os.path.isdir(directory) and not os.path.isdir(os.path.join(directory, "__pycache__"))
    compiler = None
    if needs_compiling and _usable_cores() > 1:
        command = [sys.executable, _LAUNCHER, "bytecode", "{}"]
        with contextlib.suppress(OSError):
            compiler = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield
    # gpudoctor kills whatever the proof leaves running, which could leave a half-written temporary file.
    if compiler is not None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            compiler.wait(_WAIT_S)


def main(job: dict[str, Any]) -> None:
    """Write the bytecode. This never imports torch, so it cannot disturb the GPU."""
    gc.disable()
    write_bytecode_only_below(sys.prefix)
    with contextlib.suppress(ImportError):
        importlib.import_module("sympy")  # Importing it compiles only the part that torch uses.
    for pattern in _DYNAMO_SOURCES:
        for path in glob.glob(os.path.join(glob.escape(_dynamo_directory()), pattern)):
            SourceFileLoader("dynamo", path).get_code("dynamo")
    gc.freeze()


def _dynamo_directory() -> str:
    return os.path.join(sysconfig.get_path("purelib"), "torch", "_dynamo")


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

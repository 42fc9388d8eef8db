"""Runs gpudoctor's command line as if on other hardware: `python world_driver.py SETUP.json ARGUMENTS...`.

With `--serve DESCRIPTOR`, it is a fork server for such commands. The keys of the setup are:

machine                 The Machine that the probes find. Its Python and its variables are real.
machine_after_a_hang    The Machine that they find from the second time on.
database                The directory that stands for the bundled data.
boot                    The ID of this boot.
free_bytes              The free space on every disk.
fail_at                 [N, "kill"] or [N, "full"]: how to fail just before the Nth step.
copy_at_each_step       [SOURCE, DIRECTORY]: copy SOURCE to DIRECTORY/N just before the Nth step.
plant                   Python code to run before the command.

A step is a rename, or the removal of the journal.
"""

import contextlib
import errno
import importlib
import itertools
import json
import os
import pkgutil
import re
import shutil
import signal
import sys
import types
from pathlib import Path

import fork_server
import msgspec

import gpudoctor
from gpudoctor import cli, probes
from gpudoctor.model.machine import Machine
from gpudoctor.probes import python, system
from gpudoctor.system import host, paths

# These are programs for other processes.
NOT_PRELOADED = re.compile(r"__main__|\.payloads\.|\.children\.")
# gpudoctor imports these where it uses them.
LIBRARIES = ("filelock", "platformdirs", "requests", "rich.progress", "tomli_w", "tomlkit", "typer")

setup = {}
real_boot_id = host.boot_id


def detect(interpreter, catalog):
    """Return the world's machine, with the real Python and variables."""
    described = setup["machine"]
    setup["machine"] = setup.get("machine_after_a_hang", described)
    return msgspec.structs.replace(
        msgspec.convert(described, Machine),
        python=python.probe(interpreter, catalog),
        variables=system.relevant(host.user_environment()),
    )


def boot_id():
    return setup.get("boot") or real_boot_id()


def is_step(event, arguments):
    """Return whether an audit event is a step. Bytecode and the stage's partial files do not count."""
    if event not in ("os.rename", "os.remove"):
        return False
    path = str(arguments[0])
    if event == "os.remove":
        return path.endswith("journal.json")
    return ".pyc" not in path and not re.search(r"/stage/.*\.partial$", path)


def call_before_each_step(action):
    """Have `action` called with the number of each step, starting at 1."""
    numbers = itertools.count(1)

    def hook(event, arguments):
        if is_step(event, arguments):
            action(next(numbers))

    sys.addaudithook(hook)


def fail(number):
    failing_step, how = setup["fail_at"]
    if number != failing_step:
        return
    if how == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.kill(os.getpid(), signal.SIGKILL)


def copy_environment(number):
    source, directory = setup["copy_at_each_step"]
    shutil.copytree(source, Path(directory, f"{number:03}"), symlinks=True)


def preload():
    """Import all that a command might. What cannot be imported here is left to fail where it is used."""
    names = list(LIBRARIES)
    for module in pkgutil.walk_packages(gpudoctor.__path__, "gpudoctor.", onerror=lambda name: None):
        if not NOT_PRELOADED.search(module.name):
            names.append(module.name)
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def main():
    # This comes first, because modules import these functions by name.
    probes.detect = detect
    host.boot_id = boot_id
    paths.bundled = lambda: Path(setup["database"])

    if sys.argv[1] == "--serve":
        preload()
        fork_server.serve(int(sys.argv[2]))

    setup.update(json.loads(Path(sys.argv.pop(1)).read_text()))
    if "free_bytes" in setup:
        shutil.disk_usage = lambda path: types.SimpleNamespace(free=setup["free_bytes"])
    if "fail_at" in setup:
        call_before_each_step(fail)
    if "copy_at_each_step" in setup:
        call_before_each_step(copy_environment)
    if "plant" in setup:
        exec(setup["plant"], {})
    cli.main()


if __name__ == "__main__":
    main()

"""The guard, which is installed as `_gpudoctor_guard` in an environment's site-packages.

It keeps `pip install` from replacing a build that gpudoctor installed, and says so once if another tool has
replaced it. Each `MODULE.json` beside this file describes one build; see `builds.py`.

This file runs at every start of Python. It only adds an import finder, and it never raises.
"""

import os
import sys

_PIP_INSTALL = "pip._internal.commands.install"
_started = False


def start() -> None:
    """Watch for the import of pip's install command, and of each guarded framework."""
    global _started
    is_turned_off = "0" in (os.environ.get("GPUDOCTOR_GUARD"), os.environ.get("GPUDOCTOR_HOOK"))
    if _started or is_turned_off:
        return
    _started = True  # Before Python 3.15, a venv's .pth files run twice.
    try:
        filenames = os.listdir(os.path.dirname(__file__))
    except OSError:
        return
    modules = {name[: -len(".json")] for name in filenames if name.endswith(".json")}
    sys.meta_path.insert(0, _GuardTrigger({_PIP_INSTALL, *modules}))


class _GuardTrigger:
    """An import finder that finds nothing, but runs the guard just before certain modules are imported."""

    def __init__(self, modules: "set[str]") -> None:
        self._pending = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._pending:
            return
        self._pending.discard(name)
        try:
            if name == _PIP_INSTALL:
                from .pip_install import guard_pip

                guard_pip()
            else:
                from .builds import report_replacement

                report_replacement(name)
        except Exception as error:
            report_failure(error)


def report_failure(error: Exception) -> None:
    """Say that the guard does not work. Whatever it was guarding goes on without it."""
    say(f"the pip guard is off, because it failed ({error!r}). Upgrade gpudoctor, and run `gpudoctor fix`.")


def say(text: str) -> None:
    """Write a message to standard error, if there is one that can be written to."""
    try:
        sys.stderr.write(f"gpudoctor: {text}\n")
    except (AttributeError, OSError, ValueError):
        return

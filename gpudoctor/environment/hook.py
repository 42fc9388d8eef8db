"""Reads and writes an environment's start-up hook. `check` reads it, so what only writing needs is imported late."""

import ast
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Startup
from gpudoctor.system import files, process

HOOK_PACKAGE = "_gpudoctor"
TUNED_FILE = f"{HOOK_PACKAGE}/tuned.py"
"""In site-packages, the settings that `gpudoctor tune` has kept."""

_PAYLOADS = Path(__file__).parent.parent / "payloads"
_CODE_FILES = {"__init__.py": "hook.py", "hiding.py": "hiding.py"}
"""The hook's modules, and the payload that each is a copy of."""
_START_FILES = {
    ".pth": f"import {HOOK_PACKAGE}; {HOOK_PACKAGE}.start()\n",
    ".start": f"{HOOK_PACKAGE}:start\n",
}
"""By suffix. Python 3.15 reads the .start file and then skips the .pth file's import (PEP 829)."""


def hook_settings(site_packages: Path, module: str) -> Path:
    """Return the file that the start-up hook reads for a module. See `payloads/hook.py`."""
    if module == DEFAULT_FRAMEWORK:
        return site_packages / HOOK_PACKAGE / "settings.py"
    return site_packages / HOOK_PACKAGE / f"for_{module}.py"


def read_startup(site_packages: Path, module: str = DEFAULT_FRAMEWORK) -> Startup | None:
    """Return the hook's settings for a module, if the hook is installed and its build is still there."""
    text = files.read(hook_settings(site_packages, module)).partition("SETTINGS = ")[2]
    if not text:
        return None
    try:
        settings = msgspec.convert(ast.literal_eval(text), Startup)
    except (SyntaxError, ValueError, msgspec.ValidationError):
        return None
    build_is_installed = (site_packages / settings.build).is_dir()
    hook_is_installed = (site_packages / f"{HOOK_PACKAGE}.pth").exists()
    if build_is_installed and hook_is_installed:
        return settings
    return None


def is_outdated(site_packages: Path, startup: Startup) -> bool:
    """Return whether another release wrote a hook whose code matters: one that hides cards or runs the bridge.

    A hook that only sets variables does the same in every release.
    """
    sources = {}
    if startup.yields or startup.bridge:
        sources = {name: _PAYLOADS / source for name, source in _CODE_FILES.items()}
    if startup.bridge:
        for source in (_PAYLOADS / "bridge").glob("*.py"):
            sources[f"bridge/{source.name}"] = source
    package = site_packages / HOOK_PACKAGE
    return any(files.read(package / name) != files.read(source) for name, source in sources.items())


def write_hook(python: Path, site_packages: Path, startups: Mapping[str, Startup]) -> None:
    """Replace the hook's settings for some modules, and keep those for others.

    The hook is removed if no module needs it. It is written as loose files, because `uv sync` would remove a
    distribution, and `pip freeze` would list it.
    """
    from gpudoctor.system import storage

    package = site_packages / HOOK_PACKAGE
    shutil.rmtree(package / "__pycache__", ignore_errors=True)
    for module, startup in startups.items():
        file = hook_settings(site_packages, module)
        file.unlink(missing_ok=True)
        changes_variables = startup.defaults or startup.masks or startup.guards
        if changes_variables or startup.bridge or startup.preload or startup.switches:
            storage.write(file, _settings_source(startup).encode())
    shutil.rmtree(package / "bridge", ignore_errors=True)

    if remove_hook_if_unused(site_packages):
        return

    write_hook_code(site_packages)
    torch_startup = read_startup(site_packages)
    if torch_startup and torch_startup.bridge:
        shutil.copytree(
            _PAYLOADS / "bridge", package / "bridge", ignore=shutil.ignore_patterns("__pycache__")
        )
    # Where Python may not write bytecode, as in many containers, it would compile the hook at every start.
    process.run([python, "-ISB", "-m", "compileall", "-q", package], timeout=60)


def write_hook_code(site_packages: Path) -> None:
    """Write the hook's own modules, and then the files that start it."""
    from gpudoctor.system import storage

    package = site_packages / HOOK_PACKAGE
    # `__init__.py` imports the others, so it comes last.
    for name, source in reversed(_CODE_FILES.items()):
        storage.write(package / name, (_PAYLOADS / source).read_bytes())
    for suffix, line in _START_FILES.items():
        storage.write(package.with_suffix(suffix), line.encode())


def _settings_source(startup: Startup) -> str:
    import pprint

    settings = pprint.pformat(msgspec.to_builtins(startup), sort_dicts=False)
    return f'"""Written by `gpudoctor install`."""\n\nSETTINGS = {settings}\n'


def remove_hook_if_unused(site_packages: Path) -> bool:
    """Remove the hook if it has no settings left, and return whether that was so."""
    package = site_packages / HOOK_PACKAGE
    if any(file.name not in _CODE_FILES for file in package.glob("*.py")):
        return False
    for suffix in _START_FILES:
        package.with_suffix(suffix).unlink(missing_ok=True)
    shutil.rmtree(package, ignore_errors=True)
    return True

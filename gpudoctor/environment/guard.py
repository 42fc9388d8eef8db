"""Writes and inspects an environment's pip guard, whose code is `payloads/guard/`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from gpudoctor.environment import constraint_files
from gpudoctor.model.guard import GuardFault
from gpudoctor.model.record import Record
from gpudoctor.system import files, process

GUARD_PACKAGE = "_gpudoctor_guard"

_PAYLOAD = Path(__file__).parent.parent / "payloads/guard"
_START_FILES = {
    f"{GUARD_PACKAGE}.pth": f"import {GUARD_PACKAGE}; {GUARD_PACKAGE}.start()\n",
    f"{GUARD_PACKAGE}.start": f"{GUARD_PACKAGE}:start\n",
}
"""Python 3.15 reads the .start file and then skips the .pth file's import (PEP 829)."""
GUARD_ENTRIES = (*_START_FILES, GUARD_PACKAGE)
"""All that the guard has in site-packages, in the order in which it is safe to remove."""


class GuardedBuild(Record):
    """What the guard knows of one framework's build."""

    package: str
    """The framework's distribution. The guard lapses when that is no longer at its pinned version."""
    pins: dict[str, str]
    rivals: tuple[str, ...] = ()
    """The distributions that would overwrite the framework's files."""
    companions: dict[str, str] = {}
    """The matching version of each package that is compiled against the framework."""
    directories: tuple[str, ...] = ()
    """Where wheels of the companions may be: absolute, or relative to site-packages."""
    pages: dict[str, tuple[str, ...]] = {}
    """For each companion, the URLs that list its files."""
    shares_version: bool = False
    """PyPI has another build with the very same version, so reinstalling that version would be a swap."""


def read_guard(site_packages: Path) -> dict[str, GuardedBuild | None]:
    """Return the guarded builds by module, with None for one whose file is damaged."""
    builds: dict[str, GuardedBuild | None] = {}
    for file in files.children(site_packages / GUARD_PACKAGE):
        if file.suffix == ".json":
            builds[file.stem] = _read_build(file)
    return builds


def _read_build(file: Path) -> GuardedBuild | None:
    try:
        build = msgspec.json.decode(files.read_bytes(file), type=GuardedBuild)
    except (msgspec.DecodeError, RecursionError):
        return None
    return build if build.package in build.pins else None


def write_guard(python: Path, site_packages: Path, builds: Mapping[str, GuardedBuild | None]) -> None:
    """Guard these modules' builds, or with None stop guarding one, and keep the others.

    The guard is removed if no build is left. Python starts cleanly after any step of this.
    """
    from gpudoctor.system import storage

    package = site_packages / GUARD_PACKAGE
    for module, build in builds.items():
        stop_guarding(site_packages, module)
        if build:
            storage.save(package / f"{module}.json", build)
    if not read_guard(site_packages):
        for name in _START_FILES:
            (site_packages / name).unlink(missing_ok=True)
        storage.remove_tree(package)
        return
    storage.remove_tree(package / "__pycache__")
    for source in _PAYLOAD.glob("*.py"):
        storage.write(package / source.name, source.read_bytes())
    for name, line in _START_FILES.items():
        storage.write(site_packages / name, line.encode())
    # Where Python may not write bytecode, as in many containers, it would compile the guard at every start.
    process.run([python, "-ISB", "-m", "compileall", "-q", package], timeout=60)


def stop_guarding(site_packages: Path, module: str) -> None:
    """Make the guard forget a module's build."""
    for suffix in (".json", ".reported"):
        (site_packages / GUARD_PACKAGE / f"{module}{suffix}").unlink(missing_ok=True)


def find_fault(prefix: Path, site_packages: Path, versions: Mapping[str, str]) -> GuardFault | None:
    """Return what is wrong with an environment's guard, if it has one. `versions` is what is installed."""
    fault = constraint_files.find_fault(prefix, versions)
    if fault:
        return fault
    if not any((site_packages / name).exists() for name in GUARD_ENTRIES):
        return None
    expected = [site_packages / name for name in _START_FILES]
    copies = {source: site_packages / GUARD_PACKAGE / source.name for source in _PAYLOAD.glob("*.py")}
    is_complete = all(map(files.read_bytes, [*expected, *copies.values()]))
    if not is_complete or None in read_guard(site_packages).values():
        return "damaged"
    if any(files.read_bytes(source) != files.read_bytes(copy) for source, copy in copies.items()):
        return "other-release"
    return None

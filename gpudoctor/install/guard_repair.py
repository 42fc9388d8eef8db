"""Repairs a damaged pip guard, and migrates the constraint files of gpudoctor 0.1.0 to it."""

import contextlib
import re
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment import constraint_files, guard
from gpudoctor.environment.constraint_files import CONSTRAINTS_FILE, PIP_CONFIGURATION, USER_CONSTRAINTS
from gpudoctor.environment.guard import GuardedBuild
from gpudoctor.environment.receipt import read_receipt
from gpudoctor.environment.workspace import Workspace
from gpudoctor.index.settings import pip_options, read_text
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.guard import GuardFault
from gpudoctor.model.machine import LastInstall, Python
from gpudoctor.model.versions import is_same_version
from gpudoctor.system import storage
from gpudoctor.system.host import user_environment

_OUR_LINE = re.compile(r"([\w.-]+)(?:==([\w.+!]+)|<0)")
_OUR_LINK = re.compile(r"--find-links (\S+/([\w.-]+)/)")


def repair_guard(python: Python, catalog: Catalog) -> None:
    """Give an environment a sound guard for the builds that are still there. The caller holds its lock.

    No package changes. After an interruption pip works no worse than before, and this can be run again.
    """
    prefix = Path(python.prefix or "")
    try:
        builds = builds_to_recover(python, catalog)
        guard.write_guard(Path(python.executable or ""), Path(python.site_packages or ""), builds)
        remove_constraint_files(prefix, catalog)
    except OSError as error:
        raise GpuDoctorError(
            f"The pip guard cannot be repaired: {error.filename}: {error.strerror}.",
            "Check that you may write to this environment, then run `gpudoctor fix`.",
        ) from None


def remove_constraint_files(prefix: Path, catalog: Catalog) -> None:
    """Take the older guard out of an environment, and keep the user's own settings."""
    for name, content in pip_file_changes(prefix, catalog).items():
        path = prefix / name
        if content is None:
            path.unlink(missing_ok=True)
            continue
        mode = path.stat().st_mode if path.exists() else None
        storage.write(path, content)
        if mode is not None:
            path.chmod(mode)


def pip_file_changes(prefix: Path, catalog: Catalog) -> dict[str, bytes | None]:
    """Return, in a safe order, the new content of each file that removing the older guard changes.

    None means that the file is deleted.
    """
    changes: dict[str, bytes | None] = {}
    replacement = None
    added_by_user = _lines_added_by_user(prefix, catalog)
    if added_by_user:
        changes[USER_CONSTRAINTS] = _with_lines(prefix / USER_CONSTRAINTS, added_by_user).encode()
        replacement = (prefix / USER_CONSTRAINTS).as_uri()
    if (prefix / PIP_CONFIGURATION).is_file():
        text = read_text(prefix / PIP_CONFIGURATION, "pip configuration")
        if CONSTRAINTS_FILE in text:
            edited = constraint_files.without_our_setting(text, _inherited_constraints(), replacement)
            changes[PIP_CONFIGURATION] = edited.encode() if edited.strip() else None
    if (prefix / CONSTRAINTS_FILE).exists():
        changes[CONSTRAINTS_FILE] = None
    return changes


def _with_lines(path: Path, lines: list[str]) -> str:
    existing = read_text(path, "constraint file").splitlines() if path.exists() else []
    missing = [line for line in lines if line not in existing]
    return "\n".join([*existing, *missing, ""])


def _inherited_constraints() -> list[str]:
    """Return the constraints that pip's files outside the environment give."""
    variables = dict(user_environment())
    variables.pop("PIP_CONSTRAINT", None)
    return pip_options(variables, None).get("constraint", "").split()


def _lines_added_by_user(prefix: Path, catalog: Catalog) -> list[str]:
    our_names: set[str] = set()
    for info in frameworks_by_name(catalog).values():
        our_names.update(info.framework.packages, info.companions)
    added = []
    for lines in constraint_files.read_blocks(prefix).values():
        for line in lines:
            pin = _OUR_LINE.fullmatch(line)
            link = _OUR_LINK.fullmatch(line)
            is_ours = (pin and pin[1] in our_names) or (link and link[2] in our_names)
            if not is_ours:
                added.append(line)
    return added


def needs_repair(python: Python) -> bool:
    """Return whether the guard has a fault, or still describes a build that is gone."""
    builds = guard.read_guard(Path(python.site_packages or ""))
    return bool(_fault(python)) or not all(_is_in_place(build, python) for build in builds.values())


def builds_to_recover(python: Python, catalog: Catalog) -> dict[str, GuardedBuild | None]:
    """Return, by module, the builds to guard: from the guard, the older guard or the receipts.

    A build that is no longer installed is None.
    """
    prefix = Path(python.prefix or "")
    builds = guard.read_guard(Path(python.site_packages or ""))
    blocks = constraint_files.read_blocks(prefix)
    frameworks = frameworks_by_name(catalog)
    for name, installed in python.installed.items():
        receipt = installed.last_install
        if name not in frameworks or receipt is None:
            continue
        module = frameworks[name].framework.module
        if name in blocks:
            builds[module] = _from_lines(
                installed.package, blocks[name], receipt, _vendor_index(prefix, name)
            )
        elif _fault(python) == "damaged" and builds.get(module) is None:
            lines = [f"{package}=={version}" for package, version in receipt.packages.items()]
            builds[module] = _from_lines(installed.package, lines, receipt, index=None)
    return {module: build if _is_in_place(build, python) else None for module, build in builds.items()}


def _fault(python: Python) -> GuardFault | None:
    return guard.find_fault(Path(python.prefix or ""), Path(python.site_packages or ""), python.packages)


def _is_in_place(build: GuardedBuild | None, python: Python) -> bool:
    if build is None:
        return False
    installed = python.packages.get(build.package, "")
    return is_same_version(build.pins[build.package], installed)


def _vendor_index(prefix: Path, framework: str) -> str | None:
    with contextlib.suppress(GpuDoctorError):
        receipt = read_receipt(Workspace(prefix), framework)
        if receipt:
            return receipt.candidate.get("index_url")
    return None


def _from_lines(
    package: str, lines: list[str], receipt: LastInstall, index: str | None
) -> GuardedBuild | None:
    """Return the build that some constraints describe, or None if the user has deleted its pin."""
    pins = {}
    companions = {}
    rivals = []
    pages: dict[str, tuple[str, ...]] = {}
    for line in lines:
        link = _OUR_LINK.fullmatch(line)
        if link:
            pages[link[2]] = (link[1],)
        constraint = _OUR_LINE.fullmatch(line)
        if constraint is None:
            continue
        name, version = constraint.groups()
        if version is None:
            rivals.append(name)
        elif name in receipt.packages:
            pins[name] = version
        elif "+" in version:
            companions[name] = version
    if package not in pins:
        return None
    if index:  # An offline install wrote no links.
        for name in companions:
            pages.setdefault(name, (f"{index.rstrip('/')}/{name}/",))
    return GuardedBuild(package, pins, tuple(rivals), companions, pages=pages)

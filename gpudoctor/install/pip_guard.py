"""Describes an installed build to the guard that keeps a later `pip install` from replacing it."""

import contextlib
import os
from pathlib import Path

from gpudoctor.environment.guard import GuardedBuild, write_guard
from gpudoctor.environment.receipt import Receipt
from gpudoctor.index.client import Source
from gpudoctor.index.settings import Settings, local_path, read_settings
from gpudoctor.install.clone import Clone
from gpudoctor.install.context import InstallContext
from gpudoctor.install.guard_repair import builds_to_recover, pip_file_changes
from gpudoctor.resolve.available import AvailableBuild, has_no_suffix


def write_pip_guard(
    clone: Clone, available: AvailableBuild, receipt: Receipt, context: InstallContext
) -> set[str]:
    """Guard a build in the clone, and migrate an older guard. Return the files that the commit must remove."""
    python = context.target.machine.python
    catalog = context.catalog
    settings = read_settings(python.prefix, mirrors=context.options.mirrors)
    builds = builds_to_recover(python, catalog)
    module = available.candidate.build.framework.module
    builds[module] = _describe(available, receipt, settings, Path(python.site_packages or ""))
    write_guard(clone.python, clone.site_packages, builds)

    prefix = Path(python.prefix or "")
    removed = set()
    for name, content in pip_file_changes(prefix, catalog).items():
        if content is None:
            removed.add(name)
            continue
        clone.write(name, content)
        with contextlib.suppress(
            FileNotFoundError
        ):  # It may hold a password, and be private for that reason.
            (clone.root / name).chmod((prefix / name).stat().st_mode)
    return removed


def _describe(
    available: AvailableBuild, receipt: Receipt, settings: Settings, site_packages: Path
) -> GuardedBuild:
    candidate = available.candidate
    build = candidate.build
    pins = {pin.name: receipt.packages[pin.name] for pin in candidate.pins}
    rivals: tuple[str, ...] = ()
    if receipt.backend != "cpu":
        rivals = tuple(name for name in build.framework.packages if name != build.package)
    suffix = pins[build.package].partition("+")[2]
    if build.on_pypi or not suffix:
        shares_version = bool(build.route.cmake) or has_no_suffix(build)
        return GuardedBuild(build.package, pins, rivals, shares_version=shares_version)
    if build.origin == "installed":  # No index is known to have companions that match it.
        return GuardedBuild(build.package, pins, rivals)

    companions = {}
    pages = {}
    directories: list[str] = []
    for name, version in build.companions.items():
        companions[name] = f"{version}+{suffix}"
        # Also after an offline install: the machine may be online by the time that pip needs a companion.
        vendor = Source(settings.mirrored(candidate.index_of(name)))
        sources = filter(None, (available.packages[0].source, vendor))
        urls = []
        for source in sources:
            url = Source(source.bare_url, source.flat).page_url(name)
            directory = local_path(url)
            if directory:
                directories += _both_spellings(directory, site_packages)
            elif "?" not in url:  # A query may hold a token.
                urls.append(url)
        pages[name] = tuple(dict.fromkeys(urls))
    return GuardedBuild(build.package, pins, rivals, companions, tuple(dict.fromkeys(directories)), pages)


def _both_spellings(directory: Path, site_packages: Path) -> list[str]:
    """Return a directory's absolute and relative paths, since it may move with the project or stay behind."""
    try:
        return [str(directory), os.path.relpath(directory, site_packages)]
    except ValueError:  # It is on another drive.
        return [str(directory)]

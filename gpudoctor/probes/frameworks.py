"""Recognises installed frameworks and their builds by the database's signs, without importing them."""

import fnmatch
import re
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Framework
from gpudoctor.environment import hook, metadata, receipt
from gpudoctor.model.machine import Backend, InstalledFramework
from gpudoctor.model.versions import series
from gpudoctor.system import files


def probe(
    found: dict[str, Path], prefix: Path, site_packages: Path, catalog: Catalog
) -> dict[str, InstalledFramework]:
    """Return the installed frameworks that the database has signs for. torch has a probe of its own."""
    installed = {}
    for framework in catalog.db.framework:
        packages = [name for name in framework.packages if name in found]
        if not framework.sign or not packages:
            continue
        info = found[packages[0]]
        version = metadata.version_of(info)
        backend, runtime = _backend_and_runtime(framework, found, info.parent)
        installed[framework.name] = InstalledFramework(
            packages[0],
            version,
            backend,
            runtime or series(version.partition("+rocm")[2]) or None,
            hook.read_startup(site_packages, framework.module),
            receipt.read_last_install(prefix, framework.name),
        )
    return installed


def front_ends(found: dict[str, Path], site_packages: Path, catalog: Catalog) -> dict[str, str]:
    """Return the framework that the start-up hook chooses for each installed front end, such as Keras."""
    chosen = {}
    for front_end in catalog.db.front_end:
        if front_end.name not in found:
            continue
        startup = hook.read_startup(site_packages, front_end.name)
        if startup:
            chosen[front_end.name] = startup.defaults.get(front_end.variable, "")
    return chosen


def _backend_and_runtime(
    framework: Framework, found: dict[str, Path], directory: Path
) -> tuple[Backend, str | None]:
    """Return what the first matching sign says. A group in the sign's pattern captures the runtime's version."""
    for sign in framework.sign:
        if sign.package and not fnmatch.filter(found, sign.package):
            continue
        if sign.file is None:
            return sign.backend, sign.runtime
        for path in directory.glob(sign.file):
            if not sign.text:
                return sign.backend, sign.runtime
            match = re.search(sign.text, files.read(path))
            if match:
                return sign.backend, match[1] if match.groups() else sign.runtime
    return "cpu", None

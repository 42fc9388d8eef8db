"""Wheels that hold only metadata. With them uv resolves an application without any build of its framework."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gpudoctor.environment import metadata
from gpudoctor.environment.distributions import Distribution

INSTALLED_SUFFIX = "+installed"
"""It tells the stand-in of an installed package from the same release on an index."""


class StandIns:
    """A directory of such wheels, for uv's `--find-links`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.installed: dict[str, str] = {}
        """The version of each stand-in for an installed package."""
        directory.mkdir()

    def add_release(self, name: str, version: str) -> bool:
        """Add a release that needs nothing. Return False if its version is not a valid one."""
        return self._write(name, version, ())

    def add_installed(self, distribution: Distribution) -> None:
        """Add an installed package, which then resolves even if no index has it."""
        version = distribution.version
        if "+" not in version:
            version += INSTALLED_SUFFIX
        text = metadata.read_metadata(distribution.info)
        headers = [f"Provides-Extra: {extra}" for extra in distribution.extras]
        headers += [f"Requires-Dist: {requirement}" for requirement in metadata.parse_requirements(text)]
        if self._write(distribution.name, version, headers):
            self.installed[distribution.name] = version

    def _write(self, name: str, version: str, headers: Iterable[str]) -> bool:
        """Write a wheel. Return False if the version is not one that a wheel can have."""
        try:
            stem = f"{name.replace('-', '_')}-{Version(version)}"
        except InvalidVersion:
            return False
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, ""]
        with zipfile.ZipFile(self.directory / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        return True

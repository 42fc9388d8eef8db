"""The packages that uv has chosen for an application, and which of them needs which."""

import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

from gpudoctor.model.record import Record
from gpudoctor.resolve.stand_ins import INSTALLED_SUFFIX

_PINNED = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[([^\]]*)\])?(?:==(\S+)| @ )")
_PACKAGE_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


class SolvedPackage(Record):
    """One package of a solution."""

    version: str
    """Empty for one from a URL or a directory."""
    extras: tuple[str, ...]
    needed_by: tuple[str, ...]
    is_installed: bool = False


class Solution(Record):
    """One consistent set of packages."""

    packages: dict[str, SolvedPackage]

    @property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}

    def direct_dependants(self, names: Collection[str]) -> list[str]:
        """Return the other packages that require one of these."""
        dependants: set[str] = set()
        for name in self.packages.keys() & names:
            dependants.update(self.packages[name].needed_by)
        return sorted((dependants & self.packages.keys()) - set(names))

    def dependants(self, names: Collection[str]) -> list[str]:
        """Return the other packages that need one of these, directly or through others."""
        found = set(names)
        more = self.direct_dependants(found)
        while more:
            found.update(more)
            more = self.direct_dependants(found)
        return sorted(found - set(names))

    def label(self, name: str) -> str:
        """Return a package's name with its version."""
        return f"{name} {self.packages[name].version}".strip()


def parse_solution(compiled: str) -> Solution:
    """Read the output of `uv pip compile --annotation-style=line --no-strip-extras`."""
    packages: dict[str, SolvedPackage] = {}
    for line in compiled.splitlines():
        requirement, _, annotation = line.partition("# via ")
        pinned = _PINNED.match(requirement)
        # A directory is listed without its name. Its dependencies name it, which `_add_unnamed` picks up.
        if pinned is None:
            continue
        version = pinned[3] or ""
        parents = [part.strip() for part in annotation.split(",")]
        packages[canonicalize_name(pinned[1])] = SolvedPackage(
            version=version.removesuffix(INSTALLED_SUFFIX),
            extras=tuple(filter(None, (pinned[2] or "").replace(" ", "").split(","))),
            needed_by=tuple(filter(_PACKAGE_NAME.fullmatch, parents)),
            is_installed=version.endswith(INSTALLED_SUFFIX),
        )
    _add_unnamed(packages)
    return Solution(packages)


def _add_unnamed(packages: dict[str, SolvedPackage]) -> None:
    for package in list(packages.values()):
        for name in package.needed_by:
            packages.setdefault(name, SolvedPackage("", (), ()))

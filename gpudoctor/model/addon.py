"""Add-ons, such as flash-attn and bitsandbytes: where each comes from, and how each package did in its proof."""

from collections.abc import Mapping
from typing import Literal

from gpudoctor.model.record import Record

PackageStatus = Literal[
    "works",
    "imports",
    "cpu-only",
    "untested",
    "left-out",
    "not-installed",
    "wrong-results",
    "failed",
    "crashed",
    "hung",
]

_HEADINGS: dict[PackageStatus, str] = {
    "works": "working",
    "imports": "imported",
    "cpu-only": "working on the CPU only",
    "wrong-results": "wrong numbers",
    "failed": "failed",
    "crashed": "crashed",
    "hung": "hung",
    "untested": "not tested",
    "left-out": "left out",
    "not-installed": "not installed",
}


class PackageVerdict(Record):
    """How one package did in its proof, or why it is not installed."""

    status: PackageStatus
    detail: str = ""
    version: str | None = None
    named: bool = False
    """The user named it on the command line."""

    @property
    def is_faulty(self) -> bool:
        """Whether it is installed, and a program that uses it would go wrong."""
        return self.status in ("wrong-results", "failed", "crashed", "hung")

    @property
    def is_missing(self) -> bool:
        return self.status in ("left-out", "not-installed")

    @property
    def fails_the_install(self) -> bool:
        """Whether the user did not get something that they asked for."""
        return self.is_faulty or (self.is_missing and self.named)


class AddonChoice(Record):
    """What an install does about one add-on beside one build."""

    name: str
    action: Literal["install", "compile", "left-out", "not-installed"]
    """`left-out`: it cannot work here. `not-installed`: it could, but no build of it was found or allowed."""
    detail: str = ""
    """What the user should know. It is empty for an ordinary install from the user's own index."""
    package: str = ""
    """The distribution that provides it, if that has another name."""
    index_url: str | None = None
    requirement: str = ""
    """For `compile`, what is built once torch is staged."""
    preload: tuple[str, ...] = ()
    """Patterns of libraries in site-packages that must be loaded before it is imported."""

    @property
    def is_missing(self) -> bool:
        return self.action in ("left-out", "not-installed")

    def as_json(self) -> dict[str, str | None]:
        """Return the choice as `--json` prints it."""
        return {
            "name": self.name,
            "action": self.action,
            "package": self.package or self.name,
            "index_url": self.index_url,
            "detail": self.detail,
        }


def describe_packages(packages: Mapping[str, PackageVerdict]) -> str:
    """Return one line such as `working: bitsandbytes; left out: xformers`."""
    groups = []
    for status, heading in _HEADINGS.items():
        names = [name for name, verdict in packages.items() if verdict.status == status]
        if names:
            groups.append(f"{heading}: {', '.join(names)}")
    return "; ".join(groups)

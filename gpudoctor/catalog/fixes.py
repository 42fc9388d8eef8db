"""The shape of `compat_db/fixes`: what an install does about a failed proof, and tests before a download."""

from pathlib import Path
from typing import Annotated

import msgspec
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import read_checked
from gpudoctor.model.adjustment import Switch
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.system import paths

_FILE = "proofs.toml"


class Symptom(Entry):
    """A kind of failed proof. Of each list that is given, one entry must match."""

    backends: tuple[Backend, ...]
    frameworks: tuple[str, ...] = (DEFAULT_FRAMEWORK,)
    findings: tuple[str, ...] = ()
    """Codes of what `explain` finds in the log."""
    phrases: tuple[str, ...] = ()
    """Text in the log, in any case."""
    stages: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.findings or self.phrases or self.stages):
            raise ValueError("it needs `findings`, `phrases` or `stages`")


class StartupFix(Entry):
    """A change to the start-up hook that can make a failed build work."""

    problem: str
    effect: str
    when: Symptom
    claim: Claim
    env: dict[str, str] = {}
    switches: tuple[Switch, ...] = ()


class SystemFault(Entry):
    """A failure that every other build of the same backend would repeat."""

    problem: str
    when: Symptom
    claim: Claim


class SystemLibrary(Entry):
    """A library of Linux that some routes' wheels need."""

    file: Annotated[str, msgspec.Meta(pattern=r"^lib[\w+-]+\.so[\d.]*\Z")]
    routes: tuple[str, ...]
    commands: dict[str, str]
    """By distribution family, the command that installs it. It is only shown."""
    claim: Claim
    runtimes: str = ""
    """A bound on the runtimes that are known to need it. The others are left to the proof."""

    def __post_init__(self) -> None:
        SpecifierSet(self.runtimes)  # this raises ValueError, which msgspec reports with the entry's place


class Fixes(Entry):
    """The tables of `fixes/proofs.toml`."""

    fix: tuple[StartupFix, ...] = ()
    system_fault: tuple[SystemFault, ...] = ()
    system_library: tuple[SystemLibrary, ...] = ()
    cuda_errors: dict[int, str] = {}
    device_errors: dict[str, str] = {}


def read_fixes(directory: Path) -> Fixes:
    """Read the fixes in a directory. An update that was made before there were any gets the bundled ones."""
    if not (directory / _FILE).exists():
        directory = paths.bundled() / "fixes"
    file = directory / _FILE
    return read_checked(file, Fixes, str_keys=True)

"""One framework's build, reduced to what other tools need to know."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from gpudoctor.model.machine import Backend, Gpu
from gpudoctor.model.record import Record
from gpudoctor.text import strip_escapes

Origin = Literal["proven", "installed", "planned"]


_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
"""No shell could have set any other name, and no quoting makes one safe."""


class ExportedPackage(Record):
    """One direct requirement of a build."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    pinned: bool = False
    """It is the framework or one of its companions."""
    vendor: str | None = None
    """The index that it must come from, if that is not PyPI, which may hold another package of its name."""
    index: str | None = None
    """The same after mirrors, and without a login."""
    url: str | None = None
    """Its file on that index, with its hash, if the index was asked."""

    @property
    def label(self) -> str:
        return f"{self.name}[{','.join(self.extras)}]" if self.extras else self.name

    @property
    def requirement(self) -> str:
        return self.label + self.specifier

    @property
    def has_suffix(self) -> bool:
        """Whether its version has a +suffix, which no package on PyPI can have."""
        return "+" in self.specifier


class Stack(Record):
    """A build, with its packages and variables."""

    framework: str
    name: str
    backend: Backend
    line: str
    runtime: str | None
    """The release of CUDA or ROCm that it is built for."""
    origin: Origin
    provenance: str
    """The origin, in a sentence."""
    gpus: tuple[Gpu, ...]
    python: str
    vendor: str
    packages: tuple[ExportedPackage, ...]
    env: dict[str, str]
    masks: dict[str, str]
    guards: dict[str, tuple[str, ...]]
    """The only values of these variables that it works with."""
    hooked: bool
    """It relies on gpudoctor's start-up hook, which no other installer writes."""
    risky: bool
    resolved: bool
    """Its packages are known to be complete: they were installed, or resolved against the indexes."""
    libraries: tuple[str, ...]
    application: tuple[str, ...] = ()
    """The application's own requirements, which any installer takes from its usual index."""

    def accepts(self, name: str, value: str) -> bool:
        """Tell whether the build works with a variable at this value."""
        return self.env.get(name, value) == value and value in self.guards.get(name, [value])


def comment(text: str) -> str:
    """Return a comment of one line, which cannot run on into the next. GPUs' names come from others' reports."""
    one_line = " ".join(strip_escapes(text).split())
    return f"# {one_line}".rstrip("\\ ")


def heading(stacks: Iterable[Stack]) -> list[str]:
    """Return the comments that open an exported file: each build, and how far it is proven."""
    lines = []
    for stack in stacks:
        title = stack.name
        if stack.gpus:
            cards = dict.fromkeys(gpu.name for gpu in stack.gpus)
            title += f", on {' and '.join(cards)}"
        lines.append(comment(f"{title}, Python {stack.python}."))
        lines.append(comment(stack.provenance))
    return lines


def variables_to_set(stacks: Iterable[Stack]) -> dict[str, str]:
    """Return the variables that the stacks need. Where they differ, the first stack's value is given."""
    values: dict[str, str] = {}
    for stack in stacks:
        values = stack.env | values
    return {name: value for name, value in values.items() if _VARIABLE_NAME.fullmatch(name)}


def variables_to_unset(stacks: Sequence[Stack]) -> list[str]:
    """Return the user's variables that would defeat a stack, and for which it has no value of its own."""
    masked: dict[str, str] = {}
    for stack in stacks:
        masked |= stack.masks
    values = variables_to_set(stacks)
    return [name for name in masked if _VARIABLE_NAME.fullmatch(name) and name not in values]


def conflicting_variables(stacks: Sequence[Stack]) -> list[str]:
    """Return the variables of which no one value suits all. Only the hook can give each framework its own."""
    conflicting = []
    for name, value in variables_to_set(stacks).items():
        if not all(stack.accepts(name, value) for stack in stacks):
            conflicting.append(name)
    return conflicting

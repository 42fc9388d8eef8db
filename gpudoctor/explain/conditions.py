"""The conditions that signatures put on the machine and the log: `KIND:VALUE`, or `!KIND:VALUE`."""

import functools
import re
from collections.abc import Callable

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.patterns import choices
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.diagnose.no_route import wsl_has_vendors_build
from gpudoctor.explain.log import END, Log
from gpudoctor.explain.site import Site, missing_library
from gpudoctor.explain.situations import SITUATIONS, main_cards
from gpudoctor.model.machine import Machine
from gpudoctor.model.versions import within

_MISSING_MODULE = re.compile(r"No module named '?([\w.]{0,200}\w)")


class Context:
    """The facts that bear on one message: its log and its place there, the machine, and whose it is."""

    def __init__(
        self, log: Log, machine: Machine, catalog: Catalog, framework: str, site: Site, program: str | None
    ) -> None:
        self.site = site
        self.program = program
        self.log = log
        self.machine = machine
        self.catalog = catalog
        self.framework = framework
        self._answers: dict[str, str | None] = {}

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """The version of each package that is known to be installed."""
        python = self.machine.python
        versions = dict(python.packages)
        if python.torch:
            versions["torch"] = python.torch.version
        return versions

    @functools.cached_property
    def library(self) -> str | None:
        """The shared library that this message, or else the end of the log, says is missing."""
        return missing_library(self.site.message) or missing_library(self.log.text[-END:])

    @functools.cached_property
    def surroundings(self) -> Log:
        """The message and the frame that caused it, to be searched for phrases."""
        return Log(self.site.text)

    def test(self, condition: str) -> str | None:
        """Return the evidence for a condition, which may be empty, or None if it does not hold."""
        if condition.startswith("!"):
            return _without_evidence(not self.holds(condition[1:]))
        if condition not in self._answers:
            self._answers[condition] = self._evaluate(condition)
        return self._answers[condition]

    def holds(self, condition: str) -> bool:
        """Return whether the condition holds."""
        return self.test(condition) is not None

    def _evaluate(self, condition: str) -> str | None:
        kind, _, value = condition.partition(":")
        for choice in choices(value):
            answer = _KINDS[kind](self, choice)
            if answer is not None:
                return answer
        return None


def _without_evidence(holds: bool) -> str | None:
    return "" if holds else None


def _os(context: Context, name: str) -> str | None:
    return _without_evidence(context.machine.system.os == name)


def _gpu(context: Context, vendor: str) -> str | None:
    for card in main_cards(context.machine):
        if matches_any(card.vendor, [vendor]):
            return f"the GPU is {card.name}"
    return None


def _lacks(context: Context, vendor: str) -> str | None:
    gpus = context.machine.gpus
    if gpus and all(gpu.vendor != vendor for gpu in gpus):
        return f"the GPU is {main_cards(context.machine)[0].name}"
    return None


def _arch(context: Context, pattern: str) -> str | None:
    for card in main_cards(context.machine):
        if matches_any(card.arch, [pattern]):
            return f"the GPU is {card.name}"
    return None


def _framework(context: Context, name: str) -> str | None:
    return _without_evidence(context.framework == name)


def _build(context: Context, requirement: str) -> str | None:
    backend, _, specifier = requirement.partition(" ")
    build = context.machine.python.installed.get(context.framework)
    if build is None or not matches_any(build.backend, [backend]):
        return None
    if specifier and not within(build.runtime or "", specifier):
        return None
    return f"{context.framework} {build.version} is a {build.backend} build"


def _package(context: Context, requirement: str) -> str | None:
    pattern, _, specifier = requirement.partition(" ")
    for name, version in context.versions.items():
        if matches_any(name, [pattern]) and (not specifier or within(version, specifier)):
            return f"{name} {version} is installed"
    return None


def _env(context: Context, pattern: str) -> str | None:
    for name, value in context.machine.variables.items():
        assignment = f"{name}={value}"
        if matches_any(assignment, [pattern]):
            return assignment
    return None


def _log(context: Context, pattern: str) -> str | None:
    return _without_evidence(context.log.matches(pattern))


def _message(context: Context, pattern: str) -> str | None:
    return _without_evidence(context.surroundings.matches(pattern))


def _program(context: Context, pattern: str) -> str | None:
    return _without_evidence(context.program is not None and matches_any(context.program, [pattern]))


def _library(context: Context, pattern: str) -> str | None:
    library = context.library
    return _without_evidence(library is not None and matches_any(library.lower(), [pattern.lower()]))


def _wsl_is_better(context: Context, _value: str) -> str | None:
    return _without_evidence(wsl_has_vendors_build(context.framework, context.machine, context.catalog))


def _module(context: Context, pattern: str) -> str | None:
    missing = _MISSING_MODULE.findall(context.site.message)
    return _without_evidence(any(matches_any(name, [pattern]) for name in missing))


def _is(context: Context, name: str) -> str | None:
    return SITUATIONS[name](context.machine, context.catalog)


_KINDS: dict[str, Callable[[Context, str], str | None]] = {
    "os": _os,
    "gpu": _gpu,
    "lacks": _lacks,
    "arch": _arch,
    "framework": _framework,
    "build": _build,
    "package": _package,
    "env": _env,
    "log": _log,
    "message": _message,
    "program": _program,
    "library": _library,
    "wsl": _wsl_is_better,
    "module": _module,
    "is": _is,
}


def check_spelling(condition: str) -> None:
    """Raise ValueError if the condition is of no known kind, or names no known situation."""
    kind, _, value = condition.removeprefix("!").partition(":")
    unknown_situation = kind == "is" and not set(choices(value)).issubset(SITUATIONS)
    if kind not in _KINDS or not value or unknown_situation:
        raise ValueError(f"unknown condition `{condition}`")

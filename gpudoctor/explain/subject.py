"""Which framework a log is about, and which program a message comes from."""

from collections.abc import Iterable

from gpudoctor.catalog.error_signatures import Errors, Program
from gpudoctor.explain.log import Log, ends_of
from gpudoctor.explain.site import Site
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Python


def framework_of(logs: Iterable[Log], python: Python, errors: Errors) -> str:
    """Return the framework of the first log that names one. Of several, or none, prefer one that is installed."""
    named: list[str] = []
    for log in logs:
        named = named or _frameworks_in(log, errors)
    named_and_installed = [name for name in named if name in python.installed]
    candidates = named_and_installed or named or list(python.installed) or [DEFAULT_FRAMEWORK]
    return candidates[0]


def _frameworks_in(log: Log, errors: Errors) -> list[str]:
    named = []
    for name, patterns in errors.framework.items():
        if any(map(log.matches, patterns)):
            named.append(name)
    return named


def program_of(site: Site, log: Log, python: Python, errors: Errors) -> str | None:
    """Return the program, other than a framework, that a message comes from."""
    programs = errors.program
    named = _first_named(site.message, programs) or _first_named(site.caller, programs)
    if named:
        # A library's message may come from a program that holds a copy of it.
        hosts = {name: program for name, program in programs.items() if named in program.embeds}
        return _first_named(_ends_of(log), hosts) or _first_installed(python, hosts) or named
    if site.caller or _frameworks_in(Log(site.message), errors):
        return None

    # A program with GPU code of its own prints no traceback, so any line of the log counts.
    native = {name: program for name, program in programs.items() if program.standalone or program.embeds}
    named = _first_named(_ends_of(log), native)
    if named is None and not python.installed and "torch" not in python.packages:
        return _first_installed(python, native)
    return named


def _ends_of(log: Log) -> str:
    return ends_of(log.text).replace("\\", "/")


def _first_named(text: str, programs: dict[str, Program]) -> str | None:
    text = text.lower()
    for name, program in programs.items():
        if any(sign.lower() in text for sign in program.signs):
            return name
    return None


def _first_installed(python: Python, programs: dict[str, Program]) -> str | None:
    for name in programs:
        if name in python.packages:
            return name
    return None

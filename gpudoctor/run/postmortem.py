"""Why a script died, if its GPU or its framework's build had to do with it."""

import re
import signal
from collections.abc import Callable

from gpudoctor.catalog import Catalog
from gpudoctor.explain import explain
from gpudoctor.explain.log import Log
from gpudoctor.explain.match import sightings
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine
from gpudoctor.run.launch import ScriptExit
from gpudoctor.system import exit_codes

_TRACEBACK = re.compile(r"^.*Traceback \(most recent call last\).*\n", re.MULTILINE)
_CHAINED = ("another exception occurred:", "direct cause of the following exception:")
_LAST_LINES = 5


def crashed(ending: ScriptExit) -> bool:
    return exit_codes.is_fault(ending.code)


def causes(ending: ScriptExit, examine: Callable[[], Machine], catalog: Catalog) -> list[Finding]:
    """Return the known causes of a script's end, likeliest first.

    The machine is examined only after a crash, or if the final error is a known one.
    """
    log = ending.tail.decode(errors="replace")
    if crashed(ending):
        return _faults(f"{log}\n{_describe_crash(ending)}", examine(), catalog)
    if ending.code <= 0:
        return []
    error = final_error(log)
    if not any(sightings(Log(error), catalog.errors)):
        return []
    machine = examine()
    if not _faults(error, machine, catalog):
        return []
    # Once it is known to be about the GPU, an earlier warning often names the cause.
    return _faults(log, machine, catalog)


def final_error(log: str) -> str:
    """Return the messages of the exception that ended a script, without its source lines or earlier errors."""
    *earlier, last = _TRACEBACK.split(log)
    if not earlier:
        return "\n".join(log.rstrip().split("\n")[-_LAST_LINES:])
    if "ChildFailedError" in last:  # torchrun, whose workers have printed their own errors above
        return log
    while len(earlier) > 1 and earlier[-1].rstrip().endswith(_CHAINED):
        last = earlier.pop() + last
    return "\n".join(line for line in last.split("\n") if not line.startswith("  "))


def _describe_crash(ending: ScriptExit) -> str:
    if ending.code < 0:
        return f"{signal.strsignal(-ending.code)} (signal {ending.signal_name})"
    return f"exit code {ending.code}, {ending.signal_name}"


def _faults(log: str, machine: Machine, catalog: Catalog) -> list[Finding]:
    return [finding for finding in explain(log, machine, catalog) if finding.severity != "info"]

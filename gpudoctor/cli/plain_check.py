"""Runs the everyday forms of `gpudoctor check` without typer, whose loading takes as long as the check itself.

Any other command line, and so every mistake in one, is left to typer. `tests/test_plain_check.py` shows that
the two agree on whatever is accepted here.
"""

import gc
import sys
from typing import NamedTuple

from gpudoctor.probes import head_start

_FLAGS = {"--json": "as_json", "--all": "show_all", "--verbose": "verbose", "-v": "verbose"}
_PYTHON = "--python"


class PlainCheck(NamedTuple):
    """The options of a check of this machine that does not train."""

    python: str | None = None
    as_json: bool = False
    show_all: bool = False
    verbose: bool = False


def parse(arguments: list[str]) -> PlainCheck | None:
    """Return what the words after `check` ask for, or None if typer has to read them."""
    flags = {}
    python = None
    words = iter(arguments)
    for word in words:
        if word in _FLAGS:
            flags[_FLAGS[word]] = True
            continue
        name, equals, python = word.partition("=")
        if name != _PYTHON:
            return None
        if not equals:
            python = next(words, "")
        if not python or python.startswith("-"):
            return None
    return PlainCheck(python, **flags)


def run(request: PlainCheck) -> int:
    """Check this machine, print the result, and return the exit status.

    The imports are most of the cost, so each probe starts as soon as its own modules are loaded.
    """
    gc.disable()  # imports make many objects and no garbage, and the process ends after the check
    if request.verbose:
        from gpudoctor.cli import verbose

        verbose.show_commands()
    head_start.start_drivers()
    _import_msgspec_alone()

    from gpudoctor.probes import drivers, python

    drivers.ask_early()
    python.ask_early(request.python)

    from gpudoctor.check.next_step import Invocation
    from gpudoctor.check.result import check_machine
    from gpudoctor.cli import checking, examining, output, views
    from gpudoctor.db.load import load_catalog

    output.prepare(request.as_json)
    result = check_machine(examining.examine(request.python), load_catalog())
    invocation = Invocation(views.option(_PYTHON, request.python))
    status = checking.print_result(result, invocation, request.as_json, request.show_all)
    gc.freeze()  # or Python would go through all those objects as it exits
    gc.enable()
    return status


def _import_msgspec_alone() -> None:
    """Import msgspec without typing_extensions, which it can do without, and which is half of its loading time."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]  # importing it now raises ImportError
    try:
        import msgspec  # noqa: F401
    finally:
        del sys.modules["typing_extensions"]

"""The command line: the only layer that prints, prompts or exits.

This module is the entry point. It imports little, so that `check` can start its probes before the rest loads.
"""

import gc
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from gpudoctor.model.errors import GpuDoctorError, UsageError

if TYPE_CHECKING:
    from typer.core import TyperGroup

COMPLETE = "--complete="
"""How the completion scripts call back: this, the word under the cursor, and then the words before it."""

_VERBOSE_OPTIONS = ("-v", "--verbose")
_HELP_OPTIONS = ("-h", "--help")

_FAILURE_STATUS = 1
_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130
_CLOSED_PIPE_STATUS = 141
"""What a shell reports for a program that SIGPIPE has ended."""


def run_program() -> NoReturn:
    """Run `main` as the `gpudoctor` program, and end a plain check without Python's teardown.

    That check leaves no file open, and freeing its modules one by one would add a twentieth to its time.
    """
    from gpudoctor.cli import plain_check
    from gpudoctor.system import spawn

    command, *options = sys.argv[1:] or ["check"]
    is_plain_check = command == "check" and plain_check.parse(options) is not None
    try:
        main()
    except SystemExit as request:
        if is_plain_check and isinstance(request.code, int):
            spawn.end_unused()
            os._exit(request.code)
        raise


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    _replace_closed_streams()
    _treat_termination_as_interrupt()
    try:
        status = _run_and_report_errors(sys.argv[1:])
    except BrokenPipeError:  # the reader has stopped reading, as `head` does
        status = _CLOSED_PIPE_STATUS
    except KeyboardInterrupt:  # a second one, while the first was being reported
        status = _INTERRUPTED_STATUS
    _flush_streams()
    sys.exit(status)


def _replace_closed_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the shell has closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115


def _treat_termination_as_interrupt() -> None:
    """Give a closed terminal or a job scheduler's signal the same clean-up as Ctrl-C."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and print an error
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run_and_report_errors(arguments: list[str]) -> int:
    """Run a command line, print any failure as a message, and return the exit status."""
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        failure = GpuDoctorError("Interrupted.")
        status = _INTERRUPTED_STATUS
    except UsageError as error:
        failure = error
        status = _USAGE_STATUS
    except GpuDoctorError as error:
        failure = error
        status = _FAILURE_STATUS
    except Exception as error:
        from gpudoctor.cli.crash import explained

        failure = explained(error, arguments)
        status = _FAILURE_STATUS

    from gpudoctor.cli import output

    output.fail(failure, as_json="--json" in arguments)
    return status


def _dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0].startswith(COMPLETE):
        from gpudoctor.cli.commands.completion import print_candidates

        print_candidates(arguments[1:], arguments[0].removeprefix(COMPLETE))
        return 0

    arguments = _normalize(arguments)
    if arguments[0] == "check":
        from gpudoctor.cli import plain_check

        request = plain_check.parse(arguments[1:])
        if request is not None:
            return plain_check.run(request)

    app = _load_application(arguments)

    import typer

    from gpudoctor.cli import output

    output.prepare(as_json="--json" in arguments)
    try:
        with app.make_context("gpudoctor", arguments) as context:
            app.invoke(context)
    except typer.Exit as request:
        return request.exit_code
    except typer.TyperException as error:
        from gpudoctor.cli.help import usage_error

        raise usage_error(error) from None
    return 0


def _normalize(arguments: list[str]) -> list[str]:
    """Apply a leading --verbose, and make the rest start with a command or an option that needs none."""
    while arguments and arguments[0] in _VERBOSE_OPTIONS:
        _enable_verbose()
        arguments = arguments[1:]
    if not arguments:
        return ["check"]
    first = arguments[0]
    if first == "help":
        return [*arguments[1:], "--help"]
    if first.startswith("-") and first not in (*_HELP_OPTIONS, "--version"):
        return ["check", *arguments]
    return arguments


def _load_application(arguments: list[str]) -> "TyperGroup":
    """Import the command's modules, and build the application that parses its options."""
    gc.disable()  # imports make many objects and no garbage

    from gpudoctor.cli.app import application_for

    app = application_for(arguments[0])
    gc.freeze()
    gc.enable()
    return app


def _enable_verbose() -> None:
    from gpudoctor.cli import verbose

    verbose.show_commands()

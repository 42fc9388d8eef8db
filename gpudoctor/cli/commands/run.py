"""`gpudoctor run`."""

import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gpudoctor.cli import options, output
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S, Attempt
from gpudoctor.model.request import Options

if TYPE_CHECKING:
    from gpudoctor.model.finding import Finding
    from gpudoctor.run.fast_path import ReadyEnvironment
    from gpudoctor.run.launch import ScriptExit

Script = Annotated[
    str, typer.Argument(metavar="SCRIPT", help="A Python file or a notebook; with -m, a module.")
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ARGUMENT]...", help="Everything after the script is the script's."),
]
RequirementsFile = Annotated[
    str | None,
    typer.Option(
        "--requirement",
        "-r",
        metavar="FILE",
        help="Take the packages from this file, not the one beside the script.",
    ),
]
Kernel = Annotated[
    bool, typer.Option("--kernel", help="Do not run it; make its environment a kernel that Jupyter offers.")
]
Module = Annotated[bool, typer.Option("-m", help="SCRIPT names a module, as in `python -m`.")]


def run(
    script: Script,
    arguments: Arguments = None,
    module: Module = False,
    file: RequirementsFile = None,
    kernel: Kernel = False,
    python: options.Python = None,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    backend: options.OnlyBackend = None,
    retry: options.Retry = False,
    allow_resets: options.AllowResets = False,
    allow_compile: options.AllowCompile = False,
    allow_community_wheels: options.AllowCommunityWheels = False,
    no_verify: options.NoVerify = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    offline: options.Offline = False,
    find_links: options.FindLinks = None,
    mirror: options.Mirrors = None,
    as_json: options.Json = False,
) -> None:
    """Run a script on the GPU, in the active environment if that is proven, and otherwise in a cached one."""
    output.prepare(as_json)  # a --json after the script is the script's
    from gpudoctor.probes.python import locate, on_the_path
    from gpudoctor.run.cache import Cache
    from gpudoctor.run.fast_path import FastPath
    from gpudoctor.run.launch import launch
    from gpudoctor.run.python_command import without_interpreter

    _fill_closed_streams()
    command_line = without_interpreter(script, arguments or [], module)
    script, arguments, module = command_line.script, command_line.arguments, command_line.is_module
    python = python or command_line.version
    interpreters = locate(python) or on_the_path()
    script_argument = _script_among(arguments) if module else None
    command, more_imports = _python_arguments(script, arguments, module, kernel)
    cache = Cache()
    fast_path = FastPath(
        cache,
        script,
        module,
        script_argument,
        str(interpreters),
        file,
        kernel,
        backend,
        no_verify,
        allow_compile,
        allow_community_wheels,
        output.at_terminal(),
    )
    ready = None if dry_run or retry else fast_path.load()
    attempts: list[Attempt] = []
    if ready is None:
        # Only now, so that a repeated run imports neither the installer nor rich.
        from gpudoctor.cli.run_setup import RunSetup

        install_options = Options(
            backend=backend,
            requirements=(file,) if file else (),
            verify=not no_verify,
            timeout=timeout,
            retry=retry,
            allow_compile=allow_compile,
            allow_community_wheels=allow_community_wheels,
            offline=offline,
            find_links=tuple(find_links or ()),
            mirrors=tuple(mirror or ()),
        )
        setup = RunSetup(
            script, module, script_argument, python, install_options, yes, allow_resets, cache, more_imports
        )
        if dry_run:
            setup.end_with_plan(as_json)
        ready = setup.prepare(fast_path)
        attempts = setup.attempts

    for note in ready.notes:
        output.print_note(note)
    command = [*command_line.flags, *command]
    ending = launch(ready.python, ready.prefix, command, stdout_to_stderr=as_json)
    findings = _explain(script, ending, ready)
    output.emit(
        {
            "environment": ready.prefix,
            "cached": ready.cached,
            "installed": ready.candidate,
            "proven": ready.proven,
            "notes": ready.notes,
            "attempts": attempts,
            "status": ending.status,
            "signal": ending.signal_name,
            "findings": findings,
        }
    )
    _exit_like(ending)


def _python_arguments(
    script: str, arguments: list[str], is_module: bool, as_kernel: bool
) -> tuple[list[str], tuple[str, ...]]:
    """Return what Python is started with, and the modules that this needs besides the program's own."""
    from gpudoctor.run import notebooks

    if as_kernel:
        return notebooks.kernel_arguments(script), notebooks.KERNEL_IMPORTS
    if is_module:
        return ["-m", script, *arguments], ()
    if notebooks.is_notebook(script):
        return notebooks.run_arguments(script, arguments), notebooks.RUNNER_IMPORTS
    return ["--", script, *arguments], ()


def _script_among(arguments: list[str]) -> str | None:
    for argument in arguments:
        if argument.endswith(".py") and os.path.isfile(argument):
            return argument
    return None


def _fill_closed_streams() -> None:
    """Open each standard stream that the shell has closed, or a lock or a pipe would take its number."""
    spare = os.open(os.devnull, os.O_RDWR)
    while spare <= 2:
        spare = os.open(os.devnull, os.O_RDWR)
    if sys.stderr is None:
        sys.stderr = os.fdopen(spare, "w", errors="replace")
    else:
        os.close(spare)


def _explain(name: str, ending: "ScriptExit", ready: "ReadyEnvironment") -> list["Finding"]:
    """Show and return the causes of a failure. Nothing that goes wrong here may replace the script's status."""
    findings: list[Finding] = []
    if ending.code == 0:
        return findings
    with contextlib.suppress(GpuDoctorError, KeyboardInterrupt, OSError):
        from gpudoctor.cli.views.run import show_failure
        from gpudoctor.db.load import load_catalog
        from gpudoctor.run import postmortem

        findings = postmortem.causes(ending, lambda: options.examine(ready.python), load_catalog())
        crash = ending.signal_name if postmortem.crashed(ending) else None
        if findings or crash:
            show_failure(name, crash, findings, ready)
    return findings


def _exit_like(ending: "ScriptExit") -> NoReturn:
    """End as the script did, even by its signal: a shell stops its loop for SIGINT, but not for status 130."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    if sys.platform != "win32" and ending.code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the script's core dump
        with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset
            signal.signal(-ending.code, signal.SIG_DFL)
        os.kill(os.getpid(), -ending.code)
    status = ending.status
    if status >= 1 << 31:  # an NTSTATUS must be passed as a signed number
        status -= 1 << 32
    os._exit(status)  # past `main`, to which 2 and 130 mean failures of gpudoctor's own

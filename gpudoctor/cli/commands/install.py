"""`gpudoctor install`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from gpudoctor import api
from gpudoctor.cli import application_options, options, output
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import DEFAULT_TIMEOUT_S
from gpudoctor.model.machine import Machine, Os

Packages = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PACKAGE]...",
        help="torch (the default), tensorflow, jax, keras, onnxruntime or llama-cpp; any other package, such as "
        "vllm; or a project's directory. A version may follow: 'torch==2.9.1'.",
    ),
]
Upgrade = Annotated[
    bool, typer.Option("--upgrade", "-U", help="Start from the best build, not from the installed one.")
]
Nightly = Annotated[bool, typer.Option("--nightly", help="Take the vendor's nightly build of torch.")]
FromSource = Annotated[
    bool, typer.Option("--from-source", help="Compile llama-cpp here, in place of a prebuilt wheel.")
]


def install(
    packages: Packages = None,
    files: application_options.Files = None,
    editable: application_options.Editable = None,
    extra: application_options.Extras = None,
    group: application_options.Groups = None,
    python: options.Python = None,
    system: options.SystemPython = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    backend: options.OnlyBackend = None,
    upgrade: Upgrade = False,
    nightly: Nightly = False,
    from_source: FromSource = False,
    retry: options.Retry = False,
    allow_resets: options.AllowResets = False,
    allow_compile: options.AllowCompile = False,
    allow_community_wheels: options.AllowCommunityWheels = False,
    no_verify: options.NoVerify = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    offline: options.Offline = False,
    find_links: options.FindLinks = None,
    mirror: options.Mirrors = None,
    gpu: options.Gpus = None,
    os: options.System = None,
    env: options.Variables = None,
    report: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Install the best build of each framework in a test copy, prove it on the GPU, then move it into place."""
    from gpudoctor.cli.views.install import show_machine
    from gpudoctor.install.arguments import sort_arguments

    catalog = load_catalog()
    packages = packages or []
    arguments = sort_arguments(packages, catalog)  # a wrong word should not wait for the probes
    application_options.require_files([*(files or ()), *arguments.files])
    if not dry_run:
        _refuse_another_machine(gpu, os, env, report, no_verify)
        if gpu and os is None:
            os = _systems_here()[0]
    machine, system = _choose_target(python, system, yes, dry_run, gpu, os, env, report)
    install_options = api.Options(
        backend=backend,
        requirements=tuple(files or ()),
        editable=tuple(editable or ()),
        extras=tuple(extra or ()),
        groups=tuple(group or ()),
        system=system,
        upgrade=upgrade,
        nightly=nightly,
        from_source=from_source,
        verify=not no_verify,
        timeout=timeout,
        retry=retry,
        allow_compile=allow_compile,
        allow_community_wheels=allow_community_wheels,
        offline=offline,
        find_links=tuple(find_links or ()),
        mirrors=tuple(mirror or ()),
    )
    show_machine(machine, catalog, to_stdout=dry_run and not as_json)
    if dry_run:
        is_this_machine = report is None and not machine.described
        _dry_run(packages, machine, install_options, is_this_machine, as_json)
    else:
        _install(packages, machine, install_options, yes, allow_resets, as_json)


def _choose_target(
    python: str | None,
    system: bool,
    yes: bool,
    dry_run: bool,
    gpus: list[str] | None,
    os: Os | None,
    variables: list[str] | None,
    report: str | None,
) -> tuple[Machine, bool]:
    """Return the machine with the Python to install into, and whether a system Python may be changed."""
    from gpudoctor.cli import install_target
    from gpudoctor.probes import python as python_probe

    if system and python is None and report is None:
        python = install_target.python_for_system()
    is_elsewhere = report is not None or (dry_run and bool(gpus or os))
    if is_elsewhere:
        return options.select_machine(python, gpus, os, variables, report), system

    version = python_probe.version_in(python or "")
    if version and not system:
        python = None
    machine = options.select_machine(python, gpus, os, variables, report)
    if machine.described:
        machine = _with_real_environment(machine, python)
    if system:
        return machine, True
    if version:
        return install_target.with_version(machine, version, yes, dry_run), False
    of_the_application = install_target.for_application(machine, yes, dry_run) if python is None else None
    if of_the_application:
        return of_the_application
    if install_target.offer_system(machine, python is not None, may_ask=not (yes or dry_run)):
        return machine, True
    if machine.python.on_path:
        machine = replace(machine, python=python_probe.own())
    return machine, False


def _systems_here() -> list[Os]:
    """Return the values of --os that can mean this machine."""
    systems: dict[str, list[Os]] = {"win32": ["windows"], "darwin": ["macos"]}
    return systems.get(sys.platform, ["linux", "wsl"])


def _refuse_another_machine(
    gpus: list[str] | None, os: Os | None, variables: list[str] | None, report: str | None, no_verify: bool
) -> None:
    is_another_system = os is not None and os not in _systems_here()
    if report is not None or variables or is_another_system:
        raise UsageError("--from, --env and --os describe a machine that is not this one.", "Add --dry-run.")
    if (gpus or os) and not no_verify:
        raise UsageError(
            "A build for a described GPU cannot be proven here.",
            "Add --dry-run, or --no-verify to install it unproven.",
        )


def _with_real_environment(machine: Machine, python: str | None) -> Machine:
    from gpudoctor.install.target import describe_python
    from gpudoctor.probes.python import locate
    from gpudoctor.probes.system import container

    system = replace(machine.system, container=container(Path("/")))
    return replace(machine, system=system, python=describe_python(locate(python), load_catalog()))


def _dry_run(
    packages: list[str], machine: Machine, install_options: api.Options, local: bool, as_json: bool
) -> None:
    from gpudoctor.check.application import application_advice
    from gpudoctor.cli.views.dry_run import end_with_plan
    from gpudoctor.cli.views.install import show_findings
    from gpudoctor.cli.views.progress import Terminal

    with Terminal(repeats=False).showing() as terminal:

        def show(event: api.Event) -> None:
            if event.kind != "finding":  # those are part of the plan, and go to stdout with it
                terminal.show(event)

        plan = api.plan(
            *packages,
            machine=machine,
            options=install_options,
            progress=show,
            local=local,
            resolve_application=True,
        )
    show_findings(plan.findings, to_stdout=not as_json)
    available = [entry for entry in plan.candidates if not entry.get("problem")] or plan.candidates
    backend = available[0]["backend"] if available else None
    application = application_advice(machine, load_catalog(), backend)
    end_with_plan(plan, machine, install_options.backend, as_json, application, recipe=application)


def _install(
    packages: list[str],
    machine: Machine,
    install_options: api.Options,
    yes: bool,
    allow_resets: bool,
    as_json: bool,
) -> None:
    from gpudoctor.check.application import application_advice
    from gpudoctor.cli.views.install import changed_frameworks, show_result
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.environment.workspace import Workspace
    from gpudoctor.install.pyproject import save_pyproject_diff

    try:
        with Terminal(yes, allow_resets).showing() as terminal:
            installation = api.install(
                *packages,
                machine=machine,
                options=install_options,
                progress=terminal.show,
                confirm=terminal.confirm,
            )
    except api.InstallError as error:
        _emit_failure(error.installation, error)
        if error.installation.failed_packages and not as_json:
            show_result(error.installation, None, load_catalog())
        raise
    except api.Interrupted as interruption:
        _emit_failure(interruption.installation, GpuDoctorError("Interrupted."))
        raise
    catalog = load_catalog()
    workspace = Workspace(installation.environment)
    diff = save_pyproject_diff(Path.cwd(), workspace, changed_frameworks(installation), catalog)
    application = application_advice(machine, catalog, installation.installed[0].candidate["backend"])
    output.emit(_as_json(installation) | {"pyproject_diff": diff, "recipe": application})
    if not as_json:
        show_result(installation, diff, catalog, application)


def _emit_failure(installation: api.Installation, error: GpuDoctorError) -> None:
    failure = {"installed": None, "proven": False, "error": output.error_as_json(error)}
    output.emit(_as_json(installation) | failure)


def _proof_as_json(installed: api.Installed) -> dict[str, Any]:
    return {
        "framework": installed.candidate["framework"],
        "outcome": "skipped" if installed.proof is None else "passed",
        "detail": installed.proof or "",
        "capabilities": installed.capabilities,
        "packages": installed.packages,
    }


def _as_json(installation: api.Installation) -> dict[str, Any]:
    frameworks = {each.candidate["framework"]: each.candidate for each in installation.installed}
    return {
        "installed": next(iter(frameworks.values()), None),
        "frameworks": frameworks,
        "proven": all(each.proof is not None for each in installation.installed),
        "proofs": [_proof_as_json(each) for each in installation.installed],
        "passed_over": {each.candidate["framework"]: each.passed_over for each in installation.installed},
        "changed": any(each.changed for each in installation.installed),
        "environment": str(installation.environment),
        "attempts": installation.attempts,
        "rejected": installation.rejected,
        "findings": installation.findings,
    }

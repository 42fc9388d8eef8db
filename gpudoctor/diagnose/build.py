"""Each installed framework's build, against the card that it would use.

torch and the other frameworks go through the same checks. Some of torch's findings have codes of their own,
and some checks read facts that are probed for torch alone.
"""

import fnmatch
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.builds import BuildTargets, installed_targets
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose import cudnn, variables
from gpudoctor.diagnose.case import Case
from gpudoctor.diagnose.no_route import no_route
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, UNKNOWN_MODEL, Gpu, InstalledFramework, Machine, Python
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers
from gpudoctor.plan import plan
from gpudoctor.plan.cards import choose_cards
from gpudoctor.plan.fit import Fit, Misfit, fit
from gpudoctor.plan.variables import OVERRIDE, script_variables

_NO_EXECUTABLE_STACK = (2, 41)
"""The first glibc that refuses to load a library that asks for an executable stack."""
_CUDA_RUNTIME_WHEELS = {12: "nvidia-cuda-runtime-cu12", 13: "nvidia-cuda-runtime"}


class _BuildOnCard(Record):
    """One installed framework, and the card that it would use."""

    framework: str
    installed: InstalledFramework
    kernels: BuildTargets
    card: Gpu
    machine: Machine
    """With the variables that this framework's start-up hook leaves."""
    catalog: Catalog

    @property
    def is_torch(self) -> bool:
        return self.framework == DEFAULT_FRAMEWORK

    @property
    def title(self) -> str:
        return f"{self.installed.package} {self.installed.version}"

    @property
    def install_command(self) -> str:
        return f"gpudoctor install {self.framework}"

    @property
    def reinstall(self) -> Cure:
        return Cure(framework=self.framework)


def known_frameworks(python: Python, catalog: Catalog) -> dict[str, InstalledFramework]:
    """Return the installed frameworks that the catalog knows. A later version's report may hold others."""
    known = frameworks_by_name(catalog)
    return {name: installed for name, installed in python.installed.items() if name in known}


def check(case: Case, explained: Collection[str]) -> dict[str, list[Finding]]:
    """Return each framework's findings, without those whose cause is already explained."""
    installed = known_frameworks(case.machine.python, case.catalog)
    faults = {}
    for name in installed:
        faults[name] = list(_check_build(_on_its_card(name, case), case))

    gpu_in_use = _some_build_works(case, faults)
    findings: dict[str, list[Finding]] = {}
    for name, build in installed.items():
        if _is_incidental(name, case):
            continue
        # Beside a framework that has the GPU, another is often there only to read data or write logs.
        harmless = name != DEFAULT_FRAMEWORK and (gpu_in_use or _cpu_was_chosen(build))
        findings[name] = []
        for fault in faults[name]:
            if fault.cause in explained:
                continue
            findings[name].append(replace(fault, severity="warning") if harmless else fault)
    return findings


def _on_its_card(name: str, case: Case) -> _BuildOnCard:
    python = case.machine.python
    installed = python.installed[name]
    machine = replace(case.machine, variables=script_variables(case.machine, installed.startup))
    if name == DEFAULT_FRAMEWORK and case.kernels:
        return _BuildOnCard(name, installed, case.kernels, case.card, machine, case.catalog)
    kernels = installed_targets(name, python, machine.system, case.catalog)
    card = choose_cards(machine, case.catalog, installed.backend)[0]
    return _BuildOnCard(name, installed, kernels, card, machine, case.catalog)


def _some_build_works(case: Case, faults: dict[str, list[Finding]]) -> bool:
    for name, found in faults.items():
        backend = case.machine.python.installed[name].backend
        if name == DEFAULT_FRAMEWORK:
            works = backend in ("vulkan", "directml") or case.served
        else:
            works = backend != "cpu" and not found
        if works:
            return True
    return False


def _is_incidental(name: str, case: Case) -> bool:
    """Return whether this is a CPU build that other packages commonly bring with them."""
    installed = case.machine.python.installed
    build = installed[name]
    incidental = frameworks_by_name(case.catalog)[name].framework.incidental
    return build.package in incidental and build.backend == "cpu" and len(installed) > 1


def _cpu_was_chosen(build: InstalledFramework) -> bool:
    return build.backend == "cpu" and build.last_install is not None and build.last_install.backend == "cpu"


def _check_build(build: _BuildOnCard, case: Case) -> Iterator[Finding]:
    backend = build.installed.backend
    if case.unidentified:
        yield from _on_unidentified_card(build)
    elif backend == "cpu":
        yield _without_a_route(build) or _cpu_build(build)
    else:
        yield from _check_gpu_build(build)


def _on_unidentified_card(build: _BuildOnCard) -> Iterator[Finding]:
    if not build.is_torch:
        return
    if build.installed.backend == "cpu":
        yield replace(_cpu_build(build), severity="warning")
    elif build.installed.backend == "cuda":  # NVIDIA's driver would have named its card
        yield from _check_gpu_build(build)


def _check_gpu_build(build: _BuildOnCard) -> Iterator[Finding]:
    yield from _executable_stack(build)
    result = _fit(build)
    if isinstance(result, Misfit):
        if build.card.arch_source == UNKNOWN_MODEL and result.cause == "arch-not-in-build":
            return
        yield _without_a_route(build) or _misfit(build, result)
    else:
        yield from _override(build, result)
        yield from _vulkan_bridge(build)
        yield from _runtime_libraries(build)
    yield from _cudnn(build)


def _fit(build: _BuildOnCard) -> Fit | Misfit:
    machine = build.machine
    torch = machine.python.torch
    if build.is_torch and torch and torch.own_libraries_first is not None:
        # Its libraries were read, and may have been patched, so the database's limit on glibc does not apply.
        machine = replace(machine, system=replace(machine.system, glibc=None))
    return fit(build.kernels, build.card, machine, build.catalog)


def _without_a_route(build: _BuildOnCard) -> Finding | None:
    """Return why no other build would reach the card either. For torch, `routes` reports that."""
    if build.is_torch or build.card.arch_source == UNKNOWN_MODEL:
        return None
    planned = plan(build.machine, Request(framework=build.framework), build.catalog)
    if any(candidate.gpus for candidate in planned.candidates):
        return None
    return no_route(build.framework, planned, build.machine, build.catalog)


def _cpu_build(build: _BuildOnCard) -> Finding:
    code = "torch-cpu-build" if build.is_torch else "framework-cpu-build"
    return Finding(
        code,
        "cpu-build",
        "error",
        title=f"{build.title} is a CPU-only build",
        evidence=(f"{build.card.name} is unused",),
        fix=build.install_command,
        cure=build.reinstall,
    )


def _misfit(build: _BuildOnCard, misfit: Misfit) -> Finding:
    if build.is_torch:
        code = f"torch-{misfit.cause}"
    elif misfit.cause == "wrong-vendor-build":
        code = "framework-wrong-vendor"
    else:
        code = "framework-does-not-fit"
    evidence = [misfit.reason]
    if misfit.cause == "arch-not-in-build":
        targets = " ".join(build.kernels.targets or ())
        evidence.append(f"It has code for {targets or 'no GPU'}.")
    return Finding(
        code,
        misfit.cause,
        "error",
        title=f"{build.title} cannot use {build.card.name}",
        evidence=tuple(evidence),
        fix=build.install_command,
        cure=build.reinstall,
    )


def _executable_stack(build: _BuildOnCard) -> Iterator[Finding]:
    torch = build.machine.python.torch
    glibc = build.machine.system.glibc or ""
    if not (build.is_torch and torch and torch.executable_stack) or numbers(glibc) < _NO_EXECUTABLE_STACK:
        return
    libraries = ", ".join(torch.executable_stack[:4])
    upgrade = f"{build.install_command} --upgrade"
    yield Finding(
        "executable-stack",
        "known-bad-build",
        "error",
        title=f"glibc {glibc} refuses to load {build.title}",
        evidence=(f"in torch/lib, an executable stack is requested by {libraries}",),
        fix=f"Install a newer build with `{upgrade}`, or run `patchelf --clear-execstack` on them.",
        cure=Cure(upgrade=True),
    )


def _vulkan_bridge(build: _BuildOnCard) -> Iterator[Finding]:
    startup = build.installed.startup
    has_bridge = startup is not None and startup.bridge
    if build.is_torch and build.installed.backend == "vulkan" and not has_bridge:
        yield Finding(
            "vulkan-bridge-missing",
            "hook-missing",
            "warning",
            title="Scripts that ask for cuda will not find the GPU",
            evidence=("torchvulkan is installed, but the bridge to it is not",),
            fix=build.install_command,
            cure=build.reinstall,
        )


def _override(build: _BuildOnCard, result: Fit) -> Iterator[Finding]:
    """Yield a finding if a ROCm build needs an override that is not set, or lacks the code for one that is."""
    if build.installed.backend != "rocm":
        return
    machine = build.machine
    setting = variables.override_in_force(build.card, build.kernels.runtime, machine.variables)
    variable, value = setting or (OVERRIDE, "")
    target = gfx.from_override(value)
    targets = build.kernels.targets
    if result.override and result.override.runs_as != target:
        yield _override_missing(build, result.override.runs_as, result.override.risk)
    elif target and targets is not None and target not in targets:
        yield Finding(
            "override-not-in-build",
            "override-harmful",
            "error",
            title=f"{variable}={value} asks for code that {build.title} lacks",
            evidence=(f"it has code for {' '.join(targets)}", *variables.set_in(machine, variable)),
            fix=variables.removal(machine, variable, masked_by=build.install_command),
            cure=build.reinstall,
        )


def _override_missing(build: _BuildOnCard, runs_as: str, risk: str | None) -> Finding:
    assignment = f"{OVERRIDE}={gfx.to_override(runs_as)}"
    evidence = [f"the card is {build.card.arch}; the build has code for {runs_as}, not for it"]
    if risk:
        evidence.append(risk)
        fix = f"`{build.install_command} --upgrade` looks for a build that needs no override."
    else:
        fix = (
            f"Run `export {assignment}`, or let `{build.install_command}` set it for this environment alone."
        )
    return Finding(
        "override-missing",
        "override-needed",
        "error",
        title=f"{build.title} needs {assignment} on {build.card.name}",
        evidence=tuple(evidence),
        fix=fix,
        cure=Cure(upgrade=bool(risk), framework=build.framework),
    )


def _runtime_libraries(build: _BuildOnCard) -> Iterator[Finding]:
    """Yield a finding if CUDA's or ROCm's libraries are nowhere. torch's wheels always bring their own."""
    if build.is_torch or not _libraries_were_probed(build.machine):
        return
    runtime = _missing_runtime(build.installed, build.machine)
    if runtime:
        yield Finding(
            "framework-libraries-missing",
            "runtime-missing",
            "error",
            title=f"{build.title} lacks the libraries of {runtime}",
            evidence=("they are not installed in the environment or on the system",),
            fix=build.install_command,
            cure=build.reinstall,
        )


def _libraries_were_probed(machine: Machine) -> bool:
    """Return False where the libraries may be somewhere that no probe looks."""
    if machine.described or machine.python.kind == "conda":
        return False
    return machine.system.os != "windows" and "LD_LIBRARY_PATH" not in machine.variables


def _missing_runtime(installed: InstalledFramework, machine: Machine) -> str | None:
    """Return the name of the build's runtime, if neither a wheel nor the system provides it."""
    packages = machine.python.packages
    if installed.backend == "rocm" and not (machine.amd.rocm or "rocm-sdk-core" in packages):
        return "ROCm"
    if installed.backend != "cuda":
        return None
    major = numbers(installed.runtime or "")[:1]
    toolkit = machine.nvidia.toolkit
    if major:
        name = f"CUDA {major[0]}"
        wheels = _CUDA_RUNTIME_WHEELS.get(major[0], "nvidia-cuda-runtime*")
        in_system = numbers(toolkit or "")[:1] == major
    else:
        name = "CUDA"
        wheels = "nvidia-cuda-runtime*"
        in_system = bool(toolkit)
    if in_system or fnmatch.filter(packages, wheels):
        return None
    return name


def _cudnn(build: _BuildOnCard) -> Iterator[Finding]:
    version = cudnn.newer_release(build.machine.python, build.installed.runtime, build.catalog)
    if not (version and build.installed.backend == "cuda" and cudnn.is_dropped(build.card, build.catalog)):
        return
    floor = build.catalog.db.cudnn_floor
    finding = Finding(
        "cudnn-too-new",
        "package-mismatch",
        "error",
        title=f"cuDNN {version} has dropped {build.card.name}",
        evidence=(f"from {floor.since} on it needs sm_{floor.capability}; the card is {build.card.arch}",),
    )
    if build.is_torch:
        yield replace(finding, fix=f"Run `pip install --no-deps {floor.older}`.")
    elif isinstance(_fit(build), Fit):
        yield replace(finding, fix=build.install_command, cure=build.reinstall)

"""Plans several frameworks for one environment, which can hold only one CUDA major and one ROCm."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import builds_for
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.machine import Backend, InstalledFramework, Machine
from gpudoctor.model.request import Request, SharedRuntime
from gpudoctor.model.versions import numbers, series
from gpudoctor.plan import BuildPlan, plan


def align_runtimes(machine: Machine, requests: Sequence[Request], catalog: Catalog) -> tuple[Request, ...]:
    """Hold the requests to the runtime of the frameworks that stay, or else to one that suits them all.

    Where none does, the first framework decides, and the others' plans show what they lose.
    """
    requested = [request.framework for request in requests]
    runtimes = _runtimes_that_stay(machine, requested, catalog)
    if len(requests) > 1:
        for backend, choices in _runtime_choices(machine, requests, runtimes, catalog).items():
            if backend not in runtimes and len(choices) > 1:
                runtimes[backend] = _common_runtime(choices)
    return tuple(replace(request, shared_runtimes=runtimes) for request in requests)


def _runtime_choices(
    machine: Machine, requests: Sequence[Request], fixed: dict[Backend, SharedRuntime], catalog: Catalog
) -> dict[Backend, dict[str, list[str]]]:
    """Return, by the backend that each framework would take, the runtimes that it has builds for."""
    choices: dict[Backend, dict[str, list[str]]] = {}
    for request in requests:
        build_plan = plan(machine, replace(request, shared_runtimes=fixed), catalog)
        best = build_plan.best
        if best is None:
            continue
        runtimes = _runtimes_in(build_plan, best.backend)
        if runtimes:
            choices.setdefault(best.backend, {})[request.framework] = runtimes
    return choices


def _runtimes_in(build_plan: BuildPlan, backend: Backend) -> list[str]:
    """Return the shared runtimes of a plan's builds for one backend, best first."""
    runtimes = []
    for route in build_plan.routes:
        for candidate in route:
            runtime = candidate.build.shared_runtime
            if candidate.backend == backend and runtime and runtime not in runtimes:
                runtimes.append(runtime)
    return runtimes


def _common_runtime(choices: Mapping[str, list[str]]) -> SharedRuntime:
    """Return the first framework's best runtime that all can use, or else simply its best."""
    preferred = next(iter(choices.values()))
    chosen = preferred[0]
    for runtime in preferred:
        if all(runtime in runtimes for runtimes in choices.values()):
            chosen = runtime
            break
    # Messages name the framework with the least choice as the one that needs it.
    users = [framework for framework, runtimes in choices.items() if chosen in runtimes]
    owner = min(users, key=lambda framework: len(choices[framework]))
    return SharedRuntime(chosen, owner)


def _runtimes_that_stay(
    machine: Machine, requested: Collection[str], catalog: Catalog
) -> dict[Backend, SharedRuntime]:
    """Return the runtimes of the installed frameworks that are not being replaced."""
    runtimes = {}
    for name, installed in machine.python.installed.items():
        if name in requested:
            continue
        runtime = _installed_runtime(name, installed, machine, catalog)
        if runtime:
            owner = f"the installed {installed.package} {installed.version}"
            runtimes[installed.backend] = SharedRuntime(runtime, owner)
    return runtimes


def _installed_runtime(
    name: str, installed: InstalledFramework, machine: Machine, catalog: Catalog
) -> str | None:
    packages = machine.python.packages
    rocm = series(packages.get("rocm-sdk-core", ""))
    if installed.backend == "rocm" and rocm:
        return f"ROCm {rocm}"

    cuda = numbers(installed.runtime or "")
    if installed.backend != "cuda" or not cuda or name not in frameworks_by_name(catalog):
        return None
    # A framework that loads the system's CUDA shares no files with another.
    brings_cuda = any(build.local for build in builds_for(machine.system, catalog, name))
    if brings_cuda or f"nvidia-cudnn-cu{cuda[0]}" in packages:
        return f"CUDA {cuda[0]}"
    return None

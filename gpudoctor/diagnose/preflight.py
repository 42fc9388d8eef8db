"""What stands in the way of an install that is about to start."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose, shell
from gpudoctor.diagnose.no_route import no_route
from gpudoctor.diagnose.ranking import has_error
from gpudoctor.model.finding import EVERY_GPU_BACKEND, Finding
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Request
from gpudoctor.plan import BuildPlan, plan


def preflight_findings(
    machine: Machine, request: Request, planned: BuildPlan, catalog: Catalog
) -> Iterator[Finding]:
    """Yield the machine's errors and warnings, and the reason why the plan does not reach the GPU."""
    # What is wrong with the installed builds does not matter: they are about to be replaced, or left alone.
    without_builds = replace(machine, python=replace(machine.python, torch=None, frameworks={}))
    diagnosed = diagnose(without_builds, catalog, request.backend, request.framework)
    findings = [finding for finding in diagnosed if finding.severity != "info"]
    yield from findings
    if any(finding.blocks for finding in findings):
        return
    clash = _runtime_clash(machine, request, planned, catalog)
    reaches_gpu = any(candidate.gpus for candidate in planned.candidates)
    is_unexplained = bool(planned.cards) and not (reaches_gpu or request.backend or has_error(findings))
    if clash:
        yield clash
    elif is_unexplained and not _are_bounds_the_cause(machine, request, catalog):
        yield replace(no_route(request.framework, planned, machine, catalog), severity="warning")


def _are_bounds_the_cause(machine: Machine, request: Request, catalog: Catalog) -> bool:
    """Return whether a build would reach the GPU without the request's bounds. The plan's rejections name those."""
    if not request.limits:
        return False
    unbounded = plan(machine, replace(request, limits=()), catalog)
    return any(candidate.gpus for candidate in unbounded.candidates)


def _runtime_clash(
    machine: Machine, request: Request, planned: BuildPlan, catalog: Catalog
) -> Finding | None:
    """Return a finding if the framework would get a better backend in an environment of its own."""
    if not request.shared_runtimes:
        return None
    best = planned.best
    alone = plan(machine, replace(request, shared_runtimes={}), catalog).best
    if not (alone and alone.gpus) or (best and best.backend == alone.backend):
        return None
    name = request.framework
    shared = request.shared_runtimes[alone.backend]
    fix = f"Or give {name} an environment of its own: `python -m venv DIR`, then --python DIR."
    others = [other for other in machine.python.installed if other != name]
    if others:
        fix = f"`{shell.install_command(machine, *others, name)}` looks for builds that can share one. {fix}"
    finding = Finding(
        "frameworks-clash",
        "package-mismatch",
        "warning",
        title=f"{name} cannot share an environment with {shared.owner}",
        evidence=(f"it needs {alone.build.shared_runtime}, and that has {shared.runtime}",),
        fix=fix,
    )
    if best and best.gpus:
        return finding
    return replace(finding, severity="error", blocks=EVERY_GPU_BACKEND)

"""An installed build that works, but is not the best route to the card."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import shell
from gpudoctor.diagnose.build import known_frameworks
from gpudoctor.model.fallback import NOT_REQUESTED, NOT_TRIED, RULED_OUT, PassedOver, way_back
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import Backend, InstalledFramework, Machine
from gpudoctor.model.request import Request
from gpudoctor.model.versions import is_same_version
from gpudoctor.plan import BuildPlan, plan
from gpudoctor.plan.cards import has_native_build

_FOR_ANY_VENDOR = ("vulkan", "directml")
_FIXABLE_CAUSES = ("python-unsupported", "driver-too-old", "kernel-or-firmware", "runtime-missing")


def check(machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    """Yield a warning for each framework whose build is a fallback."""
    for framework, installed in known_frameworks(machine.python, catalog).items():
        passed_over = _recorded(installed, machine)
        if not passed_over and installed.backend in _FOR_ANY_VENDOR:
            better = better_backend(installed.backend, Request(framework=framework), machine, catalog)
            passed_over = (better,) if better else ()
        if passed_over:
            yield _finding(framework, installed, passed_over, machine)


def _recorded(installed: InstalledFramework, machine: Machine) -> tuple[PassedOver, ...]:
    """Return the better builds that the receipt lists, unless it is about another build or other cards."""
    receipt = installed.last_install
    if receipt is None or receipt.backend != installed.backend:
        return ()
    recorded_version = receipt.packages.get(installed.package, "")
    if not is_same_version(recorded_version, installed.version):
        return ()
    has_a_new_card = any(gpu.pci_id and gpu.pci_id not in receipt.proven_on for gpu in machine.gpus)
    if receipt.proven_on and has_a_new_card:
        return ()
    # What ruled a backend out may have been fixed since, so that is worked out again.
    return tuple(entry for entry in receipt.passed_over if entry.cause != RULED_OUT)


def better_backend(
    backend: Backend, request: Request, machine: Machine, catalog: Catalog
) -> PassedOver | None:
    """Return what would serve the card better than a backend for any vendor or the CPU, or None."""
    if backend not in (*_FOR_ANY_VENDOR, "cpu") or not machine.gpus:
        return None
    planned = plan(machine, replace(request, backend=None, upgrade=True), catalog)
    best = planned.best
    if best is None or not best.gpus:
        return None
    if best.backend == backend:
        return _ruled_out_vendor_build(planned, machine, catalog)
    cause = NOT_TRIED
    detail = "it suits the card better, and has not been tried"
    if request.backend:
        cause = NOT_REQUESTED
        detail = f"--backend {request.backend} left it out"
    return PassedOver(best.build.title, best.backend, best.build.route.name, cause, detail)


def _ruled_out_vendor_build(planned: BuildPlan, machine: Machine, catalog: Catalog) -> PassedOver | None:
    """Return the vendor's own backend if only a fault that the user can fix has kept it out of the plan."""
    card = planned.cards[0]
    vendor = catalog.vendors.get(card.vendor)
    arch = catalog.arch(card.arch)
    prefers_another = arch is not None and arch.prefer is not None
    if vendor is None or prefers_another:
        return None
    if any(candidate.backend == vendor.backend for candidate in planned.candidates):
        return None
    for cause in _FIXABLE_CAUSES:
        for rejection in planned.rejected:
            is_the_fault = rejection.backend == vendor.backend and rejection.cause == cause
            if is_the_fault and has_native_build(card, machine, catalog):
                name = f"{rejection.framework} for {vendor.backend}"
                return PassedOver(name, vendor.backend, "", RULED_OUT, rejection.reason)
    return None


def _finding(
    framework: str, installed: InstalledFramework, passed_over: tuple[PassedOver, ...], machine: Machine
) -> Finding:
    cure = None
    if any(entry.may_work_now for entry in passed_over):
        cure = Cure(framework=framework)
    elif passed_over[0].cause == NOT_TRIED:
        cure = Cure(upgrade=True, framework=framework)
    return Finding(
        "build-is-fallback",
        "fallback",
        "warning",
        title=f"The installed {installed.backend} build of {framework} is not the best one for this machine",
        evidence=tuple(map(str, passed_over)),
        fix=way_back(passed_over, shell.install_command(machine, framework)),
        cure=cure,
    )

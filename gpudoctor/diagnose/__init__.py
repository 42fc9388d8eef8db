"""Names what keeps a GPU from training. A pure function of the Machine and the catalog."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import installed_torch_targets
from gpudoctor.diagnose import (
    access,
    build,
    drift,
    drivers,
    environment,
    fallback,
    libraries,
    other_gpus,
    package_verdicts,
    packages,
    pip_guard,
    routes,
    shared_memory,
    variables,
)
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.diagnose.ranking import has_error, rank
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, Gpu, Machine
from gpudoctor.plan.cards import choose_cards, has_native_build
from gpudoctor.plan.variables import script_variables

_NEEDS_ANOTHER_BUILD = ("cpu-build", "wrong-vendor-build", "arch-not-in-build", "driver-too-old")
_UNUSABLE_BUILD = ("torch-cpu-build", "torch-wrong-vendor-build", "torch-known-bad-build")


def diagnose(
    machine: Machine, catalog: Catalog, backend: Backend | None = None, framework: str | None = None
) -> list[Finding]:
    """Return the machine's findings, root cause first.

    `backend` picks the vendor on a machine that has several, and `framework` is the one that is wanted.
    """
    findings = list(environment.failed_probes(machine))
    case = case_of(machine, catalog, backend)
    if case:
        findings += _card_findings(case, _wants_torch(machine, framework))
    elif not machine.described and not findings:
        findings.append(environment.no_gpu(machine))
    findings += packages.check(machine, catalog)
    findings += package_verdicts.recorded_failures(machine, catalog)
    findings += drift.check(machine)
    findings += pip_guard.check(machine)
    findings += fallback.check(machine, catalog)

    faulty = has_error(findings)
    needs_install = not machine.python.installed or any(map(_is_fixed_by_installing, findings))
    findings += environment.disks(machine, needs_install and case is not None)
    if needs_install:
        findings += environment.locks(machine)
    if case:
        findings += drivers.pro_leftovers(case, faulty)
    if case and not faulty:
        findings += libraries.cuda_versions(case)
    return rank(findings)


def _wants_torch(machine: Machine, framework: str | None) -> bool:
    if framework:
        return framework == DEFAULT_FRAMEWORK
    installed = machine.python.installed
    return not installed or DEFAULT_FRAMEWORK in installed


def _is_fixed_by_installing(finding: Finding) -> bool:
    return finding.cure is not None and finding.cure.runs_installer


def case_of(machine: Machine, catalog: Catalog, backend: Backend | None = None) -> Case | None:
    """Return the card that the diagnosis is about, with its circumstances, or None if there is no GPU."""
    if not machine.gpus:
        return None
    seen_by_scripts = script_variables(machine, machine.python.startup)
    as_scripts_see_it = replace(machine, variables=seen_by_scripts)
    kernels = None
    wanted_backend = backend
    if machine.python.torch:
        kernels = installed_torch_targets(machine.python.torch, machine.system, catalog)
        wanted_backend = backend or kernels.backend

    card = choose_cards(as_scripts_see_it, catalog, wanted_backend)[0]
    case = Case(machine, catalog, card, has_native_build(card, machine, catalog), seen_by_scripts, kernels)
    if backend or not kernels:
        return case
    best = choose_cards(as_scripts_see_it, catalog)[0]
    card = _intended_card(case, best)
    if card == case.card:
        return case
    return replace(case, card=card, native=has_native_build(card, machine, catalog))


def _intended_card(case: Case, best: Gpu) -> Gpu:
    """Return the card that the installed torch is meant to train on."""
    card = case.card
    # A build that fails on an iGPU, or on an old display card, was meant for the better card.
    if card.integrated:
        if case.served or best.integrated:
            return card
        return best
    if best.vendor != card.vendor and not case.native:
        return best
    # Scripts get device 0, which need not be the best card.
    selection = case.visible(card.vendor)
    if case.backend in ("cuda", "rocm") and selection and selection.gpus:
        first = selection.gpus[0]
        if not first.integrated:
            return first
    return card


def _heeding_conda(fault: Finding, case: Case) -> Finding:
    """Return the fault with the step that must come first if its cure is to replace conda's torch."""
    torch = case.machine.python.torch
    needs_another_build = fault.cause in _NEEDS_ANOTHER_BUILD and case.backend != "vulkan"
    if not (torch and torch.conda_owned and needs_another_build and _is_fixed_by_installing(fault)):
        return fault
    fix = (
        "conda installed it, and gpudoctor never replaces conda's files. Choose another build with conda, "
        f"or run `conda remove pytorch` and then `{INSTALL}`."
    )
    return replace(fault, fix=fix, cure=None)


def _card_findings(case: Case, wants_torch: bool) -> list[Finding]:
    """Return the findings about the card, from the hardware up. `rank` drops those that appear twice."""
    system_fault = _first_system_fault(case, wants_torch)
    idle_cards = list(other_gpus.idle(case))
    variable_faults = list(variables.check(case))
    builds = build.check(case, explained={fault.cause for fault in variable_faults})
    torch_faults = [_heeding_conda(fault, case) for fault in builds.pop(DEFAULT_FRAMEWORK, [])]

    findings = [finding for finding in idle_cards if finding.severity == "error"]
    if system_fault:
        findings.append(system_fault)
        torch_faults = [fault for fault in torch_faults if fault.cause != system_fault.cause]
    # No variable matters to a build that could not use the card anyway.
    findings += [fault for fault in torch_faults if fault.code in _UNUSABLE_BUILD]
    findings += variable_faults
    findings += other_gpus.first_device(case)
    findings += torch_faults
    findings += other_gpus.unserved(case)
    if not (system_fault and system_fault.blocks):
        for faults in builds.values():
            findings += faults
    findings += libraries.check(case)
    findings += drivers.cautions(case)
    findings += shared_memory.check(case.machine, case.card)
    findings += idle_cards
    return findings


def _first_system_fault(case: Case, wants_torch: bool) -> Finding | None:
    """Return only the first fault, since each makes the evidence of the later checks unreliable."""
    checks = [libraries.driver, drivers.check, access.check, variables.vulkan_drivers]
    if wants_torch:
        checks.append(routes.check)
    for check in checks:
        for finding in check(case):
            return finding
    return None

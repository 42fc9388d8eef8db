"""The card and its driver are there, but the builds that should serve it are ruled out."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog.builds import builds_for
from gpudoctor.diagnose import remedies
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import UNKNOWN_MODEL, Backend, Machine
from gpudoctor.model.request import Request
from gpudoctor.model.versions import within
from gpudoctor.plan import BuildPlan, plan
from gpudoctor.plan.fit import Fit, fit

_CODES = {
    "kernel-or-firmware": "kernel-cannot-compute",
    "runtime-missing": "runtime-not-installed",
    "driver-unresponsive": "vulkan-unresponsive",
    "driver-too-old": "driver-predates-every-build",
    "python-unsupported": "python-has-no-wheels",
    "platform-unsupported": "platform-has-no-build",
}
"""By cause, the most basic first."""


def check(case: Case) -> Iterator[Finding]:
    """Yield the reason why no build of torch for the card's backend can be used."""
    if case.card.arch_source == UNKNOWN_MODEL:
        return
    # The other cards would only multiply the planner's work, and the variables are checked elsewhere.
    machine = replace(case.machine, gpus=(case.card,), variables={})
    if _installed_build_fits(case, machine) or (case.unidentified and case.kernels):
        return
    backend, planned = _plan_for_card(case, machine)
    if planned.routes:
        return
    if machine.described and not machine.python.prefix and not planned.rejected:
        return
    rejection = _most_basic_rejection(planned, torch_installed=machine.python.torch is not None)
    if rejection is None:
        return
    cause, reason = rejection
    finding = _finding(case, backend, cause, reason)
    yield _with_other_routes(finding, case, machine, backend)


def _installed_build_fits(case: Case, machine: Machine) -> bool:
    if case.kernels is None or case.kernels.backend != case.backend:
        return False
    return isinstance(fit(case.kernels, case.card, machine, case.catalog), Fit)


def _plan_for_card(case: Case, machine: Machine) -> tuple[Backend, BuildPlan]:
    """Return the backend that the card should use, and its plan."""
    backend = case.backend
    planned = plan(machine, Request(backend=backend), case.catalog)
    installed = case.kernels is not None and case.kernels.backend == backend
    if backend != "vulkan" or installed:
        return backend, planned
    # These systems have a route of their own, beside which Vulkan is a spare.
    if machine.system.os == "macos":
        backend = "mps"
    elif machine.system.os == "windows" and not planned.routes:
        backend = "directml"
    else:
        return backend, planned
    return backend, plan(machine, Request(backend=backend), case.catalog)


def _most_basic_rejection(planned: BuildPlan, torch_installed: bool) -> tuple[str, str] | None:
    """Return the cause and the reason to report, or None if nothing speaks against the installed torch."""
    reasons: dict[str, str] = {}
    for rejection in planned.rejected:
        reasons.setdefault(rejection.cause, rejection.reason)
    if torch_installed:  # it is installed, whatever the wheels say
        reasons.pop("python-unsupported", None)
    if "python-unsupported" in reasons:  # those builds passed every other test
        return "python-unsupported", reasons["python-unsupported"]
    for cause in _CODES:
        if cause in reasons:
            return cause, reasons[cause]
    if torch_installed:
        return None
    return "platform-unsupported", "No build exists for this system and processor."


def _finding(case: Case, backend: Backend, cause: str, reason: str) -> Finding:
    code = _CODES[cause]
    title = f"No {backend} build of torch can use {case.card.name} here"
    evidence = [reason]
    fix = _advice_without_an_upgrade(cause, case)
    cure = None
    if fix is None:
        fix, cure = _upgrade_driver(case)
    if cause == "kernel-or-firmware" and case.card.atomics_refused:
        code = "pcie-atomics-missing"
        title = f"The slot of {case.card.name} has no PCIe atomics"
        evidence.append("The kernel's log says: PCI rejects atomics.")
        fix = "Move the card to a slot that is wired to the CPU, or upgrade linux-firmware."
    elif cause == "python-unsupported":
        pythons = _pythons(case, backend)
        if pythons:
            evidence.append(f"There are wheels for CPython {', '.join(pythons)}.")
    if not case.native and backend == "vulkan":
        evidence.append("Its vendor has no build of torch for it, so it can train through Vulkan only.")
    return Finding(code, cause, "error", title, tuple(evidence), fix, cure=cure)


def _with_other_routes(finding: Finding, case: Case, machine: Machine, backend: Backend) -> Finding:
    """Soften the finding if another backend can use the card meanwhile."""
    if backend != "vulkan":
        if machine.system.os != "macos" and plan(machine, Request(backend="vulkan"), case.catalog).routes:
            return replace(finding, fix=f"{finding.fix} Until then, `{INSTALL}` trains on it through Vulkan.")
    elif case.native and not case.kernels:
        # Vulkan is only the preferred route of this card.
        candidates = plan(machine, Request(), case.catalog).candidates
        if any(candidate.backend != "cpu" for candidate in candidates):
            return replace(finding, severity="warning")
    return finding


def _pythons(case: Case, backend: Backend) -> list[str]:
    """Return the versions of Python for which some build of this backend fits the card."""
    specifiers = set()
    for build in builds_for(case.machine.system, case.catalog):
        if build.route.backend != backend:
            continue
        if isinstance(fit(build.kernels, case.card, case.machine, case.catalog), Fit):
            specifiers.add(build.python)
    versions = []
    for minor in range(8, 30):
        version = f"3.{minor}"
        if any(within(version, specifier) for specifier in specifiers):
            versions.append(version)
    return versions


def _advice_without_an_upgrade(cause: str, case: Case) -> str | None:
    """Return the fix, unless it is to install or upgrade the card's driver or runtime."""
    card = case.card
    use_cpu = f"`{INSTALL} --backend cpu` installs torch without the GPU."
    if cause == "python-unsupported":
        return f"`{INSTALL}` offers an environment with another Python; --python PATH names your own."
    if cause == "kernel-or-firmware":
        fix = "Upgrade the kernel and linux-firmware."
        if not card.indices:
            fix += (
                " If `sudo dmesg | grep kfd` says that PCI rejects atomics, move the card to a slot that is "
                "wired to the CPU."
            )
        return fix
    if cause == "driver-unresponsive":
        return "Reboot. If it happens again, `vulkaninfo --summary` shows which driver is at fault."
    if cause == "platform-unsupported" or (card.integrated and case.machine.system.l4t):
        return f"{_platform_advice(case)} {use_cpu}"
    if _has_its_last_driver(case):
        return f"This is the last driver that supports the card. {use_cpu}"
    return None


def _has_its_last_driver(case: Case) -> bool:
    arch = case.catalog.arch(case.card.arch)
    branch = (case.machine.nvidia.driver or "")[:3]
    return case.card.vendor == "nvidia" and arch is not None and arch.last_driver == branch


def _upgrade_driver(case: Case) -> tuple[str, Cure | None]:
    os = case.machine.system.os
    if os == "windows" or (os == "wsl" and case.card.vendor == "nvidia"):
        return remedies.windows_driver("Install", case), None
    if case.card.vendor == "nvidia":
        return remedies.nvidia_driver("Upgrade the driver, then reboot", case, upgrade=True), None
    component = "level-zero" if case.backend == "xpu" else "vulkan"
    return remedies.advice("Install or upgrade it", component, case), remedies.cure(component, case)


def _platform_advice(case: Case) -> str:
    system = case.machine.system
    if system.os == "macos" and system.cpu == "aarch64":
        return "Upgrade macOS."
    if system.os == "macos":
        return "The GPU may work with Linux or Windows on this Mac."
    for jetpack in case.catalog.systems.jetpack:
        if case.card.arch in jetpack.archs and (not jetpack.l4t or within(system.l4t or "", jetpack.l4t)):
            return jetpack.advice
    return "A newer system or driver may help."

"""Runs the proof with each installed framework, as it is."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import installed_targets
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.check.packages import package_findings, prove_installed_packages
from gpudoctor.check.result import CheckResult, Proof
from gpudoctor.diagnose import case_of
from gpudoctor.diagnose.package_verdicts import PACKAGE_FAILED
from gpudoctor.diagnose.ranking import rank
from gpudoctor.diagnose.summary import recorded_capabilities
from gpudoctor.model.capability import CAPABILITY_LABELS
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, Machine
from gpudoctor.plan.capabilities import find_rule, mark_emulated
from gpudoctor.proof import Verdict, card_traits, prove, says_gpu_is_busy

_OUTCOMES = {
    "failed": ("proof-failed", "failed"),
    "crashed": ("proof-crashed", "crashed"),
    "hung": ("proof-hung", "hung"),
    "wrong-results": ("proof-wrong-results", "computes wrong numbers"),
}
"""By a verdict's outcome: the finding's code, and the verb of its title."""
_UNSAFE = ("driver-unresponsive", "override-harmful", "known-bad-build", "kernel-or-firmware")
"""With these causes, running kernels can hang the card or the whole machine, and would show nothing new."""
_SETTLED_BY_A_PROOF = ("card-changed", "driver-changed", "proof-outdated")
_BUSY_FIX = (
    "Close the programs that use the GPU, then run `gpudoctor check --deep` again. "
    "Reinstalling does not free its memory."
)


def prove_installed(
    result: CheckResult, catalog: Catalog, timeout: float, on_stage: Callable[[str], None]
) -> CheckResult:
    """Return the result with a proof for each framework, and with the findings as they stand afterwards."""
    machine = result.machine
    proofs = []
    failures = []
    hang = None
    for name, installed in machine.python.installed.items():
        reason_to_skip = hang or _obstacle(installed.backend, result.findings)
        if reason_to_skip:
            proofs.append(Proof("skipped", reason_to_skip, framework=name))
            continue
        verdict = _prove(name, machine, catalog, timeout, on_stage)
        proofs.append(Proof(verdict.outcome, verdict.detail, verdict.device, name, verdict.capabilities))
        failures += _faulty_capabilities(verdict, name, installed.version)
        failures += _features_left_off(verdict, name, machine, catalog)
        if says_gpu_is_busy(verdict):
            failures.append(_busy_gpu(verdict, name))
        elif verdict.outcome != "passed":
            failures.append(_failure(verdict, name, installed.version))
        statuses = [capability.status for capability in verdict.capabilities.values()]
        if verdict.outcome == "hung" or "hung" in statuses:
            hang = f"{name} may have hung the GPU"
    if not proofs:
        proofs.append(Proof("skipped", "no framework is installed"))

    findings = result.findings
    if all(proof.outcome == "passed" for proof in proofs):
        findings = [finding for finding in findings if finding.code not in _SETTLED_BY_A_PROOF]
    if proofs[0].outcome == "passed" and not hang:
        # torch comes first, and the add-ons are its own.
        backend = _backend_to_prove(proofs[0].framework or "", machine)
        packages = prove_installed_packages(machine.python, backend, catalog, timeout, on_stage)
        proofs[0] = replace(proofs[0], packages=packages)
        findings = [finding for finding in findings if finding.code != PACKAGE_FAILED]
        failures += package_findings(packages, catalog)
    return replace(result, findings=rank([*findings, *failures]), proofs=proofs)


def _obstacle(backend: Backend, findings: list[Finding]) -> str | None:
    """Return why the proof must not be run."""
    for finding in findings:
        if finding.severity == "error" and (finding.cause in _UNSAFE or backend in finding.blocks):
            return f"fix {finding.code} first"
    return None


def _backend_to_prove(name: str, machine: Machine) -> Backend:
    """Return a framework's own backend, or the CPU on a machine without a GPU."""
    backend = machine.python.installed[name].backend
    device_is_named = backend == "vulkan" and "GPUDOCTOR_VULKAN_DEVICE" in machine.variables
    return backend if machine.gpus or device_is_named else "cpu"


def _prove(
    name: str, machine: Machine, catalog: Catalog, timeout: float, on_stage: Callable[[str], None]
) -> Verdict:
    python = machine.python
    info = frameworks_by_name(catalog)[name]
    installed = python.installed[name]
    case = case_of(machine, catalog, None if info.companions else installed.backend)
    backend = _backend_to_prove(name, machine)
    # Any of the vendor's cards will do: the diagnosis checks which of them is device 0. Under the user's
    # own override a card may report another target, so its target is not compared.
    cards = [gpu for gpu in machine.gpus if case and gpu.vendor == case.card.vendor]
    accept = card_traits(cards, installed.startup)
    accept.pop("arch", None)
    verdict = prove(
        Path(python.executable or ""),
        backend,
        accept,
        payload=info.framework.payload,
        provider=_provider(name, backend, machine, catalog),
        imports=[module for module in ("numpy", *info.companions) if module in python.packages],
        capabilities=True,
        timeout=timeout,
        on_stage=on_stage,
    )
    return replace(verdict, capabilities=mark_emulated(verdict.capabilities, backend, cards, catalog))


def _provider(name: str, backend: Backend, machine: Machine, catalog: Catalog) -> str:
    """Return the provider of the installed build's route, or else of the backend's best route."""
    own_route = installed_targets(name, machine.python, machine.system, catalog).route
    for route in (own_route, *frameworks_by_name(catalog)[name].routes):
        if route and route.backend == backend:
            return route.provider
    return ""


def _busy_gpu(verdict: Verdict, framework: str) -> Finding:
    title = f"The GPU is busy or its memory is full, so {framework} could not be proven"
    return Finding("proof-gpu-busy", "proof-failed", "error", title, (verdict.detail,), _BUSY_FIX)


def _faulty_capabilities(verdict: Verdict, framework: str, version: str) -> list[Finding]:
    """Return an error for each optional feature that gives wrong numbers, and a warning for each that fails."""
    findings = []
    for name, capability in verdict.capabilities.items():
        if not capability.is_faulty:
            continue
        label = CAPABILITY_LABELS[name]
        _, verb = _OUTCOMES[capability.status]
        title = f"{framework} {version} {verb} with {label}"
        evidence = (capability.detail,)
        if capability.status == "wrong-results":
            fix = f"`gpudoctor install {framework} --retry` turns {label} off, or finds another build."
            cure = Cure(upgrade=True, framework=framework)
            findings.append(
                Finding("proof-wrong-results", "proof-failed", "error", title, evidence, fix, cure=cure)
            )
        else:
            fix = (
                f"Avoid {label}. `gpudoctor install {framework} --retry` turns it off where that is possible."
            )
            findings.append(
                Finding("proof-capability-failed", "proof-failed", "warning", title, evidence, fix)
            )
    return findings


def _features_left_off(verdict: Verdict, framework: str, machine: Machine, catalog: Catalog) -> list[Finding]:
    """Return a hint for each absent feature that a variable may turn on, unless that has been tried or chosen."""
    installed = machine.python.installed[framework]
    was_tried = framework == DEFAULT_FRAMEWORK and bool(recorded_capabilities(machine))
    case = case_of(machine, catalog, installed.backend)
    if case is None or was_tried:
        return []
    findings = []
    for name, capability in verdict.capabilities.items():
        rule = find_rule(name, "turn-on", installed.backend, [case.card], catalog)
        if capability.status != "absent" or rule is None or rule.env.keys() & os.environ.keys():
            continue
        settings = " ".join(f"{variable}={value}" for variable, value in rule.env.items())
        title = (
            f"{framework} {installed.version} may have {CAPABILITY_LABELS[name]} for this card, but it is off"
        )
        fix = (
            f"`gpudoctor install {framework} --retry` turns it on if it gives the right numbers. "
            f"Or set {settings} yourself, and run `gpudoctor check --deep` again."
        )
        findings.append(Finding("proof-feature-off", "proof-failed", "info", title, fix=fix))
    return findings


def _failure(verdict: Verdict, framework: str, version: str) -> Finding:
    code, verb = _OUTCOMES.get(verdict.outcome, _OUTCOMES["failed"])
    title = f"{framework} {version} {verb}"
    if verdict.device:
        title += f" on {verdict.device}"
    evidence = [verdict.detail]
    # After a crash, the line before Python's own traceback is the driver's last message.
    before_traceback = verdict.log.partition("Fatal Python error")[0].strip()
    last_line = before_traceback.rpartition("\n")[2][:200]
    if last_line and verdict.outcome in ("crashed", "hung"):
        evidence.append(last_line)
    if verdict.unkillable:
        fix = "It is stuck in the driver: reboot."
        cure = None
    else:
        # Without --retry, an install trusts the receipt of an earlier proof, and changes nothing.
        command = f"gpudoctor install {framework} --retry"
        fix = f"`{command}` tries the known fixes, and then other builds until one passes."
        cure = Cure(framework=framework)
    return Finding(code, "proof-failed", "error", title, tuple(evidence), fix, cure=cure)

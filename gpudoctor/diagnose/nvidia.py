"""Faults of NVIDIA's driver."""

from collections.abc import Iterator

from gpudoctor.diagnose import remedies
from gpudoctor.diagnose.case import Case, driver_binding
from gpudoctor.model.finding import EVERY_GPU_BACKEND, Finding
from gpudoctor.model.versions import numbers


def check(case: Case) -> Iterator[Finding]:
    """Yield the reason why NVIDIA's driver is not active for the card."""
    too_old = _driver_too_old(case)
    if too_old:
        yield too_old
    elif case.machine.system.os == "linux":
        yield from _kernel_module(case)


def _driver_too_old(case: Case) -> Finding | None:
    card = case.card
    system = case.machine.system
    floor = case.catalog.first_driver(card.arch) or ""
    installed = case.machine.nvidia.library or case.machine.nvidia.driver
    if not installed or system.l4t or numbers(installed) >= numbers(floor):
        return None
    if system.os == "linux":
        fix = remedies.nvidia_driver(
            "Upgrade the driver, with its open modules, then reboot", case, upgrade=True
        )
    else:
        fix = remedies.windows_driver("Install", case)
    return Finding(
        "nvidia-driver-predates-card",
        "driver-too-old",
        "error",
        title=f"NVIDIA's driver {installed} is older than {card.name}",
        evidence=(f"the card needs branch {floor} or later",),
        fix=fix,
        blocks=EVERY_GPU_BACKEND,
    )


def _kernel_module(case: Case) -> Iterator[Finding]:
    card = case.card
    nvidia = case.machine.nvidia
    system = case.machine.system
    if card.driver not in (None, "nvidia") and not system.l4t:
        # nouveau has a Vulkan driver of its own, which is fine for those who chose it.
        if case.backend != "vulkan" or case.machine.vulkan_device(card) is None:
            yield _not_bound(case)
    elif nvidia.state == "mismatch":
        yield Finding(
            "nvidia-version-mismatch",
            "driver-mismatch",
            "error",
            title="The loaded NVIDIA module and its libraries are different versions",
            evidence=(f"module {nvidia.module or 'unknown'}, libraries {nvidia.library or 'unknown'}",),
            fix="Reboot, so that the upgraded module loads. If that does not help, reinstall the driver.",
            blocks=EVERY_GPU_BACKEND,
        )
    elif nvidia.state == "unresponsive":
        yield Finding(
            "nvidia-unresponsive",
            "driver-unresponsive",
            "error",
            title="The NVIDIA driver does not answer",
            evidence=(f"NVML: {nvidia.detail}",),
            fix=_advice_on_silence(case),
            blocks=EVERY_GPU_BACKEND,
        )
    elif _nvml_omits_card(case):
        yield _not_listed(case)


def _advice_on_silence(case: Case) -> str:
    """Return what to do about a driver that does not answer. With many cards, it may only be slow."""
    machine = case.machine
    xid_errors = "look for Xid errors with `sudo dmesg | grep -i nvrm`."
    cards = [gpu for gpu in machine.gpus if gpu.vendor == "nvidia"]
    timed_out = any(probe.name == "nvml" and probe.status == "timed-out" for probe in machine.probes)
    if timed_out and len(cards) > 1:
        return (
            f"Without persistence mode, the driver starts each of the {len(cards)} cards again for every program, "
            "which is slow. Turn it on with `sudo nvidia-smi -pm 1`, or start the nvidia-persistenced service. "
            f"If `nvidia-smi` never answers, {xid_errors}"
        )
    return f"Reboot. If it happens again, {xid_errors}"


def _nvml_omits_card(case: Case) -> bool:
    system = case.machine.system
    if system.container or system.l4t:
        return False
    return case.machine.nvidia.state == "ok" and case.card.driver == "nvidia" and not case.card.indices


def _not_listed(case: Case) -> Finding:
    card = case.card
    nvidia = case.machine.nvidia
    modules = case.catalog.db.nvidia_modules
    evidence = [f"{card.slot} is bound to driver {nvidia.driver}, but NVML does not list it"]
    fix = "`sudo dmesg | grep -i nvrm` gives the reason. On a cluster, request a GPU for the job."
    capability = numbers(card.arch or "")
    if capability:
        needs_open_modules = capability[0] >= modules.only_open_from or _on_grace(case)
        if nvidia.open_modules is False and needs_open_modules:
            evidence.append("the proprietary kernel modules are loaded, and this card needs the open ones")
            lead = "Install the driver's `-open` package in place of this one, then reboot"
            fix = remedies.nvidia_driver(lead, case)
        elif nvidia.open_modules and capability[0] < modules.open_from:
            evidence.append(
                "the open kernel modules are loaded, and they support only Turing and newer cards"
            )
            lead = "Install the driver's proprietary modules in place of the `-open` package, then reboot"
            fix = remedies.nvidia_driver(lead, case)
    return Finding(
        "nvidia-card-not-listed",
        "driver-missing",
        "error",
        title=f"The NVIDIA driver does not detect {card.name}",
        evidence=tuple(evidence),
        fix=fix,
        blocks=EVERY_GPU_BACKEND,
    )


def _on_grace(case: Case) -> bool:
    return case.catalog.systems.grace.has(case.card)


def _not_bound(case: Case) -> Finding:
    """Return the finding for a card that has no kernel driver, or one that is not NVIDIA's."""
    card = case.card
    installed = case.machine.nvidia.library
    evidence = [driver_binding(card)]
    if installed:
        code, reasons, fix = _why_not_loaded(case, installed)
        evidence.append(f"the libraries of driver {installed} are installed")
        evidence += reasons
        title = f"The NVIDIA driver is installed, but is not active for {card.name}"
    else:
        code = "nvidia-driver-missing"
        title = f"The NVIDIA driver for {card.name} is not installed"
        fix = remedies.nvidia_driver("Install the driver, then reboot", case)
        if _on_grace(case):
            evidence.append("with a Grace processor, only the driver's open kernel modules work")
    if case.machine.system.container:
        fix = f"On the host, not in this container: {fix}"
    arch = case.catalog.arch(card.arch)
    if arch and arch.last_driver:
        evidence.append(f"the last driver branch for {arch.generation} cards is {arch.last_driver}")
    return Finding(
        code,
        "driver-missing",
        "error",
        title=title,
        evidence=tuple(evidence),
        fix=fix,
        blocks=("cuda",) if case.machine.vulkan_device(card) else EVERY_GPU_BACKEND,
    )


def _why_not_loaded(case: Case, installed: str) -> tuple[str, list[str], str]:
    """Return the code, the evidence and the fix for a driver that is installed but does not have the card."""
    system = case.machine.system
    arch = case.catalog.arch(case.card.arch)
    blacklist = system.blacklisted.get("nvidia")
    evidence = []
    if arch and arch.last_driver and numbers(installed)[:1] > numbers(arch.last_driver):
        code = "nvidia-driver-dropped-card"
        lead = f"Remove it, install a driver of branch {arch.last_driver}, then reboot"
        fix = remedies.nvidia_driver(lead, case)
    elif blacklist:
        code = "nvidia-module-not-loaded"
        evidence.append(f"the module is blacklisted by {blacklist}")
        fix = "Remove that entry (with PRIME, switch away from the integrated-only mode), then reboot."
    elif system.secure_boot and not case.machine.nvidia.module:
        code = "nvidia-secure-boot"
        evidence.append("Secure Boot is on, and refuses modules that it cannot verify")
        from gpudoctor.diagnose.driver_advice import secure_boot_advice

        fix = f"{secure_boot_advice(case)} Or install your distribution's signed modules. Then reboot."
    else:
        code = "nvidia-module-not-loaded"
        fix = (
            "See why with `sudo modprobe nvidia; sudo dmesg | grep -i nvrm`. Usually the module was not built "
            "for this kernel, nouveau took the card first, or this driver does not support the card."
        )
    return code, evidence, fix

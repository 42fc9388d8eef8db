"""Faults of the kernel driver and the firmware, which no wheel can fix."""

from collections.abc import Iterator

from gpudoctor.diagnose import nvidia, remedies, systems
from gpudoctor.diagnose.case import Case, driver_binding
from gpudoctor.model.finding import EVERY_GPU_BACKEND, Finding
from gpudoctor.model.versions import numbers


def check(case: Case) -> Iterator[Finding]:
    """Yield the faults that keep the card's driver from running it."""
    card = case.card
    vendor = case.catalog.vendors.get(card.vendor)
    on_linux = case.machine.system.os == "linux"
    yield from systems.faults(case)
    if card.driver == "vfio-pci":
        yield Finding(
            "gpu-passed-through",
            "driver-missing",
            "error",
            title=f"{card.name} is reserved for virtual machines",
            evidence=(driver_binding(card),),
            fix="Remove its ID from vfio-pci.ids (kernel command line or /etc/modprobe.d), then reboot.",
            blocks=EVERY_GPU_BACKEND,
        )
    elif card.vendor == "nvidia":
        yield from nvidia.check(case)
    elif on_linux and vendor and vendor.drivers and card.driver not in (None, *vendor.drivers):
        yield _kernel_too_old(case) or _driver_not_bound(case, vendor.drivers)
    elif case.backend == "xpu":
        yield from _level_zero(case)


def _level_zero(case: Case) -> Iterator[Finding]:
    if case.machine.system.os == "windows":
        upgrade = remedies.windows_driver("If it happens again, install", case)
    else:
        upgrade = remedies.advice("If it happens again, upgrade it", "level-zero", case)
    for probe in case.machine.probes:
        if probe.name == "level-zero" and probe.status in ("crashed", "timed-out"):
            yield Finding(
                "level-zero-unresponsive",
                "driver-unresponsive",
                "error",
                title="Intel's compute runtime does not answer",
                evidence=(f"Level Zero {probe.status}: {probe.detail}",),
                fix=f"Reboot. {upgrade}",
                blocks=("xpu",),
            )


def _kernel_too_old(case: Case) -> Finding | None:
    card = case.card
    kernel = case.machine.system.kernel
    floor = next((entry.kernel for entry in case.catalog.db.kernel_floor if card.arch in entry.archs), None)
    if not (floor and kernel) or numbers(kernel) >= numbers(floor):
        return None
    return Finding(
        "kernel-predates-card",
        "kernel-or-firmware",
        "error",
        title=f"Kernel {kernel} is older than {card.name}",
        evidence=(driver_binding(card), f"it is supported from kernel {floor} on"),
        fix="Upgrade the kernel and linux-firmware, then reboot.",
        blocks=EVERY_GPU_BACKEND,
    )


def _driver_not_bound(case: Case, drivers: tuple[str, ...]) -> Finding:
    card = case.card
    system = case.machine.system
    evidence = [driver_binding(card)]
    blacklisted = [name for name in drivers if name in system.blacklisted]
    if blacklisted:
        name = blacklisted[0]
        evidence.append(f"{name} is kept from loading by {system.blacklisted[name]}")
        fix = "Remove that entry, rebuild the initramfs or the boot loader's configuration, and reboot."
    elif card.driver == "radeon":
        fix = (
            "A card of GCN 1 or 2 moves to amdgpu with `radeon.si_support=0 amdgpu.si_support=1 "
            "radeon.cik_support=0 amdgpu.cik_support=1` on the kernel's command line. An older one cannot."
        )
    else:
        evidence.append(f"kernel {system.kernel}")
        fix = (
            f"See why with `sudo dmesg | grep -E '{'|'.join(drivers)}'`. Usually the kernel or linux-firmware "
            "is older than the card."
        )
    return Finding(
        "kernel-driver-missing",
        "driver-missing",
        "error",
        title=f"The {' or '.join(drivers)} kernel driver is not active for {card.name}",
        evidence=tuple(evidence),
        fix=fix,
        blocks=EVERY_GPU_BACKEND,
    )


def cautions(case: Case) -> Iterator[Finding]:
    """Yield known trouble in the firmware, the driver or the system, which need not stop training."""
    card = case.card
    yield from systems.cautions(case)
    if case.backend != "rocm":
        return
    for entry in case.catalog.db.firmware:
        if card.arch in entry.archs and card.mes_firmware in entry.mes:
            yield Finding(
                "firmware-known-bad",
                "kernel-or-firmware",
                "warning",
                title=f"{card.name} runs firmware that is known to hang under ROCm",
                evidence=(f"its scheduler (MES) is version {card.mes_firmware:#x}", entry.text),
                fix="Install another release of linux-firmware, rebuild the initramfs, and reboot.",
            )


def pro_leftovers(case: Case, faulty: bool) -> Iterator[Finding]:
    """Yield a warning about amdgpu-pro's files, if they are loaded or the machine has another fault.

    Files that are merely present do no harm.
    """
    files = case.machine.amd.pro_files
    configured = [file for file in files if "ld.so.conf" in file]
    on_library_path = "amdgpu-pro" in case.variables.get("LD_LIBRARY_PATH", "")
    if case.card.vendor == "amd" and files and (configured or on_library_path or faulty):
        examples = ", ".join((configured or files)[:3])
        yield Finding(
            "amdgpu-pro-leftovers",
            "driver-mismatch",
            "warning",
            title="Parts of AMD's proprietary amdgpu-pro stack are installed",
            evidence=(examples, "torch does not need them, even on Radeon PRO cards"),
            fix="Unless another program needs them, run `sudo amdgpu-install --uninstall`, then reboot.",
        )

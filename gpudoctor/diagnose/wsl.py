"""Faults of WSL 2. The driver is Windows' own, so no advice here is ever a Linux kernel driver."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.diagnose import remedies, windows
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.diagnose.remedies import windows_driver
from gpudoctor.model.finding import EVERY_GPU_BACKEND, REINSTALL, Cure, Finding
from gpudoctor.model.versions import numbers

_DETECTION = "HSA_ENABLE_DXG_DETECTION"


def faults(case: Case) -> Iterator[Finding]:
    """Yield what keeps the card's runtime from reaching the Windows driver."""
    machine = case.machine
    card = case.card
    newer_driver = windows.newer_adrenalin(case)
    if card.vendor == "nvidia" and not machine.system.container:  # there, `access` knows the flags
        yield from _nvidia(case)
    elif case.backend == "xpu" and machine.intel.level_zero in ("no-loader", "no-driver"):
        yield Finding(
            "runtime-not-installed",
            "runtime-missing",
            "error",
            f"Intel's compute runtime (Level Zero) does not list {card.name}",
            ("WSL needs these libraries inside the distribution, as well as the driver on Windows",),
            remedies.advice("Install it", "level-zero", case)
            + f" `{INSTALL} --backend directml` does without.",
            ("xpu",),
            cure=remedies.cure("level-zero", case),
        )
    elif card.vendor == "amd" and newer_driver:
        yield Finding(
            "adrenalin-predates-wsl-bridge",
            "driver-too-old",
            "error",
            f"Adrenalin {card.driver_version} is too old for ROCm under WSL",
            (f"ROCm's bridge to Windows needs {newer_driver.adrenalin}",),
            f"{windows_driver('Install', case)} `{INSTALL} --backend directml` does without.",
            ("rocm",),
        )
    elif card.vendor == "amd" and case.served:
        yield from _bridge(case)


def _nvidia(case: Case) -> Iterator[Finding]:
    wsl = case.machine.wsl
    nvidia = case.machine.nvidia
    broken = case.backend == "cuda" and (nvidia.state not in (None, "ok") or nvidia.libcuda is False)
    if broken and wsl and wsl.linux_driver:
        yield _linux_driver(wsl.linux_driver, fatal=True)
    elif broken and wsl and wsl.host_cuda and nvidia.libcuda is False:
        yield Finding(
            "wsl-libraries-unlinked",
            "runtime-missing",
            "error",
            "The loader does not look in /usr/lib/wsl/lib, where Windows puts its CUDA library",
            ("libcuda.so.1 is there, but cannot be loaded by name",),
            "Run `echo /usr/lib/wsl/lib | sudo tee /etc/ld.so.conf.d/wsl.conf && sudo ldconfig`, "
            "or add that folder to LD_LIBRARY_PATH.",
            ("cuda",),
        )
    else:
        yield from windows.nvidia_libraries(case)


def _linux_driver(version: str, fatal: bool) -> Finding:
    verb = "are" if fatal else "can be"
    finding = Finding(
        "wsl-linux-driver-installed",
        "library-shadowing",
        "warning",
        title=f"NVIDIA's Linux driver {version} is installed inside WSL",
        evidence=(
            f"its libraries cannot reach the card, and {verb} loaded in place of those that Windows provides",
        ),
        fix="Remove the package that owns that libcuda (`libnvidia-compute-*` on Ubuntu), then run `sudo ldconfig`.",
    )
    if fatal:
        return replace(finding, severity="error", blocks=EVERY_GPU_BACKEND)
    return finding


def _bridge(case: Case) -> Iterator[Finding]:
    """Yield a finding if ROCm's bridge to the Windows driver, librocdxg, is missing or switched off."""
    machine = case.machine
    bridge = case.catalog.systems.rocm_bridge
    runtime = numbers(case.runtime_of("rocm") or "")
    if machine.wsl is None or not runtime:
        return
    loads_bridge = runtime >= numbers(bridge.since)
    if not loads_bridge and machine.amd.rocm:
        return  # AMD's earlier way, in which the system's ROCm has a runtime of its own for WSL
    has_bridge = runtime >= numbers(bridge.bundled) or (loads_bridge and machine.wsl.rocm_bridge)
    if has_bridge:
        yield from _bridge_off(case, on_by_default=runtime >= numbers(bridge.automatic))
        return
    evidence = f"ROCm loads librocdxg only from {bridge.since} on"
    fix = f"`{INSTALL} --upgrade` installs AMD's wheels, which include it."
    if loads_bridge:
        evidence = "librocdxg is not installed"
        fix += " Or install rocdxg-roct from https://github.com/ROCm/librocdxg/releases."
    yield Finding(
        "wsl-rocm-bridge-missing",
        "runtime-missing",
        "error",
        title=f"This ROCm build has no bridge to the Windows driver of {case.card.name}",
        evidence=(evidence,),
        fix=fix,
        cure=Cure(upgrade=True),
    )


def _bridge_off(case: Case, on_by_default: bool) -> Iterator[Finding]:
    value = case.variables.get(_DETECTION)
    if value == "1" or (value is None and on_by_default):
        return
    evidence = f"it is {value!r}"
    cure = None
    if value is None:
        evidence = "it is not set"
        cure = REINSTALL
    yield Finding(
        "wsl-rocm-bridge-off",
        "devices-hidden",
        "error",
        title=f"ROCm does not look for the card without {_DETECTION}=1",
        evidence=(evidence,),
        fix=f"Run `export {_DETECTION}=1`.",
        cure=cure,
    )


def cautions(case: Case) -> Iterator[Finding]:
    """Yield a warning if NVIDIA's Linux driver is installed inside WSL, though CUDA works for now."""
    machine = case.machine
    if machine.wsl and machine.wsl.linux_driver and case.backend == "cuda" and not machine.system.container:
        yield _linux_driver(machine.wsl.linux_driver, fatal=False)

"""Faults of Windows and of its graphics drivers, which WSL depends on too."""

from collections.abc import Iterator

from gpudoctor.catalog.systems import AmdDriver
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.diagnose.remedies import windows_driver
from gpudoctor.model.finding import EVERY_GPU_BACKEND, Finding
from gpudoctor.model.versions import numbers, within

_LONGEST_PATH = 259
_LONGEST_IN_TORCH = 170


def faults(case: Case) -> Iterator[Finding]:
    """Yield what keeps Windows or the card's driver from running the card."""
    card = case.card
    machine = case.machine
    if card.problem:
        advice = case.catalog.systems.device_problems.get(card.problem)
        yield Finding(
            "windows-device-stopped",
            "driver-missing",
            "error",
            f"Windows reports a problem with {card.name}",
            (f"Device Manager shows code {card.problem} for it",),
            advice or windows_driver("Reinstall", case),
            EVERY_GPU_BACKEND,
        )
    elif card.driver == "":
        yield Finding(
            "windows-driver-missing",
            "driver-missing",
            "error",
            f"{card.name} has no driver from its vendor",
            ("Windows runs it as a basic display, or not at all",),
            windows_driver("Install", case),
            EVERY_GPU_BACKEND,
        )
    elif card.vendor == "nvidia":
        yield from nvidia_libraries(case)
    elif case.backend == "xpu" and machine.intel.level_zero in ("no-loader", "no-driver"):
        yield Finding(
            "runtime-not-installed",
            "runtime-missing",
            "error",
            f"The driver of {card.name} has no Level Zero",
            (f"driver {card.driver_version or 'unknown'}; one from the computer's maker can lack it",),
            windows_driver("Install", case),
            ("xpu",),
        )
    for probe in machine.probes:
        if probe.name != "dxgi" or probe.status != "timed-out":
            continue
        yield Finding(
            "directx-unresponsive",
            "driver-unresponsive",
            "error",
            "DirectX does not answer",
            (f"DXGI: {probe.detail}",),
            f"Reboot. {windows_driver('If it happens again, reinstall', case)}",
            EVERY_GPU_BACKEND,
        )


def nvidia_libraries(case: Case) -> Iterator[Finding]:
    """Yield the faults of the libraries that NVIDIA's Windows driver provides."""
    nvidia = case.machine.nvidia
    if case.backend != "cuda":
        return
    if nvidia.libcuda is False:
        library = "libcuda.so.1" if case.machine.system.os == "wsl" else "nvcuda.dll"
        yield Finding(
            "nvidia-libraries-missing",
            "runtime-missing",
            "error",
            f"The driver of {case.card.name} has no CUDA library",
            (f"{library} cannot be loaded",),
            windows_driver("Install", case),
            ("cuda",),
        )
    elif nvidia.state == "mismatch":
        yield Finding(
            "nvidia-version-mismatch",
            "driver-mismatch",
            "error",
            "NVIDIA's driver and its libraries are different versions",
            (f"NVML: {nvidia.detail}",),
            f"Restart Windows. {windows_driver('If that does not help, reinstall', case)}",
            EVERY_GPU_BACKEND,
        )
    elif nvidia.state not in (None, "ok"):
        yield Finding(
            "nvidia-unresponsive",
            "driver-unresponsive",
            "error",
            "The NVIDIA driver does not answer",
            (f"NVML: {nvidia.detail or nvidia.state}",),
            f"Restart Windows. {windows_driver('If it happens again, reinstall', case)}",
            EVERY_GPU_BACKEND,
        )


def newer_adrenalin(case: Case) -> AmdDriver | None:
    """Return the driver that the installed ROCm, or else the newest, asks for, if the card's is older."""
    card = case.card
    if case.backend != "rocm" or card.driver_edition != "Adrenalin":
        return None
    runtime = case.runtime_of("rocm")
    unmet = []
    for floor in case.catalog.systems.amd_driver:
        applies = floor.os == case.machine.system.os and (not runtime or within(runtime, floor.rocm))
        if applies and numbers(card.driver_version or "") < numbers(floor.adrenalin):
            unmet.append(floor)
    return max(unmet, key=lambda floor: numbers(floor.adrenalin), default=None)


def cautions(case: Case) -> Iterator[Finding]:
    """Yield known trouble with this Windows or its driver, which need not stop training."""
    card = case.card
    system = case.machine.system
    for floor in case.catalog.systems.windows_floor:
        if floor.backend == case.backend and system.windows and system.windows < floor.build:
            yield Finding(
                "windows-too-old",
                "platform-unsupported",
                "warning",
                f"The {floor.backend} builds are made for {floor.title} and later",
                (f"this is build {system.windows} of Windows",),
                f"Upgrade Windows. Meanwhile `{INSTALL}` tries them, and moves on to another backend if they fail.",
            )
    if case.backend == "rocm" and card.driver_edition == "PRO":
        yield Finding(
            "amd-pro-edition",
            "driver-mismatch",
            "warning",
            f"{card.name} runs PRO Edition {card.driver_version}, and AMD validates ROCm on Adrenalin",
            ("ROCm may still work; the install tests it",),
            windows_driver("If ROCm fails, install", case),
        )
    if system.os == "windows":
        yield from _outside_wsl(case)


def _outside_wsl(case: Case) -> Iterator[Finding]:
    card = case.card
    system = case.machine.system
    python = case.machine.python
    floor = newer_adrenalin(case)
    if floor:
        yield Finding(
            "adrenalin-old",
            "driver-too-old",
            "warning",
            f"Adrenalin {card.driver_version} is older than ROCm's wheels expect",
            (f"AMD validates them on {floor.adrenalin} and later",),
            windows_driver("Install", case),
        )
    if system.visual_cpp is False and python.kind != "conda":
        yield Finding(
            "visual-cpp-missing",
            "runtime-missing",
            "warning",
            "Microsoft's Visual C++ runtime is not installed",
            ("msvcp140.dll cannot be loaded, and without it `import torch` ends in WinError 126",),
            "Install https://aka.ms/vs/17/release/vc_redist.x64.exe.",
        )
    too_deep = len(python.site_packages or "") + _LONGEST_IN_TORCH > _LONGEST_PATH
    if system.long_paths is False and too_deep and python.torch is None:
        yield Finding(
            "windows-long-paths-off",
            "environment-locked",
            "warning",
            "This environment's path is too long for Windows' limit of 260 characters",
            (f"its site-packages alone takes {len(python.site_packages or '')}",),
            "Make the environment in a shorter folder, or switch on long paths in Settings, under System, Advanced.",
        )

"""A Machine in a few labelled lines, and its GPUs as the JSON interface shows them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.capability import Capability, describe_capabilities
from gpudoctor.model.machine import UNKNOWN_MODEL, Gpu, Machine
from gpudoctor.model.versions import is_same_version
from gpudoctor.payloads.hiding import MARKER
from gpudoctor.plan.fit import is_target_name
from gpudoctor.plan.variables import script_variables
from gpudoctor.text import format_size

_MOST_GPU_ROWS = 4


def gpu_as_json(gpu: Gpu, catalog: Catalog) -> dict[str, Any]:
    """Return the card as the JSON interface shows it."""
    arch = catalog.arch(gpu.arch)
    return {
        "name": gpu.name,
        "vendor": gpu.vendor,
        "pci_id": gpu.pci_id,
        "arch": gpu.arch if is_target_name(gpu.arch) else None,
        "arch_source": gpu.arch_source,
        "generation": arch.generation if arch else None,
        "integrated": gpu.integrated,
        "memory_mib": gpu.memory_mib,
        "shared_memory_mib": gpu.shared_memory_mib,
        "slot": gpu.slot,
        "driver": gpu.driver,
    }


def recorded_capabilities(machine: Machine) -> dict[str, Capability]:
    """Return the optional features on torch's receipt, unless that build has been changed since."""
    python = machine.python
    if python.last_install is None:
        return {}
    for name, recorded in python.last_install.packages.items():
        if not is_same_version(recorded, python.packages.get(name, "")):
            return {}
    return python.last_install.capabilities


def summarise(
    machine: Machine, catalog: Catalog, capabilities: dict[str, Capability] | None = None
) -> list[tuple[str, str]]:
    """Return a label and a line for each part of the machine that there is something to say about.

    `capabilities` are shown in place of the recorded ones.
    """
    if capabilities is None:
        capabilities = recorded_capabilities(machine)
    rows = [("GPU", line) for line in describe_gpus(machine, catalog)]
    rows += [
        ("Driver", describe_drivers(machine)),
        ("Runtimes", describe_runtimes(machine)),
        ("System", describe_system(machine)),
        ("Python", describe_python(machine)),
        ("torch", describe_torch(machine, catalog)),
        ("Features", describe_capabilities(capabilities)),
        ("Others" if machine.python.torch else "Installed", describe_other_frameworks(machine)),
        ("Variables", describe_variables(machine)),
    ]
    rows += [("Tuned", line) for line in describe_tuned(machine)]
    return [(label, text) for label, text in rows if text]


def describe_gpus(machine: Machine, catalog: Catalog) -> list[str]:
    """Return a line for each kind of card, and at least one line."""
    if not machine.gpus:
        return ["unknown" if machine.described else "none"]
    counts = Counter(_card(gpu, catalog) for gpu in machine.gpus)
    lines = []
    for card, count in counts.items():
        if count == 1:
            lines.append(card)
        else:
            lines.append(f"{count} x {card}")
    if len(lines) > _MOST_GPU_ROWS:
        shown = lines[: _MOST_GPU_ROWS - 1]
        return [*shown, f"and {len(lines) - len(shown)} more kinds; --json lists them"]
    return lines


def _card(gpu: Gpu, catalog: Catalog) -> str:
    arch = catalog.arch(gpu.arch)
    facts = []
    if is_target_name(gpu.arch):
        facts.append(gpu.arch)
    elif arch:
        facts.append(arch.generation)
    elif gpu.arch_source == UNKNOWN_MODEL:
        facts.append("unknown model")
    if gpu.integrated:
        facts.append("integrated")
        if gpu.shared_memory_mib and gpu.usable_memory_mib:
            facts.append(f"can use {format_size(gpu.usable_memory_mib << 20)}")
    elif gpu.memory_mib:
        facts.append(format_size(gpu.memory_mib << 20))
    details = ", ".join(fact for fact in facts if fact and fact not in gpu.name)
    return _with_detail(gpu.name, details)


def _with_detail(text: str, detail: str) -> str:
    if detail:
        return f"{text} ({detail})"
    return text


def describe_drivers(machine: Machine) -> str:
    """Return the cards' drivers, each named once."""
    return ", ".join(dict.fromkeys(_drivers(machine)))


def describe_runtimes(machine: Machine) -> str:
    """Return the system's GPU libraries, such as Vulkan and ROCm."""
    return ", ".join(dict.fromkeys(_runtimes(machine)))


def _drivers(machine: Machine) -> Iterator[str]:
    nvidia = machine.nvidia
    for gpu in machine.gpus:
        if gpu.vendor == "nvidia" and nvidia.driver and gpu.driver in (None, "nvidia"):
            driver = f"NVIDIA {nvidia.driver}"
            if nvidia.cuda:
                driver += f" (up to CUDA {nvidia.cuda})"
            yield driver
        elif gpu.driver_version:
            yield f"{gpu.driver_edition or 'Windows driver'} {gpu.driver_version}"
        elif gpu.driver is not None:
            yield gpu.driver or "none"


def _runtimes(machine: Machine) -> Iterator[str]:
    for device in map(machine.vulkan_device, machine.gpus):
        if device:
            yield _with_detail(f"Vulkan {device.api}", device.driver.partition(" (")[0])
    if machine.amd.rocm:
        yield f"system ROCm {machine.amd.rocm}"
    if machine.nvidia.toolkit:
        yield f"CUDA toolkit {machine.nvidia.toolkit}"
    if machine.intel.level_zero == "ok":
        yield "Level Zero"


def describe_system(machine: Machine) -> str:
    """Return the operating system, the processor and the kernel."""
    system = machine.system
    facts = [system.title or system.os, system.cpu]
    if system.kernel:
        facts.append(f"kernel {system.kernel}")
    if system.container:
        facts.append(f"in a {system.container} container")
    return ", ".join(filter(None, facts))


def describe_python(machine: Machine) -> str:
    """Return the Python's version and its environment."""
    python = machine.python
    for probe in machine.probes:
        if probe.name == "python" and probe.status != "ok":
            return f"{python.executable} (does not start)"
    if python.kind != "new":
        return f"{python.version}, {python.kind} at {python.prefix}"
    if machine.described:
        return python.version
    return f"{python.version}, no environment yet (./.venv)"


def describe_other_frameworks(machine: Machine) -> str:
    """Return the installed frameworks other than torch, with their versions and backends."""
    python = machine.python
    parts = []
    for installed in python.frameworks.values():
        parts.append(f"{installed.package} {installed.version} ({installed.backend})")
    for name, host in python.front_ends.items():
        parts.append(f"{name} {python.packages.get(name)} (on {host})")
    return ", ".join(parts)


def describe_torch(machine: Machine, catalog: Catalog) -> str:
    """Return torch's version and backend, and the versions of the packages that go with it."""
    python = machine.python
    if python.torch is None:
        if python.prefix and not python.frameworks:
            return "not installed"
        return ""
    parts = [f"{python.torch.version} ({python.torch.backend})"]
    for name in (*frameworks_by_name(catalog)["torch"].companions, "torchvulkan", "numpy"):
        if name in python.packages:
            parts.append(f"{name} {python.packages[name]}")
    return ", ".join(parts)


def describe_variables(machine: Machine) -> str:
    """Return the GPU variables that a script in this environment sees."""
    assignments = []
    for name, value in script_variables(machine, machine.python.startup).items():
        if not name.endswith(("PATH", "HOME")) and name != MARKER:
            assignments.append(f"{name}={value}")
    return " ".join(assignments)


def describe_tuned(machine: Machine) -> list[str]:
    """Return a line for each setting that `gpudoctor tune` has kept: its gain, or why it does not apply."""
    lines = []
    for setting in machine.python.tuned:
        remark = setting.detail
        if setting.status == "overridden":
            remark = "off, because a variable of yours decides"
        elif setting.status == "lapsed":
            remark = "off, because the build, card or driver has changed; run `gpudoctor tune` again"
        lines.append(f"{setting.name}={setting.value}: {remark}")
    return lines

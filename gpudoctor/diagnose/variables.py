"""Variables that hide the card, pick the wrong one, or make it pose as another."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gpudoctor.catalog import gfx
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.model.finding import REINSTALL, Finding
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.versions import numbers
from gpudoctor.payloads.hiding import HIP, set_by_hook
from gpudoctor.plan.fit import overrides_for
from gpudoctor.plan.variables import OVERRIDE, effective_variables

_PER_NODE_SINCE = (6, 3)
"""The first ROCm that reads an override for a single node."""
_LEVEL_ZERO_FILTERS = {
    "ZE_AFFINITY_MASK": r"(\d{1,9}(?:,\d{1,9})*)",
    "ONEAPI_DEVICE_SELECTOR": r"level_zero:(\d{1,9}(?:,\d{1,9})*)",
}


def check(case: Case) -> Iterator[Finding]:
    """Yield the faults of the variables that the card's backend reads."""
    if case.backend in ("cuda", "rocm"):
        yield from _hidden(case)
    if case.backend == "rocm":
        yield from _override(case)
    if case.backend == "xpu":
        yield from _hidden_from_level_zero(case)
    if case.backend == "vulkan":
        yield from _hidden_from_bridge(case)


def _hidden_from_bridge(case: Case) -> Iterator[Finding]:
    name = bridge_switch(case.machine)
    if name:
        yield Finding(
            "bridge-switched-off",
            "devices-hidden",
            "error",
            title=f"{name}={case.variables[name]!r} hides the GPU from scripts that ask for cuda",
            evidence=set_in(case.machine, name),
            fix=removal(case.machine, name),
        )


def bridge_switch(machine: Machine) -> str | None:
    """Return the variable that keeps an installed Vulkan bridge from showing any card."""
    startup = machine.python.startup
    if not (startup and startup.bridge):
        return None
    variables = effective_variables(machine.variables, startup)
    for switch in ("GPUDOCTOR_HOOK", "GPUDOCTOR_BRIDGE"):
        if variables.get(switch) == "0":
            return switch
    wanted = variables.get("GPUDOCTOR_VULKAN_DEVICE", "").strip().lower()
    count = _count_bridged_devices(machine, wanted)
    if wanted and machine.vulkan.devices and not count:
        return "GPUDOCTOR_VULKAN_DEVICE"
    first = variables.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if not first.isdecimal() or (count and numbers(first) >= (count,)):
        return "CUDA_VISIBLE_DEVICES"
    return None


def _count_bridged_devices(machine: Machine, wanted_name: str) -> int:
    """Return how many devices the bridge shows. A card that two drivers list counts once."""
    listed: Counter[str] = Counter()
    for device in machine.vulkan.devices:
        is_shown = wanted_name in device.name.lower() if wanted_name else device.kind != "cpu"
        if is_shown:
            listed[device.pci_id] += 1
    cards = Counter(gpu.pci_id for gpu in machine.gpus)
    return sum(min(count, cards[pci_id] or count) for pci_id, count in listed.items())


def set_in(machine: Machine, *names: str) -> tuple[str, ...]:
    """Return evidence of where the variables get their values."""
    evidence = []
    for name in names:
        places = machine.origins.get(name)
        if places:
            evidence.append(f"{name} is set in {' and '.join(places[:3])}")
    return tuple(evidence)


def unset_command(machine: Machine, *names: str) -> str:
    """Return the command that unsets the variables in the machine's shell, between backticks."""
    if machine.system.os == "windows":
        items = ", ".join(f"Env:{name}" for name in names)
        return f"`Remove-Item {items}` in PowerShell"
    return f"`unset {' '.join(names)}`"


def removal(machine: Machine, *names: str, masked_by: str | None = None) -> str:
    """Return advice on removing the variables for good. `masked_by` is a command that would mask them."""
    places: list[str] = []
    for name in names:
        places += machine.origins.get(name, ())
    if any("conda-meta" in place for place in places):
        for_good = f"`conda env config vars unset {' '.join(names)}`"
    elif not places:
        for_good = "remove it from whatever sets it"
    elif machine.system.os == "windows":
        for_good = "delete it there"
    else:
        for_good = "delete that line"
    advice = f"Run {unset_command(machine, *names)} and {for_good}"
    if masked_by:
        advice += f", or let `{masked_by}` ignore it inside this environment"
    return f"{advice}."


def override_in_force(card: Gpu, rocm: str | None, variables: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the name and value of the override that the card obeys: its own node's, or else the global one."""
    names = [OVERRIDE]
    runtime = numbers(rocm or "")
    if not runtime or runtime >= _PER_NODE_SINCE:
        index = card.indices[0] if card.indices else 0
        names.insert(0, f"{OVERRIDE}_{card.kfd_node or index + 1}")
    for name in names:
        if name in variables:
            return name, variables[name]
    return None


def _hidden(case: Case) -> Iterator[Finding]:
    machine = case.machine
    selection = case.visible(case.card.vendor)
    if selection is None:
        return
    names = list(selection.variables)
    settings = " and ".join(f"{name}={value!r}" for name, value in selection.variables.items())
    origins = set_in(machine, *names)
    rocr = selection.variables.get("ROCR_VISIBLE_DEVICES")
    hip = selection.variables.get("HIP_VISIBLE_DEVICES")
    is_the_users = any(name in machine.variables for name in names)
    if not selection.gpus and not is_the_users:
        yield Finding(
            "gpu-index-out-of-range",
            "devices-hidden",
            "error",
            title=f"{settings} hides every GPU",
            evidence=("the start-up hook sets it, and the cards have changed since the install",),
            fix=INSTALL,
            cure=REINSTALL,
        )
    elif not selection.gpus:
        title = f"{settings} hides every GPU"
        evidence = (_numbering(case, len(names)), *origins)
        if selection.switched_off:
            yield Finding(
                "gpus-switched-off",
                "devices-hidden",
                "error",
                title,
                evidence,
                fix=removal(machine, *names),
                blocks=(case.backend,),
            )
        else:
            yield Finding(
                "gpu-index-out-of-range",
                "devices-hidden",
                "error",
                title,
                evidence,
                fix=removal(machine, *names, masked_by=INSTALL),
                cure=REINSTALL,
            )
    elif rocr and hip and hip.count(",") > rocr.count(","):
        yield Finding(
            "gpu-filters-conflict",
            "devices-hidden",
            "error",
            title=f"{settings} contradict each other",
            evidence=("torch refuses a second list that is longer than the first", *origins),
            fix=removal(machine, "HIP_VISIBLE_DEVICES"),
        )


def _numbering(case: Case, filters: int) -> str:
    unfiltered = replace(case, variables={}).visible(case.card.vendor)
    count = sum(len(gpu.indices) for gpu in unfiltered.gpus) if unfiltered else 0
    is_translated = HIP in set_by_hook(case.variables)
    if is_translated:
        return "it counts from 0 among the cards that this environment does not hide"
    text = f"the GPUs are numbered 0 to {count - 1}"
    if count == 1:
        text = "the only GPU is number 0"
    if filters > 1:
        text += "; the second variable counts only the GPUs that the first leaves visible"
    return text


def _hidden_from_level_zero(case: Case) -> Iterator[Finding]:
    """Yield only values that can name no card, since Level Zero's order of devices is not known here."""
    machine = case.machine
    tiles = 0
    for gpu in machine.gpus:
        if gpu.vendor == "intel":
            tiles += 2 if gpu.arch == "pvc" else 1
    for name, index_list in _LEVEL_ZERO_FILTERS.items():
        value = case.variables.get(name, "")
        listed = re.fullmatch(index_list, value)
        out_of_range = listed and min(map(int, listed[1].split(","))) >= tiles
        if out_of_range or re.fullmatch(r"(\*|opencl):cpu", value):
            yield Finding(
                "gpu-index-out-of-range",
                "devices-hidden",
                "error",
                title=f"{name}={value!r} hides every GPU",
                evidence=("the GPUs are Level Zero's, numbered from 0", *set_in(machine, name)),
                fix=removal(machine, name),
                blocks=("xpu",),
            )


def _override(case: Case) -> Iterator[Finding]:
    card = case.card
    setting = override_in_force(card, case.runtime_of("rocm"), case.variables)
    if setting is None:
        return
    name, value = setting
    target = gfx.from_override(value)
    if target is None:
        code = "override-malformed"
        title = f"{name}={value!r} stops ROCm from starting"
        evidence = "the value must be three numbers, such as 10.3.0"
    elif card.arch and target not in _safe_targets(case):
        code = "override-wrong-target"
        title = f"{name}={value} makes {card.name} run another GPU's code"
        evidence = f"the card is {card.arch}; the override says {target}"
    else:
        return
    yield Finding(
        code,
        "override-harmful",
        "error",
        title,
        evidence=(evidence, *set_in(case.machine, name)),
        fix=removal(case.machine, name, masked_by=INSTALL),
        cure=REINSTALL,
    )


def _safe_targets(case: Case) -> list[str | None]:
    """Return the targets whose code the card can run: its own, and those of its known overrides."""
    torch = case.machine.python.torch
    line = ""
    if torch and torch.backend == "rocm":
        line = torch.version.partition("+")[2]
    targets = [case.card.arch]
    for override in overrides_for(case.card, line, case.catalog):
        targets.append(override.runs_as)
    return targets


def vulkan_drivers(case: Case) -> Iterator[Finding]:
    """Yield a finding if a variable replaces the Vulkan loader's list of drivers and leaves out the card's."""
    machine = case.machine
    names = [name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if case.variables.get(name)]
    card_is_unlisted = machine.vulkan.status == "ok" and not machine.vulkan_device(case.card)
    if names and case.backend == "vulkan" and card_is_unlisted:
        yield Finding(
            "vulkan-drivers-hidden",
            "devices-hidden",
            "error",
            title=f"{names[0]} names no Vulkan driver for {case.card.name}",
            evidence=(f"it is {case.variables[names[0]]}", *set_in(machine, *names)),
            fix=removal(machine, *names),
        )

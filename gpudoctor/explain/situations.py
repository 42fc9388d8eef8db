"""The states of a machine that take more than a look-up to tell. Signatures name them as `is:NAME`.

Each function returns a line of evidence if it holds, and None if it does not or if nobody knows.
"""

from collections.abc import Callable

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.builds import installed_torch_targets
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.diagnose import drift
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.versions import numbers
from gpudoctor.plan.cards import has_native_build
from gpudoctor.plan.fit import Misfit, fit, overrides_for
from gpudoctor.plan.variables import OVERRIDE
from gpudoctor.plan.visibility import FILTERS, visible_gpus

_SELECTORS = ("NVIDIA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_OFTEN_LEFT_OUT = ("sm_[356]?", "sm_70", "sm_1??")


def main_cards(machine: Machine) -> list[Gpu]:
    """Return the cards that someone would train on: the discrete ones, if there are any."""
    return [gpu for gpu in machine.gpus if not gpu.integrated] or list(machine.gpus)


def _probed(machine: Machine, _catalog: Catalog) -> str | None:
    if machine.gpus and not machine.described:
        return "`gpudoctor check` sees no sign of it"
    return None


def _without_gpu(machine: Machine, _catalog: Catalog) -> str | None:
    if machine.gpus or machine.described:
        return None
    return "no GPU was found on this machine"


def _container(machine: Machine, _catalog: Catalog) -> str | None:
    if machine.system.container:
        return f"this is a {machine.system.container} container"
    return None


def _hiding(machine: Machine, _catalog: Catalog) -> str | None:
    """A variable may hide every card: it does not start with the first one."""
    for name in (*_suspect_filters(machine), *_SELECTORS):
        value = machine.variables.get(name)
        if value is None:
            continue
        first = value.split(",")[0].strip()
        shows_all = name == "NVIDIA_VISIBLE_DEVICES" and first == "all"
        if first != "0" and not shows_all:
            return f"{name}={value!r}"
    selector = machine.variables.get("ONEAPI_DEVICE_SELECTOR", "")
    if selector.endswith(":cpu"):
        return f"ONEAPI_DEVICE_SELECTOR={selector!r}"
    return None


def _suspect_filters(machine: Machine) -> list[str]:
    """Return the variables that leave a vendor without a card, or all such variables if the cards are unknown."""
    names: list[str] = []
    cards_are_known = False
    for vendor in FILTERS:
        selection = visible_gpus(vendor, machine.gpus, machine.variables)
        if selection:
            cards_are_known = True
            if not selection.gpus:
                names += selection.variables
    if not cards_are_known:
        for alternatives in FILTERS["amd"]:
            names += alternatives
    return names


def _discrete(machine: Machine, _catalog: Catalog) -> str | None:
    for gpu in machine.gpus:
        if not gpu.integrated:
            return f"the card is {gpu.name}"
    return None


def _igpu_beside(machine: Machine, _catalog: Catalog) -> str | None:
    vendors_with_a_card = {gpu.vendor for gpu in machine.gpus if not gpu.integrated}
    for gpu in machine.gpus:
        if not gpu.integrated or gpu.vendor not in vendors_with_a_card:
            continue
        selection = visible_gpus(gpu.vendor, machine.gpus, machine.variables)
        if selection is None or gpu in selection.gpus:
            return f"the integrated {gpu.name} is visible beside the discrete card"
    return None


def _igpu_first(machine: Machine, catalog: Catalog) -> str | None:
    if not _igpu_beside(machine, catalog):
        return None
    for card in main_cards(machine):
        selection = visible_gpus(card.vendor, machine.gpus, machine.variables)
        if selection and selection.gpus and selection.gpus[0].integrated:
            return f"device 0 is the integrated {selection.gpus[0].name}"
    return None


def _overridable(machine: Machine, catalog: Catalog) -> str | None:
    """An override would let the card run a related target's code, which every build has, and is not set."""
    if machine.system.os != "linux":
        return None  # the runtimes of Windows and WSL ignore the variable
    current = gfx.from_override(machine.variables.get(OVERRIDE, ""))
    for card in main_cards(machine):
        for override in overrides_for(card, "", catalog):
            if override.runs_as != current:
                value = gfx.to_override(override.runs_as)
                return f"the card is {card.arch}, and runs {override.runs_as} code with {OVERRIDE}={value}"
    return None


def _unsafe_override(machine: Machine, catalog: Catalog) -> str | None:
    """The override names neither a card's own target nor a safe relative, as far as the cards are known."""
    value = machine.variables.get(OVERRIDE)
    if value is None:
        return None
    target = gfx.from_override(value)
    cards = [card for card in main_cards(machine) if card.vendor == "amd"]
    if cards and all(_can_run(card, target, catalog) for card in cards):
        return None
    return f"{OVERRIDE}={value}"


def _can_run(card: Gpu, target: str | None, catalog: Catalog) -> bool:
    return target == card.arch or any(entry.runs_as == target for entry in overrides_for(card, "", catalog))


def _abandoned(machine: Machine, catalog: Catalog) -> str | None:
    cards = [card for card in main_cards(machine) if catalog.arch(card.arch)]
    if cards and not any(has_native_build(card, machine, catalog) for card in cards):
        return f"its vendor has no build of torch for {cards[0].name} on this system"
    return None


def _build_fits(machine: Machine, catalog: Catalog) -> str | None:
    torch = machine.python.torch
    cards = main_cards(machine)
    if torch is None or not cards:
        return None
    kernels = installed_torch_targets(torch, machine.system, catalog)
    if not kernels.targets:
        return None
    override_target = gfx.from_override(machine.variables.get(OVERRIDE, ""))
    for card in cards:
        if not card.arch:
            return None
        result = fit(kernels, card, machine, catalog)
        if isinstance(result, Misfit) or (result.override and result.override.runs_as != override_target):
            return None
    return f"torch {torch.version} has code for {cards[0].name}"


def _often_left_out(machine: Machine, catalog: Catalog) -> str | None:
    """An NVIDIA card that many builds leave out, and no sign that the installed one has it."""
    for card in main_cards(machine):
        if matches_any(card.arch, _OFTEN_LEFT_OUT) and not _build_fits(machine, catalog):
            return f"many builds have no code for {card.name}"
    return None


def _proven(machine: Machine, _catalog: Catalog) -> str | None:
    """The receipt says that this build trained on this card, and neither has changed."""
    receipt = machine.python.last_install
    if not receipt or not receipt.proven_on or receipt.backend == "cpu" or machine.described:
        return None
    if any(finding.severity != "info" for finding in drift.check(machine)):
        return None
    return f"this build trained on this card on {receipt.date}"


def _driver_runs(machine: Machine, _catalog: Catalog) -> str | None:
    """NVIDIA's driver has told its version."""
    if machine.nvidia.driver and machine.nvidia.state in (None, "ok"):
        return f"driver {machine.nvidia.driver} answers"
    return None


def _driver_runs_cuda(major: int, machine: Machine, catalog: Catalog) -> str | None:
    driver = machine.nvidia.driver
    needed = catalog.minimum_driver(major, machine.system.os)
    if driver and needed and numbers(driver) >= numbers(needed):
        return f"driver {driver} runs CUDA {major}"
    return None


def _driver_current(machine: Machine, catalog: Catalog) -> str | None:
    """NVIDIA's driver runs the newest major version of CUDA, and no other vendor's card is in question."""
    if any(card.vendor != "nvidia" for card in main_cards(machine)):
        return None
    return _driver_runs_cuda(max(floor.major for floor in catalog.db.cuda_floor), machine, catalog)


def _driver_suffices(machine: Machine, catalog: Catalog) -> str | None:
    """NVIDIA's driver runs the CUDA of the installed torch."""
    torch = machine.python.torch
    if torch is None or torch.backend != "cuda" or not numbers(torch.runtime or ""):
        return None
    return _driver_runs_cuda(numbers(torch.runtime or "")[0], machine, catalog)


def _no_library_path(machine: Machine, _catalog: Catalog) -> str | None:
    """This Linux was probed, and no variable puts other libraries first."""
    has_path = any(name in machine.variables for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"))
    if machine.described or has_path or machine.system.os != "linux" or not machine.gpus:
        return None
    return "LD_LIBRARY_PATH is not set"


def _has_device_package(machine: Machine, _catalog: Catalog) -> str | None:
    """AMD's package with torch's code for the card is installed."""
    for card in main_cards(machine):
        package = f"amd-torch-device-{card.arch}"
        if package in machine.python.packages:
            return f"{package} is installed"
    return None


SITUATIONS: dict[str, Callable[[Machine, Catalog], str | None]] = {
    "probed": _probed,
    "without-gpu": _without_gpu,
    "container": _container,
    "hiding": _hiding,
    "discrete": _discrete,
    "igpu-beside": _igpu_beside,
    "igpu-first": _igpu_first,
    "overridable": _overridable,
    "posing": _unsafe_override,
    "abandoned": _abandoned,
    "build-fits": _build_fits,
    "at-the-edge": _often_left_out,
    "proven": _proven,
    "no-library-path": _no_library_path,
    "driver-runs": _driver_runs,
    "driver-current": _driver_current,
    "driver-suffices": _driver_suffices,
    "device-package-installed": _has_device_package,
}

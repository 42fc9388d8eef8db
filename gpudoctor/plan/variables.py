"""The variables that a build needs on a machine, and those of the user's that would defeat it."""

from collections.abc import Mapping, Sequence

import msgspec

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.builds import Build
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import Gpu, Machine, Startup
from gpudoctor.payloads import hook
from gpudoctor.payloads.hiding import HIP, ROCR
from gpudoctor.plan.fit import Fit, overrides_for
from gpudoctor.plan.visibility import FILTERS, unfiltered_devices, visible_gpus

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def effective_variables(
    variables: Mapping[str, str], startup: Startup | None, card_order: Sequence[str] = ()
) -> dict[str, str]:
    """Return the variables after a start-up hook has acted on them."""
    result = dict(variables)
    if startup and variables.get("GPUDOCTOR_HOOK") != "0":
        hook.apply(result, msgspec.structs.asdict(startup), card_order)
    return result


def script_variables(machine: Machine, startup: Startup | None) -> dict[str, str]:
    """Return the variables as a script sees them. On Linux, the hook first looks at which cards are there."""
    if startup is None or machine.system.os != "linux" or machine.described:
        return effective_variables(machine.variables, startup)
    present = {gpu.pci_id for gpu in machine.gpus}
    if not present.issuperset(startup.slots.values()):
        return dict(machine.variables)
    return effective_variables(machine.variables, startup, _amd_card_order(machine))


def _amd_card_order(machine: Machine) -> tuple[str, ...]:
    return tuple(gpu.pci_id or "" for gpu in unfiltered_devices("amd", machine.gpus))


def device_targets(build: Build, fits: Mapping[Gpu, Fit], machine: Machine, catalog: Catalog) -> list[str]:
    """Return the targets to fetch from a per-device build: the cards' own, then those that overrides ask for."""
    users_target = gfx.from_override(machine.variables.get(OVERRIDE, ""))
    targets = _archs(fits)
    for gpu, result in fits.items():
        for override in overrides_for(gpu, build.line.name, catalog):
            if override.customary or override.runs_as == users_target or override is result.override:
                targets.append(override.runs_as)
    return list(dict.fromkeys(targets))


def startup_for(build: Build, fits: Mapping[Gpu, Fit], machine: Machine, catalog: Catalog) -> Startup:
    """Return what the start-up hook must do for a build to use the cards that it fits."""
    cards = list(fits)
    backend = build.route.backend
    if backend == "vulkan" and build.route.any_build_runs:
        return _bridge_startup(cards, machine, _required_variables(build, fits))
    if not cards or backend in ("directml", "vulkan"):
        return Startup()

    hiding = _variables_hiding_other_cards(cards, machine, catalog)
    hides_amd_cards = bool(hiding) and cards[0].vendor == "amd"
    defaults = _required_variables(build, fits) | hiding
    masks = {}
    guards = {}
    if backend == "rocm":
        allowed = _allowed_overrides(build, fits, machine, catalog)
        guards[OVERRIDE] = tuple(map(gfx.to_override, allowed))
        masks = _harmful_overrides(allowed, machine)
    masks |= _harmful_filters(cards, machine, hides_amd_cards)

    slots = {}
    if defaults or masks or guards:
        # The hook finds AMD's cards again when another has come or gone, but not NVIDIA's.
        slots = _slots(cards, machine, with_hidden=bool(hiding) and not hides_amd_cards)
    preload: list[str] = []
    for name in build.line.preload:
        preload.extend(catalog.db.preload_sets[name])
    return Startup(
        defaults=defaults,
        masks=masks,
        guards=guards,
        yields=dict.fromkeys(hiding, _filter_names(cards[0].vendor)),
        slots=slots,
        preload=tuple(preload),
        card_order=_amd_card_order(machine) if hides_amd_cards else (),
    )


def _archs(fits: Mapping[Gpu, Fit]) -> list[str]:
    return [gpu.arch for gpu in fits if gpu.arch]


def _bridge_startup(cards: list[Gpu], machine: Machine, defaults: dict[str, str]) -> Startup:
    # The bridge makes the card number 0, so any other number would name another card or none.
    devices = machine.variables.get("CUDA_VISIBLE_DEVICES", "")
    first_device = devices.partition(",")[0].strip()
    masks = {}
    if first_device not in ("", "-1", "0"):
        masks["CUDA_VISIBLE_DEVICES"] = devices
    return Startup(defaults=defaults, masks=masks, bridge=True, card=cards[0].pci_id if cards else None)


def _required_variables(build: Build, fits: Mapping[Gpu, Fit]) -> dict[str, str]:
    """Return the variables that work around the build's quirks, and the override if a card needs one."""
    variables: dict[str, str] = {}
    for result in fits.values():
        for quirk in result.quirks:
            variables |= quirk.env
    for result in fits.values():
        if result.override and build.route.backend == "rocm":
            variables[OVERRIDE] = gfx.to_override(result.override.runs_as)
            break
    return variables


def _allowed_overrides(
    build: Build, fits: Mapping[Gpu, Fit], machine: Machine, catalog: Catalog
) -> list[str]:
    """Return the targets that an override may name. One override governs every GPU, so it must suit them all."""
    targets = list(build.targets)
    if build.route.per_device:
        targets = device_targets(build, fits, machine, catalog)
    if not targets:
        targets = _archs(fits)  # a build from source is made for the card

    allowed = []
    for target in targets:
        if build.route.takes_overrides and target not in build.targets:
            continue
        if all(_can_run(gpu, target, build, catalog) for gpu in fits):
            allowed.append(target)
    return allowed


def _can_run(gpu: Gpu, target: str, build: Build, catalog: Catalog) -> bool:
    overrides = overrides_for(gpu, build.line.name, catalog)
    return target == gpu.arch or any(override.runs_as == target for override in overrides)


def _harmful_overrides(allowed: list[str], machine: Machine) -> dict[str, str]:
    harmful = {}
    for name, value in machine.variables.items():
        is_override = name.startswith(OVERRIDE)  # there is also one for each GPU: ..._1
        if is_override and gfx.from_override(value) not in allowed:
            harmful[name] = value
    return harmful


def _harmful_filters(cards: list[Gpu], machine: Machine, hides_amd_cards: bool) -> dict[str, str]:
    """Return the user's `*_VISIBLE_DEVICES` if, by mistake, they make none of the cards device 0."""
    selection = visible_gpus(cards[0].vendor, machine.gpus, machine.variables)
    if selection is None or selection.switched_off or selection.starts_with_one_of(cards):
        return {}
    if hides_amd_cards and selection.asks_for_first_gpu:
        return {}  # the hook makes it count among the visible cards
    return selection.variables


def _filter_names(vendor: str) -> tuple[str, ...]:
    return tuple(name for names in FILTERS.get(vendor, ()) for name in names)


def _slots(cards: list[Gpu], machine: Machine, with_hidden: bool) -> dict[str, str]:
    """Return the PCI ID in each slot that the variables depend on."""
    slots = {}
    for gpu in machine.gpus:
        matters = gpu in cards or (with_hidden and gpu.vendor == cards[0].vendor)
        if matters and gpu.slot and gpu.pci_id:
            slots[gpu.slot] = gpu.pci_id
    return slots


def _variables_hiding_other_cards(cards: list[Gpu], machine: Machine, catalog: Catalog) -> dict[str, str]:
    """Return the variables that hide the vendor's other cards, unless the user has already made a selection."""
    vendor = cards[0].vendor
    if vendor not in FILTERS:
        return {}
    selection = visible_gpus(vendor, machine.gpus, machine.variables)
    if selection and selection.variables and selection.starts_with_one_of(cards):
        return {}
    if not any(gpu.vendor == vendor and gpu.indices and gpu not in cards for gpu in machine.gpus):
        return {}
    indices = ",".join(str(index) for gpu in cards for index in gpu.indices)
    if not indices:
        return {}
    if vendor == "amd":
        return {_amd_filter_name(cards, machine, catalog): indices}
    return _variables_showing_nvidia_cards(cards, indices)


def _amd_filter_name(cards: list[Gpu], machine: Machine, catalog: Catalog) -> str:
    """Return the variable whose numbers are sure to name these cards.

    ROCr's variable counts all that the kernel lists, and HIP's only those that the runtime knows. HIP's is
    preferred where they agree, because Ray refuses ROCr's, and Windows and WSL have only HIP's.
    """
    if machine.system.os != "linux":
        return HIP
    numbering = catalog.db.hip_numbering
    always_listed = numbering.archs if numbering else ()
    last_index = max(index for gpu in cards for index in gpu.indices)
    for gpu in unfiltered_devices("amd", machine.gpus)[:last_index]:
        if gpu not in cards and not matches_any(gpu.arch, always_listed):
            return ROCR
    return HIP


def _variables_showing_nvidia_cards(cards: list[Gpu], indices: str) -> dict[str, str]:
    uuids = [gpu.uuid or "" for gpu in cards]
    if all(uuids):
        # CUDA's own order stays, so that a script which asks for device 0 still gets the fastest card.
        return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indices}

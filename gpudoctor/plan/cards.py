"""Chooses the cards to train on."""

from collections.abc import Iterable, Iterator

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import Build, builds_for
from gpudoctor.model.machine import Backend, Gpu, Machine
from gpudoctor.model.versions import numbers
from gpudoctor.plan.fit import Fit, fit
from gpudoctor.plan.visibility import VisibleGpus, visible_gpus

_CURRENT_SERIES = 2
"""A card that none of its vendor's newest torch series supports loses to one with less memory."""
_DISPLAY_CARD_MIB = 3000
"""A card with less memory than this, and no build of its vendor's, is no better than an iGPU."""
_UNFIXABLE_CAUSES = ("arch-not-in-build", "known-bad-build", "platform-unsupported")


def choose_cards(machine: Machine, catalog: Catalog, backend: Backend | None = None) -> tuple[Gpu, ...]:
    """Return the best card, then its vendor's others of the same kind.

    A backend narrows the choice to its vendor. A selection through `*_VISIBLE_DEVICES` is honoured, unless it
    shows nothing, or is a CUDA_VISIBLE_DEVICES=0 that happens to name an iGPU.
    """
    gpus = [gpu for gpu in machine.gpus if _native_backend(gpu, catalog) == backend] or list(machine.gpus)
    if not gpus:
        return ()
    best = _best_card(gpus, machine, catalog)
    selection = visible_gpus(best.vendor, machine.gpus, machine.variables)
    if selection and selection.variables and selection.gpus and not _picks_igpu_by_accident(selection, best):
        gpus = list(selection.gpus)
        best = _best_card(gpus, machine, catalog)
    return (best, *_cards_like(best, gpus, machine, catalog))


def _picks_igpu_by_accident(selection: VisibleGpus, best: Gpu) -> bool:
    return selection.asks_for_first_gpu and selection.gpus[0].integrated and not best.integrated


def has_native_build(gpu: Gpu, machine: Machine, catalog: Catalog) -> bool:
    """Return whether any of its vendor's builds would run on a card, once the system's faults are fixed."""
    return any(_native_builds(gpu, machine, catalog))


def software_device(machine: Machine) -> str | None:
    """Return the software rasteriser that the user asked for by name. None is ever chosen otherwise."""
    wanted = machine.variables.get("GPUDOCTOR_VULKAN_DEVICE", "").lower()
    if not wanted:
        return None
    for device in machine.vulkan.devices:
        if device.kind == "cpu" and wanted in device.name.lower():
            return device.name
    return None


def _cards_like(best: Gpu, gpus: list[Gpu], machine: Machine, catalog: Catalog) -> Iterator[Gpu]:
    for gpu in gpus:
        same_kind = gpu.vendor == best.vendor and gpu.integrated == best.integrated
        if gpu is not best and same_kind and _is_usable(gpu, machine, catalog):
            yield gpu


def _best_card(gpus: list[Gpu], machine: Machine, catalog: Catalog) -> Gpu:
    one_card_per_arch = {gpu.arch: gpu for gpu in gpus}
    native_archs = set()
    current_archs = set()
    builds_can_tell_cards_apart = len(one_card_per_arch) > 1
    if builds_can_tell_cards_apart:  # listing them is slow
        for arch, gpu in one_card_per_arch.items():
            builds = list(_native_builds(gpu, machine, catalog))
            if builds:
                native_archs.add(arch)
            if _stable_series(builds) & _current_series(gpu, machine, catalog):
                current_archs.add(arch)
    vendor_order = {name: position for position, name in enumerate(catalog.vendors)}

    def score(gpu: Gpu) -> tuple[int, ...]:
        native = gpu.arch in native_archs
        small = 0 < (gpu.memory_mib or 0) < _DISPLAY_CARD_MIB
        only_for_display = small and not native
        return (
            gpu.driver != "vfio-pci",
            not gpu.integrated and not only_for_display,
            native,
            _is_usable(gpu, machine, catalog),
            gpu.arch in current_archs,
            not gpu.integrated,
            gpu.memory_mib or 0,
            vendor_order.get(gpu.vendor, -1),
        )

    return max(gpus, key=score)


def _current_series(gpu: Gpu, machine: Machine, catalog: Catalog) -> set[tuple[int, ...]]:
    """Return the newest series of torch that a card's vendor has on this platform.

    Vendors publish at different times, so another vendor's newer torch says nothing about a card's age.
    """
    published = _stable_series(_vendor_builds(gpu, machine, catalog))
    return set(sorted(published)[-_CURRENT_SERIES:])


def _stable_series(builds: Iterable[Build]) -> set[tuple[int, ...]]:
    return {numbers(build.release)[:2] for build in builds if not build.is_nightly}


def _vendor_builds(gpu: Gpu, machine: Machine, catalog: Catalog) -> list[Build]:
    backend = _native_backend(gpu, catalog)
    return [build for build in builds_for(machine.system, catalog) if build.route.backend == backend]


def _native_builds(gpu: Gpu, machine: Machine, catalog: Catalog) -> Iterator[Build]:
    for build in _vendor_builds(gpu, machine, catalog):
        result = fit(build.kernels, gpu, machine, catalog)
        if isinstance(result, Fit) or result.cause not in _UNFIXABLE_CAUSES:
            yield build


def _native_backend(gpu: Gpu, catalog: Catalog) -> str:
    vendor = catalog.vendors.get(gpu.vendor)
    return vendor.backend if vendor else ""


def _is_usable(gpu: Gpu, machine: Machine, catalog: Catalog) -> bool:
    """Return whether a card is bound to its vendor's driver, and not left out of a container that has others."""
    vendor = catalog.vendors.get(gpu.vendor)
    if gpu.driver is not None and vendor and gpu.driver not in vendor.drivers:
        return False
    for other in machine.gpus:
        if other.vendor == gpu.vendor and not other.integrated and other.indices:
            return bool(gpu.indices)
    node = machine.node(gpu.render_node)
    return node is None or node.state != "missing"

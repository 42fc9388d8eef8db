"""What the measurements and the machine together say about a slow or misleading run."""

from collections.abc import Iterable, Iterator, Sequence

from gpudoctor.bench import pcie
from gpudoctor.bench.devices import DeviceListing, device_kind, unlisted_cards
from gpudoctor.bench.formatting import format_list, format_number, format_percent
from gpudoctor.bench.results import DeviceHint, DeviceResult, PcieLink
from gpudoctor.bench.target import BenchTarget
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.text import format_size

_NARROW_LANES = 4
"""Eight lanes instead of sixteen hardly slow training."""
_SLOW_COPY_GB_S = 1.5
_LOW_PEAK_SHARE = 0.2
"""Low, because some peaks count on dual issue, which real kernels seldom manage."""
_LOW_FREE_MEMORY_SHARE = 0.5
_THROTTLED_SLOWDOWN = 1.2
_MAX_OPERATIONS_NAMED = 6
_VENDOR_BACKENDS = ("cuda", "rocm", "xpu")


def run_notes(target: BenchTarget, listing: DeviceListing, measured: Iterable[int]) -> Iterator[str]:
    """Yield what a reader must know before any measurement."""
    if listing.backend == "cpu":
        yield cpu_note(target)
        return
    for index in measured:
        device = listing.devices[index]
        if device_kind(device, listing.backend, target.machine) == "software":
            yield f"{device.name} is a software driver that runs on the CPU, not a GPU."
    unlisted = [card.name for card in unlisted_cards(listing.devices, listing.backend, target.machine)]
    if unlisted:
        yield f"Not measured, because this {target.framework} does not see it: {format_list(unlisted)}."


def cpu_note(target: BenchTarget) -> str:
    """Return why the CPU was measured instead of a GPU."""
    if not target.machine.gpus:
        return "This machine has no GPU, so these are the CPU's figures."
    if target.cpu_requested:
        return "These are the CPU's figures, as asked."
    return (
        f"This {target.framework} cannot use the GPU, so these are the CPU's figures. "
        f"Run `gpudoctor install {target.framework}`."
    )


def device_hints(
    device: DeviceResult, backend: str, cards: Sequence[Gpu], machine: Machine
) -> Iterator[DeviceHint]:
    """Yield the likely reasons why a device is slower than it could be. `cards` are those that it may be."""
    if cards:
        if all(card.integrated for card in cards):
            yield from _integrated_gpu_hints(device, machine)
        else:
            yield from _transfer_hints(device, backend)
    yield from _fallback_hints(device)
    yield from _peak_hints(device, backend)
    yield from _memory_hints(device)
    yield from _throttling_hints(device)


def _integrated_gpu_hints(device: DeviceResult, machine: Machine) -> Iterator[DeviceHint]:
    discrete = [gpu.name for gpu in machine.gpus if not gpu.integrated]
    if device.index == 0 and discrete:
        yield DeviceHint(
            "integrated-gpu",
            f"Scripts get this integrated GPU, though the machine has {format_list(discrete)}. "
            "`gpudoctor check` says how to change that.",
        )


def _transfer_hints(device: DeviceResult, backend: str) -> Iterator[DeviceHint]:
    if device.transfer is None or device.transfer.to_device_gb_s is None:
        return
    copy_gb_s = device.transfer.to_device_gb_s
    link = device.link
    if link and _is_narrow(link, copy_gb_s):
        yield DeviceHint(
            "narrow-link",
            f"The card's PCIe link has {link.lanes} of its {link.card_lanes} lanes, and data reaches it at "
            f"{format_number(copy_gb_s)} GB/s. A second slot, a riser or an external case is the usual cause. "
            "It slows loading, not computing.",
        )
    elif backend in _VENDOR_BACKENDS and copy_gb_s < _SLOW_COPY_GB_S:
        yield DeviceHint(
            "slow-transfer",
            f"Data reaches the card at only {format_number(copy_gb_s)} GB/s. Look for a narrow slot, a riser, "
            "or a PCIe speed limit in the BIOS settings.",
        )


def _is_narrow(link: PcieLink, copy_gb_s: float) -> bool:
    # A copy that beats the link shows that the reading is false, as it often is in a virtual machine.
    is_plausible = copy_gb_s <= pcie.capacity_gb_s(link)
    return is_plausible and link.lanes < link.card_lanes and link.lanes <= _NARROW_LANES


def _fallback_hints(device: DeviceResult) -> Iterator[DeviceHint]:
    tasks = []
    operations: set[str] = set()
    for result in device.results():
        if result.fallbacks and result.outcome != "unsupported":
            tasks.append(result.name)
            operations.update(result.fallbacks)
    if tasks:
        named = sorted(operations)[:_MAX_OPERATIONS_NAMED]
        yield DeviceHint(
            "cpu-fallback",
            f"Part of {format_list(tasks)} ran on the CPU, with a copy each way, "
            f"because this backend lacks it: {'; '.join(named)}.",
        )


def _peak_hints(device: DeviceResult, backend: str) -> Iterator[DeviceHint]:
    shares = {product.name: product.peak_share for product in device.matmul}
    share = shares.get("fp32")
    if share is None or share >= _LOW_PEAK_SHARE:
        return
    if backend in _VENDOR_BACKENDS:
        cause = "Look for another program on the card, a power limit or overheating."
    else:
        cause = "This backend's kernels are not tuned for each card, as the vendor's own are."
    yield DeviceHint(
        "far-below-peak", f"Matrix products reach {format_percent(share)} of this card's peak. {cause}"
    )


def _memory_hints(device: DeviceResult) -> Iterator[DeviceHint]:
    memory = device.memory
    if memory is None or device.kind != "gpu" or memory.free_bytes is None:
        return
    free = format_size(memory.free_bytes)
    if memory.refused:
        granted = format_size(memory.usable_bytes or 0)
        yield DeviceHint(
            "memory-refused",
            f"The driver reports {free} free, but only {granted} could be allocated. Size your batches for that.",
        )
    elif memory.total_bytes and memory.free_bytes < _LOW_FREE_MEMORY_SHARE * memory.total_bytes:
        yield DeviceHint(
            "memory-in-use",
            f"Only {free} of {format_size(memory.total_bytes)} is free. "
            "Another program may be using the card, which would also lower every figure here.",
        )


def _throttling_hints(device: DeviceResult) -> Iterator[DeviceHint]:
    if device.stress is None:
        return
    slowdown = device.stress.slowdown
    if slowdown and slowdown > _THROTTLED_SLOWDOWN:
        yield DeviceHint(
            "throttling",
            f"The same work took {slowdown - 1:.0%} longer at the end of the stress test than at its start. "
            "Check the cooling and the power limit, and that nothing else had started.",
        )

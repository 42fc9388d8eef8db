"""Turns one device's raw results into speed-ups, shares of its peak, a precision to use and a verdict."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpudoctor.bench import hints, verdict
from gpudoctor.bench.devices import DeviceListing, device_kind, matching_cards
from gpudoctor.bench.results import (
    FORMATS,
    BandwidthResult,
    DeviceResult,
    MatmulResult,
    MemoryResult,
    PcieLink,
    StressResult,
    SweepPoint,
    SweepResult,
    TaskResult,
    TransferResult,
    WorkloadResult,
)
from gpudoctor.bench.target import BenchTarget
from gpudoctor.catalog import peaks
from gpudoctor.model.machine import Gpu

T = TypeVar("T", bound=TaskResult)

_MIN_16_BIT_SPEEDUP = 1.3
"""Mixed precision adds casts, so a 16-bit product must be this much faster."""
_MIN_BF16_SHARE_OF_FP16 = 0.8
"""bfloat16 needs no loss scaling, which is worth a little speed."""


def assess(
    target: BenchTarget,
    listing: DeviceListing,
    index: int,
    results: Sequence[TaskResult],
    links: Mapping[str, PcieLink],
) -> DeviceResult:
    """Return all that follows from the task results of the device with this number."""
    listed = listing.devices[index]
    backend = listing.backend
    kind = device_kind(listed, backend, target.machine)
    cards = matching_cards(listed, backend, target.machine)
    peak = None
    if kind == "gpu":
        peak = peaks.find(target.catalog.peaks, listed.name, listed.memory_bytes)

    results = [_add_derived_fields(result, peak) for result in results]
    matmul = _all_of(MatmulResult, results)
    device = DeviceResult(
        index,
        listed.name,
        kind,
        correct=all(result.correct for result in results),
        workloads=_all_of(WorkloadResult, results),
        matmul=matmul,
        precision=best_precision(matmul, backend),
        transfer=_first_of(TransferResult, results),
        bandwidth=_first_of(BandwidthResult, results),
        sweep=_first_of(SweepResult, results),
        memory=_first_of(MemoryResult, results),
        stress=_first_of(StressResult, results),
        link=_shared_link(cards, links),
        peak_sources=peak.sources if peak else (),
    )
    return replace(
        device,
        hints=tuple(hints.device_hints(device, backend, cards, target.machine)),
        verdict=tuple(verdict.sentences(device, backend)),
    )


def crossover(points: Sequence[SweepPoint]) -> SweepPoint | None:
    """Return the first point from which the device always wins. A lone win among small sizes is noise."""
    earliest = None
    for point in reversed(points):
        if point.speedup <= 1:
            break
        earliest = point
    return earliest


def best_precision(products: Sequence[MatmulResult], backend: str) -> str | None:
    """Return the format to train in, or None unless every format was tried and fp32 was correct."""
    tflops = {}
    for product in products:
        if product.correct and product.tflops:
            tflops[product.name] = product.tflops
    if "fp32" not in tflops or len(products) < len(FORMATS):
        return None
    if backend in verdict.WITHOUT_AUTOCAST:
        return "fp32"

    worthwhile = _MIN_16_BIT_SPEEDUP * tflops["fp32"]
    fp16 = tflops.get("fp16", 0)
    bf16 = tflops.get("bf16", 0)
    if bf16 >= worthwhile and bf16 >= _MIN_BF16_SHARE_OF_FP16 * fp16:
        return "bf16"
    if fp16 >= worthwhile:
        return "fp16"
    return "fp32"


def _add_derived_fields(result: TaskResult, peak: peaks.Peak | None) -> TaskResult:
    if isinstance(result, WorkloadResult) and result.cpu and result.device:
        return replace(result, speedup=result.cpu.median_ms / result.device.median_ms)
    if isinstance(result, SweepResult):
        return replace(result, crossover=crossover(result.points))
    if isinstance(result, MatmulResult) and peak:
        return replace(result, peak_share=_share(result.tflops, getattr(peak, result.name)))
    if isinstance(result, BandwidthResult) and peak:
        return replace(result, peak_share=_share(result.gb_s, peak.gb_s))
    return result


def _share(measured: float | None, peak: float | None) -> float | None:
    if measured and peak:
        return measured / peak
    return None


def _shared_link(cards: Sequence[Gpu], links: Mapping[str, PcieLink]) -> PcieLink | None:
    """Return the device's link, if all the cards that it may be have the same one."""
    candidates = {links.get(card.slot or "") for card in cards}
    if len(candidates) == 1:
        return candidates.pop()
    return None


def _all_of(result_type: type[T], results: Sequence[TaskResult]) -> tuple[T, ...]:
    return tuple(result for result in results if isinstance(result, result_type))


def _first_of(result_type: type[T], results: Sequence[TaskResult]) -> T | None:
    return next(iter(_all_of(result_type, results)), None)

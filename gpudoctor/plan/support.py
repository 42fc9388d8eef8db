"""What runs on a card, on each system and with each framework, in the order that the installer would try."""

import datetime
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import Build, pythons_within
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.schema import Confidence, Quirk
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Backend, Gpu, Machine, Nvidia, Os, Python
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers
from gpudoctor.plan.candidate import make_candidate
from gpudoctor.plan.fit import quirk_matches
from gpudoctor.plan.ranking import BuildMatch, Ranking, rank_builds

_ANY_PYTHON = Python("3")
_LAST_IN_BRANCH = ".999"
"""Appended to a driver branch, it stands for that branch's last release."""


class RouteSummary(Record):
    """A route that reaches the card, shown by its best build."""

    name: str
    backend: Backend
    route: str
    line: str
    index_url: str
    release: str
    oldest_release: str
    python: tuple[str, ...]
    env: dict[str, str]
    needs: tuple[str, ...]
    notes: tuple[str, ...]
    risk: str | None
    confidence: Confidence
    sources: tuple[str, ...]


class Support(Record):
    """The routes of one framework to a card, on one system."""

    framework: str
    os: Os
    ways: tuple[RouteSummary, ...]
    """Best first. The CPU is left out."""
    ruled_out: tuple[str, ...]
    """Why the vendor's own builds do not run, where none does."""


class CardSupport(Record):
    """All that the database says about one card."""

    name: str
    vendor: str
    arch: str | None
    generation: str | None
    integrated: bool
    products: tuple[str, ...] = ()
    last_driver: str | None = None
    sources: tuple[str, ...] = ()
    checked: datetime.date | None = None
    support: tuple[Support, ...] = ()


def card_support(
    text: str, catalog: Catalog, systems: Sequence[Os] = (), frameworks: Sequence[str] = ()
) -> CardSupport:
    """Return what runs on the card that `text` names. By default, for every framework and likely system."""
    framework_names = _framework_names(frameworks, catalog)
    gpu = describe([text], None, _ANY_PYTHON, catalog).gpus[0]
    if gpu.pci_id and not catalog.computes(gpu.pci_id):
        raise UsageError(f"{gpu.pci_id} only drives a display, and cannot compute.", "Name another GPU.")

    support = []
    for framework in framework_names:
        for os in systems or _likely_systems(gpu):
            machine = describe([text], os, _ANY_PYTHON, catalog)
            support.append(_support(machine, framework, catalog))

    arch = catalog.arch(gpu.arch)
    if arch is None:
        return CardSupport(gpu.name, gpu.vendor, gpu.arch, None, gpu.integrated, support=tuple(support))
    return CardSupport(
        name=gpu.name,
        vendor=gpu.vendor,
        arch=gpu.arch,
        generation=arch.generation,
        integrated=gpu.integrated,
        products=arch.products,
        last_driver=arch.last_driver,
        sources=catalog.sources_of([arch.claim]),
        checked=arch.claim.checked,
        support=tuple(support),
    )


def _framework_names(typed_names: Sequence[str], catalog: Catalog) -> list[str]:
    """Return the frameworks that the user means by names, aliases or packages. With none, all of them."""
    known = frameworks_by_name(catalog)
    by_alias = {}
    for name, info in known.items():
        for alias in (*info.members, *info.framework.aliases, name):
            by_alias[alias] = name

    names = []
    for typed in typed_names:
        if typed.lower() not in by_alias:
            raise UsageError(f"The database has no framework {typed!r}.", f"It has {', '.join(known)}.")
        names.append(by_alias[typed.lower()])
    return list(dict.fromkeys(names or known))


def _likely_systems(gpu: Gpu) -> tuple[Os, ...]:
    if gpu.vendor == "apple":
        return ("macos",)
    if gpu.vendor == "nvidia" and gpu.integrated:
        return ("linux",)
    return ("linux", "windows", "wsl")


def _support(machine: Machine, framework: str, catalog: Catalog) -> Support:
    request = Request(framework=framework)
    ranking = rank_builds(_with_newest_driver(machine, catalog), request, catalog, any_python=True)
    ways = []
    for matches in ranking.routes:
        if matches[0].build.route.backend != "cpu":
            ways.append(_summarize_route(matches, request, machine, catalog))

    vendor = catalog.vendors.get(machine.gpus[0].vendor)
    ruled_out: tuple[str, ...] = ()
    if vendor and not any(way.backend == vendor.backend for way in ways):
        ruled_out = _exclusion_reasons(ranking, vendor.backend)
    return Support(framework, machine.system.os, tuple(ways), ruled_out)


def _with_newest_driver(machine: Machine, catalog: Catalog) -> Machine:
    """Give the machine its card's last driver, if there is one. Otherwise any driver may be assumed."""
    arch = catalog.arch(machine.gpus[0].arch)
    if arch and arch.last_driver:
        return replace(machine, nvidia=Nvidia(driver=arch.last_driver + _LAST_IN_BRANCH))
    return machine


def _exclusion_reasons(ranking: Ranking, backend: Backend) -> tuple[str, ...]:
    reasons = []
    for build, misfit in ranking.excluded:
        if build.route.backend == backend:
            reasons.append(misfit.reason.replace(_LAST_IN_BRANCH, ", the card's last"))
    return tuple(dict.fromkeys(reasons))


def _summarize_route(
    matches: list[BuildMatch], request: Request, machine: Machine, catalog: Catalog
) -> RouteSummary:
    best = matches[0]
    build = best.build
    candidate = make_candidate(build, best.fits, request, machine, catalog)
    quirks = [*best.fits[machine.gpus[0]].quirks, *_conditional_quirks(build, machine, catalog)]
    quirk_sources = catalog.sources_of(quirk.claim for quirk in quirks)
    return RouteSummary(
        name=build.title,
        backend=build.route.backend,
        route=build.route.name,
        line=build.line.name,
        index_url=build.line.index,
        release=build.release,
        oldest_release=min((match.build.release for match in matches), key=numbers),
        python=tuple(pythons_within(build.python)),
        env=candidate.startup.defaults,
        needs=tuple(_prerequisites(build, machine, catalog)),
        notes=tuple(dict.fromkeys(quirk.text for quirk in quirks)),
        risk=candidate.risk,
        confidence=candidate.confidence,
        sources=tuple(dict.fromkeys(candidate.sources + quirk_sources)),
    )


def _prerequisites(build: Build, machine: Machine, catalog: Catalog) -> Iterator[str]:
    """Name what the machine must have, and a description of the card cannot show."""
    route = build.route
    driver = _minimum_nvidia_driver(build, machine, catalog)
    if driver:
        yield f"driver {driver} or later"
    if route.system_rocm:
        yield f"ROCm {route.system_rocm.strip('=.*')} installed in the system"
    if route.backend == "directml":
        yield "a Windows driver with DirectX 12"
    if route.vulkan_api:
        text = f"a driver with Vulkan {route.vulkan_api}"
        if route.vulkan_features:
            text += f" ({', '.join(route.vulkan_features)})"
        yield text


def _minimum_nvidia_driver(build: Build, machine: Machine, catalog: Catalog) -> str | None:
    """Return the oldest driver that knows both the build's CUDA and the card."""
    gpu = machine.gpus[0]
    cuda = numbers(build.line.runtime or "")
    if build.route.backend != "cuda" or gpu.integrated or not cuda:
        return None
    for_cuda = catalog.minimum_driver(cuda[0], machine.system.os)
    if for_cuda is None:
        return None
    for_card = [floor.driver for floor in catalog.db.driver_floor if gpu.arch in floor.archs]
    return max([for_cuda, *for_card], key=numbers)


def _conditional_quirks(build: Build, machine: Machine, catalog: Catalog) -> Iterator[Quirk]:
    """Yield the quirks that would apply with certain versions of the kernel or the system."""
    os = machine.system.os
    gpu = machine.gpus[0]
    has_component = {
        "glibc": os in ("linux", "wsl"),
        "macos": os == "macos",
        "l4t": gpu.vendor == "nvidia" and gpu.integrated,
    }
    for quirk in catalog.db.quirk:
        if not quirk.system and not quirk.fixed_in_kernels:
            continue
        is_possible = all(has_component.get(component) for component in quirk.system)
        if is_possible and quirk_matches(quirk, build.kernels, gpu.arch, os):
            yield quirk

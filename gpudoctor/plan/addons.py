"""Decides, from the data alone, which add-ons can work beside a build of torch, and where they come from."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import PYPI, Build
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.addon import AddonChoice
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, SYSTEM_TITLES, Backend, Gpu, Machine, Os
from gpudoctor.model.package_names import canonical_name
from gpudoctor.model.record import Record
from gpudoctor.model.request import COMMAND_LINE, Request
from gpudoctor.model.versions import numbers, series, within
from gpudoctor.plan.wheel_needs import WheelNeeds, needs_of_line

if TYPE_CHECKING:  # `check` plans too, and never needs the table
    from gpudoctor.catalog.addons import Addon, AddonSource

_LEADING_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~@; ])")
_EXACT_VERSION = re.compile(r"^[^;@]*?==\s*(\d[\d.]*)")
_BACKEND_TITLES = {
    "cuda": "CUDA",
    "rocm": "ROCm",
    "xpu": "Intel GPUs",
    "mps": "Metal",
    "directml": "DirectML",
    "vulkan": "Vulkan",
    "cpu": "the CPU",
}


class AddonHost(Record):
    """The torch, the cards and the system that an add-on has to work with."""

    backend: Backend
    torch: str
    """Empty if there is no torch."""
    runtime: str | None
    suffix: str
    index: str
    archs: tuple[str, ...]
    os: Os

    @property
    def title(self) -> str:
        runtime = f"{_BACKEND_TITLES[self.backend]} {self.runtime or ''}".strip()
        return f"torch {series(self.torch)} for {runtime}" if self.torch else runtime

    def fits(self, needs: WheelNeeds) -> bool:
        return needs.fit(self.torch, self.backend, self.runtime)


def host_of(build: Build, gpus: Iterable[Gpu], machine: Machine, catalog: Catalog) -> AddonHost:
    """Return what add-ons meet once a build is installed. With another framework, that is the installed torch."""
    archs = tuple(dict.fromkeys(gpu.arch for gpu in gpus if gpu.arch))
    line = build.line
    host = AddonHost(
        build.route.backend, build.release, line.runtime, build.local, line.index, archs, machine.system.os
    )
    if build.framework.name == DEFAULT_FRAMEWORK:
        return host
    torch = machine.python.torch
    if torch is None:
        return replace(host, torch="", suffix="", index=PYPI)
    suffix = torch.version.partition("+")[2]
    indexes = [each.index for each in catalog.db.line if (each.local or each.name) == suffix]
    archs = tuple(dict.fromkeys(gpu.arch for gpu in machine.gpus if gpu.arch and not gpu.integrated))
    index = indexes[0] if indexes else PYPI
    return AddonHost(torch.backend, torch.version, torch.runtime, suffix, index, archs, host.os)


def name_in(line: str) -> str | None:
    """Return the package that a line of a requirements file names, or None for an option or a path."""
    match = _LEADING_NAME.match(line)
    return canonical_name(match[1]) if match else None


def with_addons(request: Request, packages: Iterable[str], catalog: Catalog) -> Request:
    """Note which of an application's packages are add-ons, so that builds that have them prebuilt rank first."""
    names = list(request.addons)
    for package in packages:
        addon = catalog.addons.find(canonical_name(package))
        if addon and addon.name not in names:
            names.append(addon.name)
    return replace(request, addons=tuple(names))


def named_packages(request: Request, catalog: Catalog) -> list[str]:
    """Return the application's packages that are named on the command line, with add-ons under their own names."""
    names = []
    for package, origin in request.origins.items():
        if origin == COMMAND_LINE:
            addon = catalog.addons.find(package)
            names.append(addon.name if addon else package)
    return names


def brings_packages(request: Request) -> bool:
    """Tell whether the application comes with this request. Other frameworks' requests only rank by its add-ons."""
    return bool(request.application or request.origins)


def source_only_requirements(catalog: Catalog) -> dict[str, tuple[str, ...]]:
    """Return the requirements of each add-on whose metadata uv cannot get without building it against torch."""
    return {addon.name: addon.declares for addon in catalog.addons.addon if addon.declares}


def usable_sources(addon: Addon, host: AddonHost) -> list[AddonSource]:
    """Return the add-on's sources that apply to a host, best first."""
    return [source for source in addon.source if _first_unmet(source, host) is None]


def has_chosen_release(source: AddonSource, addon: Addon, request: Request) -> bool:
    """Tell whether a source has the release that resolving has settled on, as it does for an application."""
    version = request.resolved.pins.get(addon.name)
    return version is None or within(version, source.version)


def _conditions(source: AddonSource, host: AddonHost) -> list[tuple[bool, str]]:
    """Return whether each of a source's conditions holds, and what to say if not. The broadest comes first."""
    card = " and ".join(host.archs)
    nvidia_archs = [arch for arch in host.archs if arch.startswith("sm_")]
    is_new_enough = all(numbers(arch)[0] >= source.least_capability for arch in nvidia_archs)
    runtime_fits = not (source.runtime and host.runtime) or within(host.runtime or "", source.runtime)
    torch_fits = not (source.torch and host.torch) or within(host.torch, source.torch)
    return [
        (
            host.backend in (source.backends or (host.backend,)),
            f"it has no build for {_BACKEND_TITLES[host.backend]}",
        ),
        (host.os in (source.os or (host.os,)), f"it has no build for this card on {SYSTEM_TITLES[host.os]}"),
        (torch_fits, f"it has no build for {host.title}"),
        (
            is_new_enough,
            f"it needs an NVIDIA card of sm_{source.least_capability} or later, and this is {card}",
        ),
        (all(matches_any(arch, source.archs) for arch in host.archs), f"it has no code for {card}"),
        (runtime_fits, f"it has no build for this card with {host.title}"),
    ]


def _first_unmet(source: AddonSource, host: AddonHost) -> tuple[int, str] | None:
    for position, (holds, problem) in enumerate(_conditions(source, host)):
        if not holds:
            return position, problem
    return None


def why_unusable(addon: Addon, host: AddonHost) -> str:
    """Return why an add-on has no usable source, going by the source that comes nearest."""
    problems = [_first_unmet(source, host) or (0, "") for source in addon.source]
    _, nearest = max(reversed(problems), key=lambda problem: problem[0])  # later sources ask for less
    return nearest


def cannot_work(addon: Addon, host: AddonHost) -> AddonChoice:
    """Return the choice to leave out an add-on that has no usable source."""
    return AddonChoice(addon.name, "left-out", f"{why_unusable(addon, host)}. {addon.instead}")


def is_prebuilt(source: AddonSource, host: AddonHost) -> bool:
    """Tell whether a usable source is known to have a wheel for a host."""
    if source.kind == "compile":
        return False
    if source.known_torch and not within(host.torch, source.known_torch):
        return False
    return not source.known_runtime or within(host.runtime or "", source.known_runtime)


def url_of(source: AddonSource, host: AddonHost) -> str | None:
    """Return the index or page that a source stands for, or None for the user's own index."""
    if source.kind == "torch-index":
        return host.index
    url = source.url.replace("{suffix}", host.suffix).replace("{torch}", series(host.torch))
    return url or None


def version_bound(addon: Addon, source: AddonSource, host: AddonHost) -> str:
    """Return the specifier that the add-on's version must meet beside the host's torch."""
    return ",".join(filter(None, (source.version, _paired_bound(addon, host))))


def _paired_bound(addon: Addon, host: AddonHost) -> str:
    if not host.torch:
        return ""
    return addon.version_by_torch.get(series(host.torch)) or addon.version_by_torch.get("later", "")


def choice_of(addon: Addon, source: AddonSource, host: AddonHost, catalog: Catalog) -> AddonChoice:
    """Return the choice to take an add-on from one of its sources."""
    url = url_of(source, host)
    sentences = []
    if source.kind == "compile":
        sentences.append(f"It is compiled here if you agree, which takes {addon.compile_time}.")
    elif source.publisher:
        sentences.append(f"It comes from {url}, which a community member builds, if you agree.")
    elif url:
        sentences.append(f"It comes from {url}.")
    if source.package:
        sentences.append(f"The package that fits this build is {source.package}.")
    if source.note:
        sentences.append(source.note)
    preload: list[str] = []
    for name in source.preload:
        preload += catalog.db.preload_sets[name]
    return AddonChoice(
        name=addon.name,
        action="compile" if source.kind == "compile" else "install",
        detail=" ".join(sentences),
        package=source.package or "",
        index_url=url,
        preload=tuple(preload),
    )


def wheels_by_url(request: Request) -> dict[str, WheelNeeds]:
    """Return, by package, the needs of the application's wheels that are compiled for one torch."""
    wheels = {}
    for line in request.application:
        name = name_in(line)
        needs = needs_of_line(line)
        if name and needs:
            wheels[name] = needs
    return wheels


def unfit_wheel(name: str, needs: WheelNeeds, host: AddonHost) -> AddonChoice:
    """Return why a wheel that the application names by URL is left out."""
    detail = f"its wheel is for {needs}, and would not load with {host.title}. Name a wheel for that build."
    return AddonChoice(name, "left-out", detail)


def planned_choices(request: Request, host: AddonHost, catalog: Catalog) -> tuple[AddonChoice, ...]:
    """Return what the data expects for each of the request's add-ons, before any index has been asked."""
    wheels = wheels_by_url(request)
    choices = {}
    for name, needs in wheels.items():
        if not host.fits(needs):
            choices[name] = unfit_wheel(name, needs, host)
    for addon in wanted_addons(request, catalog):
        sources = usable_sources(addon, host)
        if not sources:
            choices[addon.name] = cannot_work(addon, host)
        elif addon.name not in wheels or addon.name in choices:
            expected = [source for source in sources if is_prebuilt(source, host) or source.kind == "compile"]
            choices[addon.name] = choice_of(addon, (expected or sources)[0], host, catalog)
    return tuple(choices.values())


def count_not_prebuilt(
    request: Request, host: AddonHost, present: Collection[str], catalog: Catalog
) -> tuple[int, int]:
    """Count the wanted packages that have no wheel for a host, and the wheels made for another minor runtime.

    `present` are the packages that are installed beside this very build already.
    """
    wheels = wheels_by_url(request)
    missing = 0
    inexact = 0
    for needs in wheels.values():
        if not host.fits(needs):
            missing += 1
        elif not (host.runtime or "").startswith(needs.runtime):
            inexact += 1
    for addon in wanted_addons(request, catalog):
        sources = [each for each in usable_sources(addon, host) if has_chosen_release(each, addon, request)]
        is_available = any(source.choose_torch_for and is_prebuilt(source, host) for source in sources)
        is_available = is_available and _pairs_with_torch(addon, request, host)
        if not (is_available or addon.name in wheels or addon.name in present):
            missing += 1
    return missing, inexact


def _pairs_with_torch(addon: Addon, request: Request, host: AddonHost) -> bool:
    """Tell whether the version that the application pins, if it pins one, goes with the host's torch."""
    paired = _paired_bound(addon, host)
    for line in request.application:
        pin = _EXACT_VERSION.search(line)
        if pin and name_in(line) in addon.names and not within(pin[1], paired):
            return False
    return True


def unusable_addons(request: Request, hosts: Sequence[AddonHost], catalog: Catalog) -> list[AddonChoice]:
    """Return the request's add-ons that work on none of the hosts, with the reason for the first host."""
    unusable = []
    for addon in wanted_addons(request, catalog):
        if hosts and not any(usable_sources(addon, host) for host in hosts):
            unusable.append(cannot_work(addon, hosts[0]))
    return unusable


def wanted_addons(request: Request, catalog: Catalog) -> list[Addon]:
    """Return the request's add-ons, without those that are there only for another, as mslk is for xformers."""
    if not request.addons:  # so that the table is not read
        return []
    addons = [addon for addon in catalog.addons.addon if addon.name in request.addons]
    supporting: set[str] = set()
    for addon in addons:
        for source in addon.source:
            supporting.update(source.needs)
    supporting -= request.origins.keys()
    return [addon for addon in addons if addon.name not in supporting]

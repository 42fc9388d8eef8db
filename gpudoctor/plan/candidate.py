"""One build, prepared for one machine: its requirements, its variables, and why it was chosen."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import PYPI, Build
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.schema import CONFIDENCE_ORDER, Claim, Confidence, FrontEnd, Override, Quirk
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.addon import AddonChoice
from gpudoctor.model.machine import Backend, Gpu, Machine, Startup
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers, satisfies, series
from gpudoctor.plan.addons import AddonHost, host_of, planned_choices
from gpudoctor.plan.fit import Fit, arch_title
from gpudoctor.plan.unlisted import unlisted_reason
from gpudoctor.plan.variables import OVERRIDE, device_targets, startup_for


class Pin(Record):
    """A framework or one of its companions, at one release."""

    name: str
    version: str
    extras: tuple[str, ...] = ()
    bound: str = ""
    """What the user requires of its version, in case an index lacks this one."""

    def requirement(self, version: str) -> str:
        """Return the requirement for an exact version, with the extras."""
        if self.extras:
            return f"{self.name}[{','.join(self.extras)}]=={version}"
        return f"{self.name}=={version}"


class CandidateBuild(Record):
    """A build with all that is needed to install it on one machine."""

    build: Build
    gpus: tuple[Gpu, ...]
    pins: tuple[Pin, ...]
    """The framework first."""
    vendor_packages: tuple[str, ...]
    """Names that must come from the vendor."""
    other_requirements: tuple[str, ...]
    """Requirements that the usual index serves."""
    python: str
    startup: Startup
    confidence: Confidence
    reasons: tuple[str, ...]
    sources: tuple[str, ...]
    risk: str | None
    vendor_bounds: dict[str, str] = {}
    """For some of `vendor_packages`, the whole requirement."""
    front_ends: tuple[FrontEnd, ...] = ()
    addon_host: AddonHost | None = None
    addons: tuple[AddonChoice, ...] = ()
    """What the data expects for the application's add-ons, and once it is resolved, what the indexes have."""

    @property
    def framework(self) -> str:
        return self.build.framework.name

    @property
    def backend(self) -> Backend:
        return self.build.route.backend

    @property
    def env(self) -> dict[str, str]:
        """The variables that scripts get, unless the user sets them."""
        return self.startup.defaults | {front_end.variable: self.framework for front_end in self.front_ends}

    @property
    def requirements(self) -> list[str]:
        """Everything to install, the framework first."""
        pinned = [pin.requirement(self.build.pin(pin.version)) for pin in self.pins]
        return [*pinned, *map(self.vendor_requirement, self.vendor_packages), *self.other_requirements]

    @property
    def other_indexes(self) -> dict[str, str]:
        """The index of each package that is not on the build's own."""
        indexes = {}
        for package in (self.build.package, *self.vendor_packages):
            url = self.index_of(package)
            if url != self.build.line.index:
                indexes[package] = url
        return indexes

    def index_of(self, package: str) -> str:
        """Return the index that publishes one of `pins` or `vendor_packages`."""
        line = self.build.line
        if line.from_pypi and package == self.build.package:
            return PYPI
        for url, patterns in line.other_indexes.items():
            if matches_any(package, patterns):
                return url
        return line.index

    def vendor_requirement(self, package: str) -> str:
        """Return the requirement for one of `vendor_packages`."""
        return self.vendor_bounds.get(package, package)

    def as_json(self) -> dict[str, Any]:
        """Return the candidate as `--json` prints it."""
        return {
            "name": self.build.title,
            "framework": self.framework,
            "backend": self.backend,
            "route": self.build.route.name,
            "index_url": self.build.line.index,
            "indexes": self.other_indexes,
            "requirements": self.requirements,
            "python": self.python,
            "env": self.env,
            "masks": self.startup.masks,
            "gpus": [gpu.name for gpu in self.gpus],
            "confidence": self.confidence,
            "reasons": list(self.reasons),
            "sources": list(self.sources),
            "risk": self.risk,
            "usage": self.build.route.usage,
            "origin": self.build.origin,
            "addons": [choice.as_json() for choice in self.addons],
        }


def make_candidate(
    build: Build, fits: Mapping[Gpu, Fit], request: Request, machine: Machine, catalog: Catalog
) -> CandidateBuild:
    """Return a build's requirements, variables and evidence for the cards that it fits."""
    versions = releases_of(build, request, machine, catalog)
    targets = device_targets(build, fits, machine, catalog) if build.route.per_device else []
    vendor_bounds = _vendor_bounds(build, targets)
    front_ends = tuple(entry for entry in catalog.db.front_end if entry.name in request.front_ends)
    quirks = _distinct_quirks(fits)
    overrides = [result.override for result in fits.values() if result.override]
    claims = _claims(build, overrides, quirks)
    startup = startup_for(build, fits, machine, catalog)
    addon_host = host_of(build, fits, machine, catalog)
    return CandidateBuild(
        build=build,
        gpus=tuple(fits),
        pins=_pins(build, versions, targets, request, catalog),
        vendor_packages=(
            *vendor_bounds,
            *_listed_vendor_packages(build, targets),
            *_device_packages(versions, targets, catalog),
        ),
        vendor_bounds=vendor_bounds,
        front_ends=front_ends,
        addon_host=addon_host,
        addons=planned_choices(request, addon_host, catalog),
        other_requirements=_other_requirements(build, versions, quirks, front_ends, request),
        python=series(machine.python.version),
        startup=startup,
        confidence=_confidence(claims, fits) if build.origin == "listed" else "guess",
        reasons=(
            *_card_reasons(build, fits, startup, catalog),
            build.route.why if build.origin == "listed" else unlisted_reason(build),
            *_machine_reasons(build, fits, targets, startup, machine),
            *(quirk.text for quirk in quirks),
        ),
        sources=catalog.sources_of(claims),
        risk=next((override.risk for override in overrides if override.risk), None),
    )


def releases_of(build: Build, request: Request, machine: Machine, catalog: Catalog) -> dict[str, str]:
    """Return the versions of the framework and of the companions that come with it.

    A companion comes if it is requested or required, or if it is installed: it would break beside another release.
    """
    releases = {build.framework.name: build.release}
    for name in build.companions:
        if name in request.companions or name in build.span.requires or name in machine.python.packages:
            releases[name] = _companion_version(build, name, SpecifierSet(request.bound_on(name)), catalog)
    return releases


def _companion_version(build: Build, name: str, bound: SpecifierSet, catalog: Catalog) -> str:
    """Return the version released with the build, or a later patch of it if only that meets the user's bound."""
    listed = build.companions[name]
    if satisfies(listed, bound):
        return listed
    framework = build.framework.name
    for release in frameworks_by_name(catalog)[framework].releases:
        # A companion's series that continues beside later releases of torch no longer pins one.
        is_later = numbers(release[framework])[:2] > numbers(build.release)[:2]
        if is_later and series(release[name]) == series(listed) and satisfies(release[name], bound):
            return release[name]
    return listed


def _device_extras(targets: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"device-{target}" for target in targets)


def _pins(
    build: Build, versions: Mapping[str, str], targets: Sequence[str], request: Request, catalog: Catalog
) -> tuple[Pin, ...]:
    pins = []
    for name, version in versions.items():
        package = name
        if name == request.framework:
            package = build.package
        extras = build.line.extras
        if name in catalog.db.per_device.packages:
            extras = _device_extras(targets)
        pins.append(Pin(package, version, extras, request.bound_on(name)))
    return tuple(pins)


def _vendor_bounds(build: Build, targets: Sequence[str]) -> dict[str, str]:
    """Return, by package, the requirements that the framework needs of its vendor without declaring them."""
    bounds = {}
    for template in build.line.vendor_requires:
        requirement = template.format(release=build.release, devices=",".join(_device_extras(targets)))
        package = re.split(r"[^\w.-]", requirement)[0]
        bounds[package] = requirement
    return bounds


def _listed_vendor_packages(build: Build, targets: Sequence[str]) -> Iterator[str]:
    for template in build.vendor_packages:
        if "{arch}" in template:
            for target in targets:
                yield template.format(arch=target)
        else:
            yield template


def _device_packages(names: Collection[str], targets: Sequence[str], catalog: Catalog) -> list[str]:
    """Return the packages behind the `device-ARCH` extras of a framework and its companions."""
    per_device = catalog.db.per_device
    packages = []
    for name in names:
        for template in per_device.packages.get(name, ()):
            for target in targets:
                packages.append(template.format(arch=target))
    if not packages:
        return []
    for family_package, members in per_device.families.items():
        if any(matches_any(target, members) for target in targets):
            packages.append(family_package)
    return packages


def _other_requirements(
    build: Build,
    pinned: Collection[str],
    quirks: Sequence[Quirk],
    front_ends: Sequence[FrontEnd],
    request: Request,
) -> tuple[str, ...]:
    requirements = [requirement for requirement in build.span.requires if requirement not in pinned]
    numpy_bounds = [build.series.numpy]
    for quirk in quirks:
        requirements.extend(quirk.requires)
        numpy_bounds.append(quirk.numpy)
    for front_end in front_ends:
        requirements.append(front_end.name + request.bound_on(front_end.name))
    numpy_bounds.append(request.bound_on("numpy"))
    distinct_bounds = dict.fromkeys(filter(None, numpy_bounds))
    requirements.append("numpy" + ",".join(distinct_bounds))
    return tuple(requirements)


def _distinct_quirks(fits: Mapping[Gpu, Fit]) -> list[Quirk]:
    by_text = {}
    for result in fits.values():
        for quirk in result.quirks:
            by_text[quirk.text] = quirk
    return list(by_text.values())


def _claims(build: Build, overrides: Sequence[Override], quirks: Sequence[Quirk]) -> list[Claim]:
    """Return the claims that the choice of this build for these cards rests on."""
    claims = [build.span.claim]
    for override in overrides:
        claims.append(override.claim)
    for quirk in quirks:
        if quirk.archs != ("*",):
            claims.append(quirk.claim)
    return claims


def _confidence(claims: Sequence[Claim], fits: Mapping[Gpu, Fit]) -> Confidence:
    """Return the confidence of the weakest claim."""
    if any(result.guessed for result in fits.values()):
        return "guess"
    return max((claim.confidence for claim in claims), key=CONFIDENCE_ORDER.index)


def _card_reasons(build: Build, fits: Mapping[Gpu, Fit], startup: Startup, catalog: Catalog) -> Iterator[str]:
    """Say, for each architecture, which of the build's code runs on it."""
    if not build.targets:
        return
    one_card_per_arch = {gpu.arch: gpu for gpu in fits}
    for gpu in one_card_per_arch.values():
        result = fits[gpu]
        arch = arch_title(gpu, catalog)
        if result.guessed:
            yield f"A guess: the database does not list {gpu.arch or gpu.name}, so only a test can show if this works."
        elif result.override:
            value = startup.defaults[OVERRIDE]
            yield f"{arch} runs its {result.override.runs_as} code, with {OVERRIDE}={value}."
        else:
            yield f"It has code for {arch}."


def _machine_reasons(
    build: Build, fits: Mapping[Gpu, Fit], targets: Sequence[str], startup: Startup, machine: Machine
) -> Iterator[str]:
    """Say what else the user should know about this build on this machine."""
    own_archs = {gpu.arch for gpu in fits}
    extra_targets = [target for target in targets if target not in own_archs]
    if extra_targets and OVERRIDE not in startup.defaults:
        yield f"It also brings {extra_targets[0]} code, so that scripts which set {OVERRIDE} keep working."
    if startup.yields:
        yield f"It hides {' and '.join(_hidden_names(fits, machine))} from {build.framework.name}."
    matched_driver = build.line.matched_driver
    driver = machine.nvidia.driver
    if matched_driver and driver and numbers(driver) < numbers(matched_driver):
        yield f"Driver {driver} is older than CUDA {build.line.runtime}, but runs every CUDA of the same major version."
    if build.is_installed(machine.python):
        yield f"This {build.framework.name} is already installed."


def _hidden_names(fits: Mapping[Gpu, Fit], machine: Machine) -> list[str]:
    vendor = next(iter(fits)).vendor
    names = []
    for gpu in machine.gpus:
        if gpu.vendor == vendor and gpu not in fits and gpu.name not in names:
            names.append(gpu.name)
    return names

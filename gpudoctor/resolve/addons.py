"""Gives each add-on in a resolution the source that fits the build, or leaves it out and says why."""

import re
from collections.abc import Callable, Iterable

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.addons import Addon, AddonSource
from gpudoctor.environment.dependencies import needed_by, requirement_in
from gpudoctor.environment.distributions import Distribution
from gpudoctor.index.client import File, Source
from gpudoctor.index.sources import Sources
from gpudoctor.model.addon import AddonChoice
from gpudoctor.model.events import AttemptError
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import satisfies
from gpudoctor.plan import addons as planning
from gpudoctor.plan.addons import AddonHost
from gpudoctor.plan.wheel_needs import needs_of_suffix
from gpudoctor.resolve.available import AvailableBuild
from gpudoctor.resolve.uv import UvRequest
from gpudoctor.resolve.uv_errors import UvError

Resolve = Callable[[UvRequest], tuple[UvRequest, dict[str, str]]]
"""Returns the completed request and the versions that it would add, or raises UvError."""
Objection = Callable[[Addon, AddonSource, AddonHost], str | None]
"""Returns why a compile or a community member's wheel may not be used, or None if it may."""

_PACKAGE_IN_ERROR = re.compile(r"[a-z][a-z0-9_-]*(?=[=<>`]| was not found| has no)")
_LOCAL_VERSION = re.compile(r"\+[\w.]+")


class ConsentByFlags(Record):
    """What the user has allowed in advance. It serves where nobody is asked, as in a dry run."""

    allow_compile: bool = False
    allow_community_wheels: bool = False

    def objection(self, addon: Addon, source: AddonSource, host: AddonHost) -> str | None:
        """Return why a source may not be used, or None if it may."""
        if source.kind == "compile" and not self.allow_compile:
            return f"`gpudoctor install` offers to compile it (--allow-compile), which takes {addon.compile_time}"
        if source.kind != "compile" and not self.allow_community_wheels:
            return f"--allow-community-wheels takes the one that {source.publisher}, a community member, has built"
        return None


NO_CONSENT = ConsentByFlags()


class _UnavailableError(Exception):
    """One source cannot supply an add-on. The next may."""


class _Selection(Record):
    """A request, and what it does about the add-ons that are settled so far."""

    request: UvRequest
    choices: dict[str, AddonChoice] = {}


class ResolvedAddons(Record):
    """A request in which every add-on is settled."""

    request: UvRequest
    added: dict[str, str]
    choices: tuple[AddonChoice, ...] = ()
    displaced: frozenset[str] = frozenset()
    """Installed distributions that have the same files as one that comes, such as another CUDA's cupy."""


class AddonResolver:
    """Resolves one build's request together with the add-ons that it names or brings along."""

    def __init__(
        self,
        available: AvailableBuild,
        host: AddonHost,
        request: Request,
        installed: dict[str, Distribution],
        sources: Sources,
        objection: Objection,
        catalog: Catalog,
    ) -> None:
        self._host = host
        self._request = request
        self._installed = installed
        self._keeps_torch = available.is_installed and not request.upgrade
        self._sources = sources
        self._objection = objection
        self._catalog = catalog
        self._never_installed: tuple[str, ...] = ()
        self._unfit_wheels = {}
        for name, needs in planning.wheels_by_url(request).items():
            if not host.fits(needs):
                self._unfit_wheels[name] = planning.unfit_wheel(name, needs, host)

    def resolve(self, request: UvRequest, resolve: Resolve) -> ResolvedAddons:
        """Resolve without the add-ons, and then add them one by one. Raises UvError if one causes a conflict."""
        self._never_installed = request.excluded
        named = filter(None, map(planning.name_in, self._request.application))
        kept = needed_by(self._request.application, self._installed)
        expected = [addon.name for addon in planning.wanted_addons(self._request, self._catalog)]
        pending = self._addons_among([*named, *expected, *kept])
        request = _without(request, self._unfit_wheels)
        request, added = self._resolve_without(pending, request, resolve)

        selection = _Selection(request)
        pending += self._addons_among(added)
        while pending:
            addon = pending.pop(0)
            if addon.name not in selection.choices:
                selection, added = self._settle(addon, selection, added, resolve)
                pending += self._addons_among(added)
        choices = tuple((self._unfit_wheels | selection.choices).values())
        return ResolvedAddons(selection.request, added, choices, self._displaced(choices))

    def _addons_among(self, packages: Iterable[str]) -> list[Addon]:
        found = map(self._catalog.addons.find, dict.fromkeys(packages))
        return [addon for addon in found if addon]

    def _resolve_without(
        self, held: list[Addon], request: UvRequest, resolve: Resolve
    ) -> tuple[UvRequest, dict[str, str]]:
        """Resolve all but the held add-ons. One that stops uv, as a dependency of another package, joins them."""
        while True:
            for addon in held:
                request = _without(request, self._own_names(addon))
            try:
                return resolve(request)
            except UvError as error:
                mentioned = [name.replace("_", "-") for name in _PACKAGE_IN_ERROR.findall(error.log)]
                blamed = [addon for addon in self._addons_among(mentioned) if addon not in held]
                if not blamed:
                    raise
                held += blamed

    def _own_names(self, addon: Addon) -> tuple[str, ...]:
        """Return an add-on's names, except for one that belongs to the build of torch, as `triton` does on Linux."""
        if any(source.kind == "with-torch" for source in planning.usable_sources(addon, self._host)):
            return addon.aliases
        return addon.names

    def _settle(
        self, addon: Addon, selection: _Selection, added: dict[str, str], resolve: Resolve
    ) -> tuple[_Selection, dict[str, str]]:
        """Take an add-on from the first of its sources that has it and resolves, or else leave it out."""
        problems: list[str] = []
        conflicts: list[UvError] = []
        for source in planning.usable_sources(addon, self._host):
            try:
                trial = self._with_source(addon, source, selection)
                if trial.request == selection.request:
                    return trial, added
                request, added = resolve(trial.request)
            except _UnavailableError as error:
                problems.append(str(error))
            except UvError as error:
                conflicts.append(error)
            else:
                return replace(trial, request=request), added
        if conflicts:  # another release of torch may suit it
            raise conflicts[0]

        choice = self._missing(addon, problems)
        is_named = addon.name in planning.named_packages(self._request, self._catalog)
        # If another build can have this release, fail so that it is tried, instead of leaving the application out.
        is_for_another_build = addon.name in self._request.resolved.pins and bool(problems)
        if addon.is_application and (is_named or is_for_another_build):
            raise AttemptError("conflict", f"{addon.name} cannot be used: {choice.detail}")
        request = _without(selection.request, addon.names)
        if request != selection.request:
            request, added = resolve(request)
        return _Selection(request, selection.choices | {addon.name: choice}), added

    def _missing(self, addon: Addon, problems: list[str]) -> AddonChoice:
        if not problems:
            return planning.cannot_work(addon, self._host)
        distinct = list(dict.fromkeys(problems))
        not_said_before = [each for each in distinct if not any(f"({each})" in other for other in distinct)]
        reasons = "; ".join(not_said_before)
        return AddonChoice(addon.name, "not-installed", f"{reasons}. {addon.instead}")

    def _with_source(self, addon: Addon, source: AddonSource, selection: _Selection) -> _Selection:
        """Return the selection with an add-on from one source, and all that it needs. Raises _UnavailableError."""
        if not planning.has_chosen_release(source, addon, self._request):
            version = self._request.resolved.pins[addon.name]
            raise _UnavailableError(f"its release {version} has no build for {self._host.title}")
        for name in source.needs:
            selection = self._with_needed(name, selection)
        request = _without(selection.request, self._own_names(addon))
        choice = planning.choice_of(addon, source, self._host, self._catalog)
        line = self._line_for(addon)
        if source.kind == "with-torch":
            pass
        elif self._has_its_own_source(addon, line):
            request = self._with_line(request, planning.name_in(line) or addon.name, line)
            choice = AddonChoice(addon.name, "install", preload=choice.preload)
        elif source.kind == "pypi":
            request = self._from_usual_index(addon, source, request)
        else:
            request, choice = self._from_elsewhere(addon, source, request, choice)
        request = replace(request, requirements=(*request.requirements, *source.requires))
        return _Selection(request, selection.choices | {addon.name: choice})

    def _with_needed(self, name: str, selection: _Selection) -> _Selection:
        settled = selection.choices.get(name)
        if settled and not settled.is_missing:
            return selection
        addon = self._addons_among([name])[0]
        problem = ""
        for source in planning.usable_sources(addon, self._host):
            try:
                return self._with_source(addon, source, selection)
            except _UnavailableError as error:
                problem = str(error)
        problem = problem or planning.why_unusable(addon, self._host)
        raise _UnavailableError(f"it needs {name}, which is missing ({problem})")

    def _line_for(self, addon: Addon) -> str:
        """Return the application's own line for an add-on, or nothing if it is only a dependency."""
        for line in self._request.application:
            name = planning.name_in(line)
            if name in addon.names and name not in self._unfit_wheels:
                return line
        return ""

    def _has_its_own_source(self, addon: Addon, line: str) -> bool:
        """Tell whether the application says where an add-on comes from, and that needs no compile against torch."""
        if not line:
            return False
        url = _parse(line, addon).url
        if url:
            return not addon.declares or ".whl" in url
        return planning.name_in(line) in self._request.package_indexes

    def _with_line(self, request: UvRequest, package: str, line: str) -> UvRequest:
        excluded = [name for name in request.excluded if name != package or name in self._never_installed]
        return replace(request, excluded=tuple(excluded), application=(*request.application, line))

    def _wanted_versions(self, addon: Addon) -> str:
        """Return the application's bound on an add-on, without a suffix that names someone else's build."""
        line = self._line_for(addon)
        return _LOCAL_VERSION.sub("", str(_parse(line, addon).specifier)) if line else ""

    def _requirement(self, addon: Addon, source: AddonSource) -> str:
        package = source.package or addon.name
        extras = sorted(_parse(self._line_for(addon), addon).extras)
        if extras:
            return f"{package}[{','.join(extras)}]{self._wanted_versions(addon)}"
        return package + self._wanted_versions(addon)

    def _from_usual_index(self, addon: Addon, source: AddonSource, request: UvRequest) -> UvRequest:
        package = source.package or addon.name
        line = self._line_for(addon)
        if planning.name_in(line) != package or _LOCAL_VERSION.search(line):
            line = self._requirement(addon, source)
        request = self._with_line(request, package, line)
        bound = planning.version_bound(addon, source, self._host)
        if bound:
            return replace(request, constraints=(*request.constraints, package + bound))
        return request

    def _from_elsewhere(
        self, addon: Addon, source: AddonSource, request: UvRequest, choice: AddonChoice
    ) -> tuple[UvRequest, AddonChoice]:
        """Take a wheel that fits the build from the user's own sources, or else use the given source."""
        for place in self._sources.reachable:
            wheels = self._fitting_wheels(addon, source, place)
            if any(self._is_made_to_fit(addon, wheel, place) for wheel in wheels):
                own_choice = AddonChoice(addon.name, "install", f"It comes from {place}.")
                return self._pinned(addon, source, place, request), own_choice
        if source.kind == "compile":
            return self._compiled(addon, source, request, choice)

        url = planning.url_of(source, self._host) or ""
        place = self._sources.vendor(url)
        if source.kind == "links":
            place = replace(place, flat=True)
        if not self._fitting_wheels(addon, source, place):
            raise _UnavailableError(self._why_no_wheel(addon, place))
        if source.publisher:
            self._require_consent(addon, source)
            choice = replace(choice, detail=f"It comes from {url}, with your consent.")
        return self._pinned(addon, source, place, request), choice

    def _is_made_to_fit(self, addon: Addon, wheel: File, place: Source) -> bool:
        """Tell a wheel that the user has provided for this build from a copy of PyPI's, which may not fit."""
        if wheel.version.local or addon.declares:
            return True
        return place.flat and all(source.kind != "pypi" for source in addon.source)

    def _fitting_wheels(self, addon: Addon, source: AddonSource, place: Source) -> list[File]:
        if _parse(self._line_for(addon), addon).url:  # the application wants that very source code
            return []
        package = source.package or addon.name
        bound = SpecifierSet(planning.version_bound(addon, source, self._host))
        bound &= self._wanted_versions(addon)
        wheels = []
        for file in self._sources.files(place, package):
            if file.tags is not None and self._fits(file) and satisfies(str(file.version), bound):
                wheels.append(file)
        return wheels

    def _fits(self, file: File) -> bool:
        return self._host.fits(needs_of_suffix(file.version.local or ""))

    def _why_no_wheel(self, addon: Addon, place: Source) -> str:
        if place in self._sources.client.unreachable or place in self._sources.broken:
            return f"{place} cannot be reached"
        wanted = self._wanted_versions(addon)
        wheel = f"wheel of {addon.name}{wanted}" if wanted else "wheel"
        return f"no {wheel} was found for {self._host.title} and this Python"

    def _pinned(self, addon: Addon, source: AddonSource, place: Source, request: UvRequest) -> UvRequest:
        """Tie an add-on to one place, and rule out the wheels there that are for other builds."""
        package = source.package or addon.name
        unfit = {f"!={file.version}" for file in self._sources.files(place, package) if not self._fits(file)}
        bounds = [planning.version_bound(addon, source, self._host) or ">=0", *sorted(unfit)]
        request = self._with_line(request, package, self._requirement(addon, source))
        return replace(
            request,
            requirements=(*request.requirements, package + ",".join(bounds)),
            pinned_sources={**request.pinned_sources, package: place},
            reinstall=(*request.reinstall, package),
        )

    def _compiled(
        self, addon: Addon, source: AddonSource, request: UvRequest, choice: AddonChoice
    ) -> tuple[UvRequest, AddonChoice]:
        """Add what compiling needs. The add-on itself stays excluded until torch is staged."""
        wanted = SpecifierSet(self._wanted_versions(addon))
        installed = self._installed.get(addon.name)
        if installed and self._keeps_torch and satisfies(installed.version, wanted):
            return request, AddonChoice(addon.name, "install")
        self._require_consent(addon, source)
        needed = (*addon.declares, *self._catalog.addons.build_requires)
        url = _parse(self._line_for(addon), addon).url
        choice = replace(
            choice,
            detail=f"It is compiled here, which takes {addon.compile_time}.",
            requirement=f"{addon.name} @ {url}" if url else f"{addon.name}{wanted}",
        )
        return replace(request, application=(*request.application, *needed)), choice

    def _require_consent(self, addon: Addon, source: AddonSource) -> None:
        objection = self._objection(addon, source, self._host)
        if objection:
            raise _UnavailableError(objection)

    def _displaced(self, choices: Iterable[AddonChoice]) -> frozenset[str]:
        displaced: set[str] = set()
        for choice in choices:
            if choice.package:
                displaced.update(self._addons_among([choice.name])[0].names)
                displaced.discard(choice.package)
        return frozenset(displaced & self._installed.keys())


def _without(request: UvRequest, packages: Iterable[str]) -> UvRequest:
    """Return a request that installs none of these packages, whoever asks for them."""
    names = tuple(packages)
    lines = [line for line in request.application if planning.name_in(line) not in names]
    excluded = dict.fromkeys((*request.excluded, *names))
    return replace(request, application=tuple(lines), excluded=tuple(excluded))


def _parse(line: str, addon: Addon) -> Requirement:
    return requirement_in(line) or Requirement(addon.name)

"""Looks on the vendors' indexes for releases of torch that are newer than the database, and for nightlies."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from zipfile import ZipFile

from packaging.specifiers import SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import PYPI, Build
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.index.client import File, Source
from gpudoctor.index.remote_wheel import open_wheel
from gpudoctor.index.session import FetchError
from gpudoctor.index.sources import Sources
from gpudoctor.index.wheel_contents import read_contents, read_device_extras, read_requirements
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Machine
from gpudoctor.model.request import Request, UnlistedRelease
from gpudoctor.model.versions import numbers, satisfies, series
from gpudoctor.plan.cards import choose_cards
from gpudoctor.plan.unlisted import newest_by_line
from gpudoctor.resolve.outages import server_failure

T = TypeVar("T")

_SERIES_STILL_BUILT = 3
"""A line that has none of the newest series of torch has been given up, and is not looked at."""
_VERSIONS_TRIED = 4
"""A night's build of torchvision can be missing, and then an earlier night's torch is taken."""
_PARALLEL_REQUESTS = 8


def find_newer_releases(
    machine: Machine, request: Request, sources: Sources, catalog: Catalog, is_required: bool = False
) -> list[UnlistedRelease]:
    """Return each line's newest unlisted release that meets the request, or its nightly if that is asked for.

    With `is_required`, no listed build can serve. A server error on the index of the card's own builds is then
    an error, because a worse build would be installed in place of the one that it may have.
    """
    finder = _ReleaseSearch(machine, request, sources, catalog)
    models = _lines_worth_asking(machine, request, catalog)
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        found = list(pool.map(finder.newest_like, models))
    for model, release in zip(models, found, strict=True):
        if is_required and release is None and not model.route.any_build_runs:
            finder.require_working_index(model)
    return [release for release in found if release]


def _lines_worth_asking(machine: Machine, request: Request, catalog: Catalog) -> list[Build]:
    """Return the newest listed build of each line that is still built, and could serve this machine."""
    recent_series = frameworks_by_name(catalog)[DEFAULT_FRAMEWORK].series[-_SERIES_STILL_BUILT:]
    vendors = {card.vendor for card in choose_cards(machine, catalog, request.backend)}
    models: dict[tuple[str, str], Build] = {}
    for build in newest_by_line(machine, catalog).values():
        backend = build.route.backend
        vendor = catalog.vendors_by_backend.get(backend)
        suits_the_cards = build.route.any_build_runs or (vendor is not None and vendor.name in vendors)
        is_still_built = build.series in recent_series and not build.is_nightly
        if suits_the_cards and is_still_built and request.backend in (None, backend):
            # AMD's lines share an index, and the first in the database is the newest.
            models.setdefault((build.route.name, build.line.index), build)
    return list(models.values())


class _ReleaseSearch:
    def __init__(self, machine: Machine, request: Request, sources: Sources, catalog: Catalog) -> None:
        self._request = request
        self._sources = sources
        self._catalog = catalog
        self._installed = machine.python.packages
        releases = frameworks_by_name(catalog)[DEFAULT_FRAMEWORK].releases
        self._listed = {numbers(release[DEFAULT_FRAMEWORK]) for release in releases}

    def newest_like(self, model: Build) -> UnlistedRelease | None:
        """Return the newest release that continues a listed build's line, with the companions that are wanted."""
        index, extra_packages = self._index_of(model)
        if index is None:
            return None
        places = self._places(index)
        wanted = {name for name in model.companions if name in (*self._request.companions, *self._installed)}
        for file in itertools.islice(self._new_wheels(model, places), _VERSIONS_TRIED):
            companions = self._companions_of(file, model, places)
            if wanted <= companions.keys():
                return UnlistedRelease(
                    origin="nightly" if self._request.nightly else "newer",
                    line=model.line.name,
                    index=index,
                    version=str(file.version),
                    runtime=series(file.version.local or "") if model.route.per_device else None,
                    targets=self._targets_of(file, model),
                    companions=companions,
                    vendor_packages=extra_packages,
                )
        return None

    def require_working_index(self, model: Build) -> None:
        """Raise an error if the index of a line has answered with a server error."""
        index, _ = self._index_of(model)
        failure = server_failure(self._places(index), self._sources) if index else None
        if failure:
            raise GpuDoctorError(
                f"{failure}, so the best build for this machine cannot be looked up. Nothing was changed.",
                "Run this again later, or name another source with --mirror or --find-links.",
            )

    def _index_of(self, model: Build) -> tuple[str | None, tuple[str, ...]]:
        """Return the index to look on, and the further packages that must come from it."""
        if not self._request.nightly:
            return model.line.index, ()
        for nightly in self._catalog.db.nightly:
            if model.line.index.startswith(nightly.stable_index):
                index = nightly.index + model.line.index.removeprefix(nightly.stable_index)
                has_own_triton = any("triton" in name for name in model.vendor_packages)
                needs_them = model.route.backend == "cuda" and not has_own_triton
                return index, nightly.vendor_packages if needs_them else ()
        return None, ()

    def _places(self, index: str) -> list[Source]:
        if index == PYPI:
            return self._sources.reachable
        return [*self._sources.links, self._sources.vendor(index)]

    def _wheels(self, package: str, places: list[Source]) -> list[File]:
        """Return one wheel of each version that meets the request's bound, newest first."""
        bound = SpecifierSet(self._request.bound_on(package))
        by_version: dict[object, File] = {}
        for place in places:
            for file in self._sources.files(place, package):
                is_wanted_kind = file.version.is_prerelease == self._request.nightly
                if file.tags and is_wanted_kind and satisfies(str(file.version), bound):
                    by_version.setdefault(file.version, file)
        return sorted(by_version.values(), key=lambda file: file.version, reverse=True)

    def _new_wheels(self, model: Build, places: list[Source]) -> Iterator[File]:
        for file in self._wheels(DEFAULT_FRAMEWORK, places):
            is_new = self._request.nightly or file.version.release not in self._listed
            is_not_behind = file.version.release[:2] >= numbers(model.release)[:2]
            if is_new and is_not_behind and _continues_line(file, model):
                yield file

    def _companions_of(self, torch: File, model: Build, places: list[Source]) -> dict[str, str]:
        """Return the newest version of each companion that has the same suffix, and accepts this torch."""
        companions = {}
        for name in model.companions:
            same_suffix = [f for f in self._wheels(name, places) if f.version.local == torch.version.local]
            for file in same_suffix[:_VERSIONS_TRIED]:
                if self._accepts(file, torch):
                    companions[name] = file.version.public
                    break
        return companions

    def _accepts(self, companion: File, torch: File) -> bool:
        for requirement in self._read(companion, read_requirements) or ():
            is_a_bound_on_torch = requirement.name == DEFAULT_FRAMEWORK and not requirement.marker
            if is_a_bound_on_torch and not satisfies(str(torch.version), requirement.specifier):
                return False
        return True

    def _targets_of(self, file: File, model: Build) -> tuple[str, ...] | None:
        """Return the architectures that the wheel itself lists, or None if it does not."""
        if model.route.per_device:
            return self._read(file, read_device_extras) or None
        if model.route.backend not in ("cuda", "rocm"):
            return None
        contents = self._read(file, read_contents)
        return contents.targets if contents else None

    def _read(self, file: File, read: Callable[[ZipFile], T]) -> T | None:
        try:
            with open_wheel(self._sources.client.session, file.url) as wheel:
                return read(wheel)
        except FetchError:
            return None


def _continues_line(file: File, model: Build) -> bool:
    suffix = file.version.local or ""
    if model.route.per_device:  # each of AMD's releases names another ROCm
        return suffix.startswith("rocm")
    return suffix == model.local

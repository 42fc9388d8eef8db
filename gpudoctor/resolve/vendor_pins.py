"""Keeps each package that belongs to a build on that build's index. PyPI has others of the same names."""

import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import PYPI
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.index.client import Source
from gpudoctor.model.events import AttemptError
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Request
from gpudoctor.plan import RouteCandidates, plan
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.available import AvailableBuild
from gpudoctor.resolve.dry_runs import DryRuns
from gpudoctor.resolve.uv import Uv, UvRequest
from gpudoctor.resolve.uv_errors import UvError

_PACKAGE_IN_ERROR = re.compile(r"[a-z][a-z0-9-]*(?=[=<>]| was not found| has no)")


class CompanionsNeededError(Exception):
    """Another package needs torchvision or torchaudio, which must then be matched to torch as well."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def replanned(
        self, route: RouteCandidates, request: Request, machine: Machine, catalog: Catalog
    ) -> tuple[RouteCandidates, Request]:
        """Return the same builds with those companions, and the request that includes them."""
        planned_companions = [pin.name for pin in route[0].pins[1:]]
        wider_request = replace(request, companions=(*planned_companions, *self.names))
        builds = [candidate.build for candidate in route]
        same_builds: list[CandidateBuild] = []
        for other_route in plan(machine, wider_request, catalog).routes:
            same_builds.extend(candidate for candidate in other_route if candidate.build in builds)
        if not same_builds:
            raise AttemptError("conflict", f"no {self.names[0]} within your constraints matches it") from None
        return tuple(same_builds), wider_request


class VendorPins:
    """Ties a build's packages to the vendor's index, in requests that are resolved for the given Python."""

    def __init__(
        self, available: AvailableBuild, uv: Uv, dry_runs: DryRuns, python: Path, catalog: Catalog
    ) -> None:
        self._available = available
        self._candidate = available.candidate
        self._uv = uv
        self._dry_runs = dry_runs
        self._python = python
        self._catalog = catalog

    def add_listed_packages(self, request: UvRequest, staying: Collection[str]) -> UvRequest:
        """Add the vendor's packages that the database lists and the index has. `staying` are installed."""
        candidate = self._candidate
        for name in candidate.vendor_packages:
            if name in candidate.vendor_bounds:
                request = self._pin(request, name, self._required_source(name))
                continue
            if self._available.is_installed and name in staying:
                request = replace(request, requirements=(*request.requirements, name))
                continue
            source = self._source_of(name)
            if source:
                request = self._pin(request, name, source)
            elif candidate.confidence == "guess" and name.endswith(candidate.gpus[0].arch or "?"):
                raise AttemptError("unavailable", f"the index has no {name} yet")
        return request

    def pin_vendor_packages(self, request: UvRequest) -> tuple[UvRequest, dict[str, str]]:
        """Resolve until nothing of the build's would come from elsewhere, listed in the database or not.

        Returns the final request, and the version of each package that it would add.
        """
        while True:
            try:
                added = self._dry_runs.would_install(self._python, request)
            except UvError as error:
                unpinned = self._unpinned(_PACKAGE_IN_ERROR.findall(error.log), request)
                if not unpinned:
                    raise
            else:
                unpinned = self._unpinned(added, request)
                if not unpinned:
                    return request, added
            for name in unpinned:
                source = self._source_of(name)
                if source is None:
                    raise AttemptError(
                        "unavailable", f"it needs {name}, which the vendor's index did not offer"
                    )
                request = self._pin(request, name, source)

    def _unpinned(self, names: Collection[str], request: UvRequest) -> list[str]:
        """Return those of the names that are the vendor's, and not yet tied to its index.

        Raises CompanionsNeededError for a companion, whose version has to be planned with the framework's.
        """
        candidate = self._candidate
        names = list(dict.fromkeys(names))
        unplanned = set(candidate.build.companions) - {pin.name for pin in candidate.pins}
        companions = [name for name in names if name in unplanned]
        if companions:
            raise CompanionsNeededError(companions)
        reserved = (*self._catalog.db.vendor_only, *candidate.vendor_packages)
        return [name for name in names if matches_any(name, reserved) and name not in request.pinned_sources]

    def _required_source(self, name: str) -> Source:
        """Return the source of a package that the framework does not declare, and cannot do without."""
        source = self._source_of(name)
        if source:
            return source
        sources = self._uv.sources
        vendor = sources.vendor(self._candidate.index_of(name))
        problem = "cannot be reached" if vendor in sources.client.unreachable else "does not offer it"
        raise AttemptError("unavailable", f"it needs {name}, and {vendor} {problem}")

    def _source_of(self, name: str) -> Source | None:
        """Look where the build came from, on the vendor's index and in the user's own wheels. Nowhere else."""
        sources = self._uv.sources
        framework = self._available.packages[0]
        index = self._candidate.index_of(name)
        places = []
        if framework.source and "+" in framework.version and index == self._candidate.build.line.index:
            places.append(framework.source)
        if index != PYPI:
            places.append(sources.vendor(index))
        for place in (*places, *sources.links):
            if sources.files(place, name):
                return place
        return None

    def _pin(self, request: UvRequest, name: str, source: Source) -> UvRequest:
        """Tie a package to a source. uv honours that only for a direct requirement."""
        is_source_only = all(file.tags is None for file in self._uv.sources.files(source, name))
        if is_source_only:
            request = replace(request, archives=(*request.archives, name))
        return replace(
            request,
            requirements=(*request.requirements, self._candidate.vendor_requirement(name)),
            pinned_sources={**request.pinned_sources, name: source},
            reinstall=(*request.reinstall, name),
        )

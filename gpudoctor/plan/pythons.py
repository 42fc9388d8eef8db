"""Finds another Python that would open a better route than the present one has."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers, within
from gpudoctor.plan import BuildPlan, plan
from gpudoctor.plan.candidate import CandidateBuild


class BetterPython(Record):
    """A better route, and the Pythons that have it."""

    versions: tuple[str, ...]
    """The series that have the route, best first."""
    candidate: CandidateBuild


def known_pythons(framework: str, catalog: Catalog) -> list[str]:
    """Return the series of Python that any of a framework's releases is built for, newest first."""
    framework_series = frameworks_by_name(catalog)[framework].series
    known = []
    for minor in range(30, 7, -1):
        version = f"3.{minor}"
        if any(within(version, entry.python) for entry in framework_series):
            known.append(version)
    return known


def better_python(
    machine: Machine, request: Request, present: BuildPlan, catalog: Catalog, peers: Sequence[Request] = ()
) -> BetterPython | None:
    """Return the Pythons with a better route, or None if the present one has the best, even in an older release.

    `peers` are the other frameworks for the same environment. No Python is offered that worsens their routes.
    """
    if present.candidates and present.candidates[0].build.is_installed(machine.python):
        return None
    if not any(rejection.cause == "python-unsupported" for rejection in present.rejected):
        return None

    best_by_python = _best_candidates(machine, request, peers, catalog)
    if not best_by_python:
        return None
    scores = {version: _score(candidate, catalog) for version, candidate in best_by_python.items()}
    best_score = max(scores.values())
    if any(_score(candidate, catalog) >= best_score for candidate in present.candidates):
        return None

    newest_python = known_pythons(request.framework, catalog)[0]

    def preference(version: str) -> tuple[tuple[int, ...], bool]:
        # The newest Python comes last among equals: the user's other packages are slowest to reach it.
        return numbers(best_by_python[version].build.release), version != newest_python

    versions = [version for version, score in scores.items() if score == best_score]
    versions.sort(key=preference, reverse=True)
    return BetterPython(tuple(versions), best_by_python[versions[0]])


def _best_candidates(
    machine: Machine, request: Request, peers: Sequence[Request], catalog: Catalog
) -> dict[str, CandidateBuild]:
    """Return the best candidate on each Python that has one and leaves the peers no worse off."""

    def best_score(on: Machine, peer: Request) -> tuple[int, int]:
        return _score(plan(on, peer, catalog).best, catalog)

    present_scores = [(peer, best_score(machine, peer)) for peer in peers]
    candidates = {}
    for version in known_pythons(request.framework, catalog):
        if version in request.unsupported_pythons:
            continue
        changed = replace(machine, python=Python(version))
        best = plan(changed, request, catalog).best
        if best and all(best_score(changed, peer) >= score for peer, score in present_scores):
            candidates[version] = best
    return candidates


def _score(candidate: CandidateBuild | None, catalog: Catalog) -> tuple[int, int]:
    """Score a candidate by the number of cards that it uses, then by its route. Higher is better."""
    if candidate is None:
        return -1, 0
    route_position = list(catalog.routes).index(candidate.build.route.name)
    return len(candidate.gpus), -route_position

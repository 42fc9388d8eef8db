"""Chooses the builds that should train on a machine. A pure function of the Machine and the catalog."""

from collections import Counter
from typing import Any

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Backend, Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.request import BuildOrigin, Request
from gpudoctor.plan.candidate import CandidateBuild, make_candidate
from gpudoctor.plan.ranking import Ranking, rank_builds
from gpudoctor.plan.rejections import Rejection, outranked, summarize_rejections

__all__ = ["BuildPlan", "Rejection", "RouteCandidates", "plan"]

ROUTES_PER_BACKEND = 2
"""Each costs gigabytes, and a third rarely succeeds where two have failed."""

RouteCandidates = tuple[CandidateBuild, ...]
"""One route's builds, best first. A later one is used only if the earlier ones are unavailable."""


class BuildPlan(Record):
    """The routes to try, best first, and why the other builds are left out."""

    cards: tuple[Gpu, ...]
    routes: tuple[RouteCandidates, ...]
    rejected: tuple[Rejection, ...]

    @property
    def best(self) -> CandidateBuild | None:
        """The first candidate that is tried without the user's consent to a risk."""
        for candidate in self.candidates:
            if not candidate.risk:
                return candidate
        return None

    @property
    def candidates(self) -> list[CandidateBuild]:
        """The best build of each route."""
        return [route[0] for route in self.routes]

    def as_json(self) -> dict[str, Any]:
        """Return the plan as `--json` prints it."""
        return {
            "candidates": [candidate.as_json() for candidate in self.candidates],
            "rejected": self.rejected,
        }


def plan(machine: Machine, request: Request, catalog: Catalog) -> BuildPlan:
    """Return the builds to try for one framework, in order, each with its requirements and variables."""
    ranking = rank_builds(machine, request, catalog)
    rejected = summarize_rejections(ranking)
    routes: list[RouteCandidates] = []
    routes_taken: Counter[tuple[Backend, BuildOrigin]] = Counter()
    for matches in ranking.routes:
        best = matches[0].build
        kind = (best.route.backend, best.origin)
        if routes_taken[kind] >= _most_routes(best.origin, ranking):
            rejected.append(outranked(best))
            continue
        routes_taken[kind] += 1
        candidates = (make_candidate(match.build, match.fits, request, machine, catalog) for match in matches)
        routes.append(tuple(candidates))
    return BuildPlan(ranking.cards, tuple(routes), tuple(rejected))


def _most_routes(origin: BuildOrigin, ranking: Ranking) -> int:
    """Return how many routes of one backend are tried. One guess is enough where a listed build can follow."""
    has_listed_build = any(matches[0].build.origin == "listed" for matches in ranking.routes)
    if origin == "newer" and has_listed_build:
        return 1
    return ROUTES_PER_BACKEND

"""Summarizes why builds were left out of a plan."""

from gpudoctor.catalog.builds import Build
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.plan.fit import Misfit
from gpudoctor.plan.ranking import Ranking

_WHOLE_BACKEND_CAUSES = ("wrong-vendor-build", "no-gpu")


class Rejection(Record):
    """Some builds that are not tried, and the reason."""

    name: str
    backend: Backend
    cause: str
    reason: str
    framework: str = DEFAULT_FRAMEWORK


def summarize_rejections(ranking: Ranking) -> list[Rejection]:
    """Return one entry for each reason that ruled out a whole route, or builds newer than a route's best."""
    best_by_route = {matches[0].build.route.name: matches[0].build for matches in ranking.routes}
    line_names: dict[tuple[str, Backend, Misfit], list[str]] = {}
    for build, misfit in ranking.excluded:
        best = best_by_route.get(build.route.name)
        if best and numbers(build.release) <= numbers(best.release):
            continue
        name = build.line.name
        if best and best.line is build.line:
            name += f" after {best.release}"
        line_names.setdefault((build.framework.name, build.route.backend, misfit), []).append(name)

    rejections = []
    for (framework, backend, misfit), names in line_names.items():
        name = ", ".join(dict.fromkeys(names))
        if misfit.cause in _WHOLE_BACKEND_CAUSES:
            name = backend
        rejections.append(Rejection(name, backend, misfit.cause, misfit.reason, framework))
    return rejections


def outranked(build: Build) -> Rejection:
    """Return the rejection of a route that would work, but comes after enough others of its backend."""
    reason = "Newer builds of this kind are tried instead."
    return Rejection(build.line.name, build.route.backend, "outranked", reason, build.framework.name)

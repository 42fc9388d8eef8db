"""Decides which frameworks an application needs, when only its dependencies name them."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.install.job import Job
from gpudoctor.install.request import with_local_constraints
from gpudoctor.install.unlisted import with_unlisted_builds
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import DEFAULT_FRAMEWORK
from gpudoctor.model.request import Request
from gpudoctor.resolve.application import ApplicationResolver
from gpudoctor.resolve.solution import Solution


def with_needed_frameworks(
    jobs: list[Job],
    solution: Solution,
    resolver: ApplicationResolver,
    foreign: bool,
    reporter: Reporter,
    catalog: Catalog,
) -> list[Request] | None:
    """Return a request for each framework that the application needs, or None if the jobs have just those."""
    planned = {job.request.framework: job.request for job in jobs}
    needed = _needed_frameworks(jobs[-1].request, list(planned), solution, resolver, catalog)
    if needed.keys() == planned.keys():
        return None

    last = jobs[-1]
    requests = []
    for name in filter(needed.__contains__, frameworks_by_name(catalog)):
        if name in planned:
            requests.append(
                replace(planned[name], application=(), package_indexes={}, origins={}, projects=())
            )
            continue
        reporter.note(_describe(name, needed[name], DEFAULT_FRAMEWORK in needed))
        request = _new_request(name, last.request)
        if not foreign:
            request = with_local_constraints(request, last.machine.python, last.settings, catalog)
            request = with_unlisted_builds(last.machine, request, last.settings, reporter, catalog)
        requests.append(request)

    lines = list(last.request.application)
    for name in planned.keys() - {*needed, DEFAULT_FRAMEWORK}:  # it is an ordinary package again
        lines.append(name + planned[name].bound_on(name))
    requests[-1] = replace(
        requests[-1],
        application=tuple(lines),
        package_indexes=last.request.package_indexes,
        origins=last.request.origins,
        projects=last.request.projects,
    )
    return requests


def _needed_frameworks(
    request: Request, planned: list[str], solution: Solution, resolver: ApplicationResolver, catalog: Catalog
) -> dict[str, list[str]]:
    """Return the frameworks to install, each with the packages that need it, if that is the reason."""
    needed: dict[str, list[str]] = {name: [] for name in planned}
    frameworks = frameworks_by_name(catalog)
    needing_torch = solution.direct_dependants(frameworks[DEFAULT_FRAMEWORK].members)
    if needing_torch and request.assumed:
        return {DEFAULT_FRAMEWORK: needing_torch}
    if needing_torch:
        return needed | {DEFAULT_FRAMEWORK: needing_torch}
    if not (request.assumed and planned == [DEFAULT_FRAMEWORK]):
        return needed

    main = {}
    incidental = {}
    for name, info in frameworks.items():
        dependants = solution.direct_dependants(info.framework.packages)
        if dependants and info.framework.incidental:
            incidental[name] = dependants
        elif dependants:
            main[name] = dependants
    if main:
        return main
    # Such packages as transformers leave it to their users to install torch.
    named = [name for name in request.origins if name in solution.packages]
    if incidental and not resolver.can_use(solution, named, DEFAULT_FRAMEWORK):
        return incidental
    return needed


def _new_request(framework: str, like: Request) -> Request:
    return Request(
        framework=framework,
        limits=tuple(limit for limit in like.limits if limit.package == "numpy"),
        backend=like.backend,
        upgrade=like.upgrade,
        constraints=like.constraints,
        addons=like.addons,
        unsupported_pythons=like.unsupported_pythons,
    )


def _describe(framework: str, dependants: list[str], has_torch: bool) -> str:
    text = f"{dependants[0]} needs {framework}, so a build of that is chosen for this machine."
    if not has_torch:
        text += f" Nothing needs {DEFAULT_FRAMEWORK}; add it to the command if you want it too."
    return text

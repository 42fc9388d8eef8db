"""Turns the names and requirements that the user gave into one Request for each framework."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, frameworks_by_name
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.distributions import installed_in
from gpudoctor.environment.metadata import canonical_name
from gpudoctor.index.settings import Settings, as_url, read_constraints
from gpudoctor.install.requirements import PROJECT_INDEX, Requirements
from gpudoctor.model.errors import UsageError
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, Machine, Python
from gpudoctor.model.request import Constraint, Options, Request
from gpudoctor.plan import plan
from gpudoctor.plan.requests import parse_requests

_EXACT_RELEASE = re.compile(r"^==(\d+\.\d+)(\.\d+)?(\.post\d+)?$")


def make_requests(
    packages: Sequence[str],
    requirements: Requirements,
    options: Options,
    python: Python,
    variables: dict[str, str],
    catalog: Catalog,
) -> list[Request]:
    """Return a request for each framework that is named, on the command line or in the requirements."""
    words = [*requirements.front_ends, *packages]
    frameworks = requirements.frameworks
    names_no_framework = not frameworks and not words
    if names_no_framework:
        frameworks = list(requirements.incidental)
    installed = list(python.front_ends.values()) or list(python.installed)
    requests = parse_requests(
        words,
        catalog,
        options.backend,
        options.upgrade,
        also=frameworks,
        installed=installed,
        variables=variables,
    )
    if options.nightly:
        requests = _nightly(requests)
    elif names_no_framework:
        requests = tuple(replace(request, assumed=True) for request in requests)
    if options.from_source:
        return _from_source(requests, catalog)
    return list(requests)


def _nightly(requests: Sequence[Request]) -> tuple[Request, ...]:
    if not any(request.framework == DEFAULT_FRAMEWORK for request in requests):
        raise UsageError(f"--nightly is for {DEFAULT_FRAMEWORK} only.", "Leave it out.")
    return tuple(replace(request, nightly=request.framework == DEFAULT_FRAMEWORK) for request in requests)


def _from_source(requests: Sequence[Request], catalog: Catalog) -> list[Request]:
    buildable = {route.framework for route in catalog.db.route if route.cmake}
    if not any(request.framework in buildable for request in requests):
        raise UsageError(f"--from-source builds {' and '.join(sorted(buildable))} only.", "Leave it out.")
    return [replace(request, from_source=request.framework in buildable) for request in requests]


def with_local_constraints(request: Request, python: Python, settings: Settings, catalog: Catalog) -> Request:
    """Add the bounds on the framework that the user's constraint files and installed packages set."""
    framework = frameworks_by_name(catalog)[request.framework]
    configured = [
        _by_framework_name(limit, framework) for limit in read_constraints(settings, framework.members)
    ]
    preferences = []
    for name, distribution in installed_in(python).items():
        is_part_of_a_build = matches_any(name, (*framework.members, *catalog.db.stack_packages))
        if is_part_of_a_build or framework.is_plugin(name):
            continue
        for requirement in distribution.requires("", framework.members):
            if requirement.specifier:
                bound = Constraint(requirement.name, str(requirement.specifier), name)
                preferences.append(_by_framework_name(bound, framework))
    return replace(request, limits=(*request.limits, *configured), preferences=tuple(preferences))


def _by_framework_name(constraint: Constraint, framework: FrameworkInfo) -> Constraint:
    """Make a bound on any of a framework's own distributions a bound on the framework."""
    name = framework.key_of(canonical_name(constraint.package))
    return replace(constraint, package=name or constraint.package)


def with_requirements(
    requests: Sequence[Request], requirements: Requirements, catalog: Catalog
) -> list[Request]:
    """Add each framework's share of the requirements to its request.

    The application's own packages come with the last framework, when all that they may need is there.
    """
    completed = []
    for request in requests:
        framework = frameworks_by_name(catalog)[request.framework]
        names = (framework.name, *framework.companions)
        companions = [name for name in requirements.companions if name in names]
        bounds = [limit for limit in requirements.limits if limit.package in names]
        completed.append(
            replace(
                request,
                companions=(*request.companions, *companions),
                limits=(*request.limits, *bounds),
                constraints=tuple(requirements.constraints),
                unsupported_pythons=tuple(requirements.unsupported_pythons),
            )
        )
    completed[-1] = replace(
        completed[-1],
        application=_application_lines(requests, requirements),
        package_indexes=requirements.package_indexes,
        origins=requirements.origins,
        projects=tuple(requirements.projects),
    )
    return completed


def _application_lines(requests: Sequence[Request], requirements: Requirements) -> tuple[str, ...]:
    requested = {request.framework for request in requests}
    lines = list(requirements.lines)
    for framework, incidental_lines in requirements.incidental.items():
        if framework not in requested:
            lines += incidental_lines
    if not lines:
        return ()
    build_options = []
    for option in ("--no-binary", "--only-binary"):
        for value in requirements.options.get(option, ()):
            build_options.append(f"{option} {value}")
    return (*build_options, *lines)


def with_file_options(settings: Settings, options: dict[str, list[str]]) -> Settings:
    """Return the settings as changed by a requirements file's `--index-url` and its like."""

    def urls(option: str) -> tuple[str, ...]:
        return tuple(map(as_url, options.get(option, ())))

    settings = replace(
        settings,
        extra_indexes=(*urls(PROJECT_INDEX), *urls("--extra-index-url"), *settings.extra_indexes),
        find_links=(*settings.find_links, *urls("--find-links")),
        best_match=settings.best_match or "--extra-index-url" in options,
        trusted_hosts=(*settings.trusted_hosts, *options.get("--trusted-host", ())),
    )
    if "--index-url" in options:
        settings = replace(settings, index=urls("--index-url")[-1])
    if "--no-index" in options:
        settings = replace(settings, index=None, extra_indexes=())
    if "--pre" in options:
        settings = replace(settings, uv=settings.uv | {"prerelease": "allow"})
    return settings


def loosen_soft_limits(machine: Machine, request: Request, reporter: Reporter, catalog: Catalog) -> Request:
    """Loosen a file's pins, which were written for someone else's card, only as far as this card needs."""
    soft = [limit for limit in request.limits if limit.soft]
    if not soft:
        return request
    hard = [limit for limit in request.limits if not limit.soft]

    def best_backend(bounds: Iterable[Constraint]) -> Backend | None:
        best = plan(machine, replace(request, limits=(*hard, *bounds)), catalog).best
        return best.backend if best else None

    backend = best_backend(())
    if backend is None:
        return request
    untagged = list(map(_without_build_tag, soft))
    widened = list(map(_any_patch_release, untagged))
    kept: list[Constraint | None] = []
    for bounds in (soft, untagged, widened):
        if best_backend(bounds) == backend:
            kept = list(bounds)
            break
    else:  # drop only the bounds that rule the backend out
        for limit in soft:
            fits = best_backend([*filter(None, kept), limit]) == backend
            kept.append(limit if fits else None)
    _report_loosened(soft, kept, reporter)
    settled = [replace(limit, soft=False) for limit in kept if limit]
    return replace(request, limits=(*hard, *settled))


def _without_build_tag(limit: Constraint) -> Constraint:
    return replace(limit, specifier=limit.specifier.partition("+")[0])


def _any_patch_release(limit: Constraint) -> Constraint:
    """Widen `==2.15.0` to `==2.15.*`: 2.15.1 serves far better than the newest, whose API has moved on."""
    return replace(limit, specifier=_EXACT_RELEASE.sub(r"==\1.*", limit.specifier))


def _report_loosened(asked: list[Constraint], kept: list[Constraint | None], reporter: Reporter) -> None:
    for limit, loosened in zip(asked, kept, strict=True):
        if limit == loosened:
            continue
        instead = "the newest release that does"
        if loosened:
            instead = f"{limit.package}{loosened.specifier}"
        reporter.note(
            f"{limit.package}{limit.specifier} ({limit.origin}) does not fit this machine; using {instead}."
        )

"""Adds to a request the builds that the database does not list. The proof outranks the database."""

import datetime

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose.freshness import FRESH_DAYS
from gpudoctor.index.settings import Settings
from gpudoctor.index.sources import Sources
from gpudoctor.install.conda_builds import conda_package
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Machine
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers, satisfies
from gpudoctor.plan import plan
from gpudoctor.plan.unlisted import installed_releases
from gpudoctor.resolve.newer_releases import find_newer_releases


def with_unlisted_builds(
    machine: Machine, request: Request, settings: Settings, reporter: Reporter, catalog: Catalog
) -> Request:
    """Add the installed torch if it is unlisted, and ask the indexes for newer ones if there is a reason to.

    The reasons are `--nightly`, a version that the database does not have, and a database that is old.
    """
    if request.framework != DEFAULT_FRAMEWORK:
        return request
    installed = []
    if not request.upgrade:
        is_condas = conda_package(request.framework, machine.python, catalog) is not None
        for release in installed_releases(machine, catalog, is_rebuilt=is_condas):
            if Version(release.version).is_prerelease or not request.nightly:
                installed.append(release)
    request = replace(request, unlisted=tuple(installed))
    is_required = request.nightly or _wants_an_unlisted_release(request, catalog)
    has_a_reason = is_required or _is_old(catalog)
    if not has_a_reason or _installed_build_serves(machine, request, catalog):
        return request
    reporter.step("Looking for builds that are newer than the database")
    sources = Sources(settings, machine.python, reporter.note)
    newer = find_newer_releases(machine, request, sources, catalog, is_required)
    return replace(request, unlisted=(*installed, *newer))


def _wants_an_unlisted_release(request: Request, catalog: Catalog) -> bool:
    specifiers = []
    for limit in request.limits:
        if limit.package == DEFAULT_FRAMEWORK:
            specifiers.append(limit.specifier.partition("+")[0])
    bound = SpecifierSet(",".join(specifiers))
    releases = frameworks_by_name(catalog)[DEFAULT_FRAMEWORK].releases
    listed = [release[DEFAULT_FRAMEWORK] for release in releases]
    if any(satisfies(version, bound) for version in listed):
        return False
    oldest = min(map(numbers, listed))
    return any(numbers(specifier.version) > oldest for specifier in bound)


def _is_old(catalog: Catalog) -> bool:
    return (datetime.date.today() - catalog.origin.date).days > FRESH_DAYS


def _installed_build_serves(machine: Machine, request: Request, catalog: Catalog) -> bool:
    best = plan(machine, request, catalog).best
    return best is not None and not request.upgrade and best.build.is_installed(machine.python)

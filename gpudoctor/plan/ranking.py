"""Orders a framework's builds for a machine. `plan`, `db show` and the hardware page all use this ranking."""

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import Build, builds_for
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.request import BuildOrigin, Request
from gpudoctor.model.versions import numbers
from gpudoctor.plan.addons import count_not_prebuilt, host_of
from gpudoctor.plan.cards import choose_cards, software_device
from gpudoctor.plan.constraints import platform_misfit, python_misfit, request_misfit, unmet_constraint
from gpudoctor.plan.fit import Fit, Misfit, fit, quirks_of
from gpudoctor.plan.unlisted import unlisted_builds
from gpudoctor.plan.visibility import visible_gpus

_ORIGINS_BEST_FIRST: tuple[BuildOrigin, ...] = ("installed", "nightly", "newer", "listed")


class BuildMatch(Record):
    """A build that suits the machine and the request."""

    build: Build
    fits: dict[Gpu, Fit]
    """The cards that it runs on together. Empty for the CPU and for a software device."""


class Ranking(Record):
    """Every build of a framework for one platform, either ranked or excluded."""

    cards: tuple[Gpu, ...]
    routes: list[list[BuildMatch]]
    """The best route first, and within each its best build first."""
    excluded: list[tuple[Build, Misfit]]


def rank_builds(machine: Machine, request: Request, catalog: Catalog, *, any_python: bool = False) -> Ranking:
    """Return the builds that suit a machine, grouped by route and ordered, and those that do not.

    With `any_python`, the machine's Python rules nothing out. An unknown driver never does.
    """
    cards = choose_cards(machine, catalog, request.backend)
    by_route: dict[tuple[str, BuildOrigin], list[BuildMatch]] = {}
    for route in frameworks_by_name(catalog)[request.framework].routes:
        # An unlisted build is a route of its own, so that the listed one is still tried if it fails.
        for origin in _ORIGINS_BEST_FIRST:
            by_route[route.name, origin] = []

    excluded = []
    listed = builds_for(machine.system, catalog, request.framework)
    for build in (*listed, *unlisted_builds(machine, request, catalog)):
        if not _is_requested_kind(build, request):
            continue
        fits = _fit_cards(build, cards, machine, catalog)
        if isinstance(fits, Misfit):
            excluded.append((build, fits))
            continue
        misfit = request_misfit(build, request, machine, catalog) or platform_misfit(build, machine.system)
        if not misfit and not any_python:
            misfit = python_misfit(build, machine)
        if misfit:
            excluded.append((build, misfit))
        else:
            by_route[build.route.name, build.origin].append(BuildMatch(build, fits))

    # The sorts are stable, so the database's order breaks ties.
    routes = [matches for matches in by_route.values() if matches]
    for matches in routes:
        matches.sort(key=lambda match: _build_rank(match, request, machine, catalog))
    routes.sort(key=lambda matches: _route_rank(matches[0], request, machine, catalog))
    return Ranking(cards, routes, excluded)


def _is_requested_kind(build: Build, request: Request) -> bool:
    if request.nightly and build.origin == "listed" and not build.is_nightly:
        return False
    from_source = bool(build.route.cmake)
    return request.backend in (None, build.route.backend) and from_source == request.from_source


def _fit_cards(
    build: Build, cards: tuple[Gpu, ...], machine: Machine, catalog: Catalog
) -> dict[Gpu, Fit] | Misfit:
    """Return the cards that a build runs on together, or why it does not run on the first."""
    if build.route.backend == "cpu":
        return {}
    if not cards:
        if build.route.backend == "vulkan" and software_device(machine):
            return {}
        return Misfit("no-gpu", "This machine has no GPU.")

    by_model: dict[str | None, Fit | Misfit] = {}
    fits: dict[Gpu, Fit] = {}
    for card in cards:
        model = card.pci_id or card.arch
        if model not in by_model:
            by_model[model] = fit(build.kernels, card, machine, catalog)
        result = by_model[model]
        if isinstance(result, Misfit):
            if not fits:
                return result
        elif _overrides_agree({**fits, card: result}):
            fits[card] = result
    return fits


def _overrides_agree(fits: dict[Gpu, Fit]) -> bool:
    """Return whether the cards can be used together: an override makes every card run one target's code."""
    targets: set[str | None] = set()
    needs_override = False
    for gpu, result in fits.items():
        if result.override:
            needs_override = True
            targets.add(result.override.runs_as)
        else:
            targets.add(gpu.arch)
    return len(targets) == 1 or not needs_override


def _suitability(match: BuildMatch, request: Request, machine: Machine, catalog: Catalog) -> tuple[int, ...]:
    """Return the part of the sort key that builds and routes share. Lower is better."""
    breaks_packages = (
        unmet_constraint(match.build, request.preferences, request, machine, catalog) is not None
    )
    needs_download = request.upgrade or not match.build.is_installed(machine.python)
    # A working build is not replaced only to add a weaker card, unless the user has selected that card.
    stays = not needs_download and not breaks_packages and not _leaves_out_a_selected_card(match, machine)
    missing_addons, inexact_wheels = 0, 0
    if request.application or request.addons:
        host = host_of(match.build, match.fits, machine, catalog)
        present = {} if needs_download else machine.python.packages
        missing_addons, inexact_wheels = count_not_prebuilt(request, host, present, catalog)
    stays = stays and not missing_addons
    return not stays, -len(match.fits), breaks_packages, missing_addons, needs_download, inexact_wheels


def _leaves_out_a_selected_card(match: BuildMatch, machine: Machine) -> bool:
    if not match.fits:
        return False
    vendor = next(iter(match.fits)).vendor
    selection = visible_gpus(vendor, machine.gpus, machine.variables)
    if selection is None or not selection.variables:
        return False
    return any(gpu not in match.fits and not gpu.integrated for gpu in selection.gpus)


def _build_rank(
    match: BuildMatch, request: Request, machine: Machine, catalog: Catalog
) -> tuple[object, ...]:
    """Return the sort key within a route: by suitability, then without known problems, then the newest."""
    if match.fits:
        quirks = tuple(quirk for result in match.fits.values() for quirk in result.quirks)
    else:
        quirks = quirks_of(match.build.kernels, None, machine, catalog)
    avoided = any(quirk.effect == "avoid" for quirk in quirks)
    newest_first = tuple(-number for number in numbers(match.build.release))
    return _suitability(match, request, machine, catalog), avoided, newest_first


def _route_rank(best: BuildMatch, request: Request, machine: Machine, catalog: Catalog) -> tuple[object, ...]:
    """Return the sort key of a route: the vendor's own routes, then those for any vendor, then the CPU."""
    backend = best.build.route.backend
    preferred = False
    if best.fits:
        first_card = next(iter(best.fits))
        arch = catalog.arch(first_card.arch)
        preferred = arch is not None and arch.prefer == backend
    for_any_vendor = not best.build.targets
    risky = any(result.override and result.override.risk for result in best.fits.values())
    return (
        backend == "cpu",
        not preferred,
        for_any_vendor,
        risky,
        _suitability(best, request, machine, catalog),
    )

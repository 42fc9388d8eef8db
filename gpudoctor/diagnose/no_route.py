"""No build of a framework reaches the card: why not, and what does work."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.request import Request
from gpudoctor.model.versions import series
from gpudoctor.plan import BuildPlan, plan
from gpudoctor.plan.pythons import known_pythons

_FOR_ANOTHER_CARD = ("wrong-vendor-build", "no-gpu")
_FIXABLE = ("driver-too-old", "runtime-missing", "kernel-or-firmware")


def no_route(name: str, planned: BuildPlan, machine: Machine, catalog: Catalog) -> Finding:
    """Return the finding for a framework whose plan has no candidate that uses the GPU."""
    card = planned.cards[0]
    pythons = _working_pythons(name, machine, catalog)
    if pythons:
        fix = f"`gpudoctor install {name}` offers an environment with another Python."
        if wsl_has_vendors_build(name, machine, catalog):
            fix += " In WSL 2, a newer release runs on this card."
        return Finding(
            "framework-needs-other-python",
            "python-unsupported",
            "error",
            title=f"No build of {name} for {card.name} has a wheel for Python {series(machine.python.version)}",
            evidence=(f"there are wheels for CPython {', '.join(pythons)}",),
            fix=fix,
        )

    rejections = []
    for rejection in planned.rejected:
        if rejection.cause not in _FOR_ANOTHER_CARD and rejection.backend != "cpu":
            rejections.append(rejection)
    reasons = tuple(dict.fromkeys(rejection.reason for rejection in rejections))[:2]
    if rejections and rejections[0].cause in _FIXABLE:
        return Finding(
            "framework-route-closed",
            rejections[0].cause,
            "error",
            title=f"No build of {name} can use {card.name} with the current setup",
            evidence=reasons,
            fix=f"Fix that, then run `gpudoctor install {name}`.",
        )

    note = frameworks_by_name(catalog)[name].framework.no_route
    advice = list(_alternatives(name, machine, catalog))
    advice.append(f"`gpudoctor install {name} --backend cpu` uses the CPU instead.")
    return Finding(
        "framework-has-no-route",
        "platform-unsupported",
        "error",
        title=f"No build of {name} can use {card.name} on this system",
        evidence=tuple(filter(None, (*reasons, note))),
        fix=" ".join(advice),
    )


def _reaches_gpu(name: str, machine: Machine, catalog: Catalog) -> bool:
    best = plan(machine, Request(framework=name), catalog).best
    return bool(best and best.gpus)


def _working_pythons(name: str, machine: Machine, catalog: Catalog) -> list[str]:
    versions = []
    for version in reversed(known_pythons(name, catalog)):
        if _reaches_gpu(name, replace(machine, python=Python(version)), catalog):
            versions.append(version)
    return versions


def _alternatives(name: str, machine: Machine, catalog: Catalog) -> Iterator[str]:
    """Yield the other ways to use the card: a front end, another framework, or WSL."""
    others = []
    for other in frameworks_by_name(catalog):
        if other != name and _reaches_gpu(other, machine, catalog):
            others.append(other)
    for front_end in catalog.db.front_end:
        hosts = [host for host in front_end.frameworks if host in others]
        if name in front_end.frameworks and hosts:
            yield f"`gpudoctor install {front_end.name} {hosts[0]}` runs {front_end.name} on this card."
    if others:
        yield f"These have a build for it: {', '.join(others)}."
    if wsl_has_vendors_build(name, machine, catalog):
        yield f"In WSL 2, {name} has one too."


def wsl_has_vendors_build(name: str, machine: Machine, catalog: Catalog) -> bool:
    """Return whether WSL offers this Windows machine more than the DirectML build that it has itself."""
    if machine.system.os != "windows" or name not in frameworks_by_name(catalog):
        return False
    under_wsl = replace(machine, system=replace(machine.system, os="wsl"))
    for version in known_pythons(name, catalog):
        planned = plan(replace(under_wsl, python=Python(version)), Request(framework=name), catalog)
        if any(candidate.gpus and candidate.backend != "directml" for candidate in planned.candidates):
            return True
    return False

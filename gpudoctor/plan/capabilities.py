"""Finds what the database says about a build's optional features on some cards."""

from collections.abc import Mapping, Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import CapabilityRule
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.capability import Capability
from gpudoctor.model.machine import Backend, Gpu


def find_rule(
    name: str, effect: str, backend: Backend, gpus: Sequence[Gpu], catalog: Catalog
) -> CapabilityRule | None:
    """Return the first rule with this effect on a capability that holds for all of the cards."""
    for rule in catalog.db.capability:
        if (rule.name, rule.effect) != (name, effect) or rule.backend not in (None, backend):
            continue
        archs = [gpu.arch for gpu in gpus] or [None]
        if all(matches_any(arch, rule.archs) for arch in archs):
            return rule
    return None


def mark_emulated(
    capabilities: Mapping[str, Capability], backend: Backend, gpus: Sequence[Gpu], catalog: Catalog
) -> dict[str, Capability]:
    """Return the capabilities, with `emulated` for each that works but that the cards have no hardware for."""
    marked = dict(capabilities)
    for name, capability in capabilities.items():
        rule = find_rule(name, "emulated", backend, gpus, catalog)
        if rule and capability.status == "works":
            marked[name] = Capability("emulated", rule.text)
    return marked

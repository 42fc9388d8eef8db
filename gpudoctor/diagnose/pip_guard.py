"""Faults of the guard that gpudoctor puts in an environment for pip."""

from collections.abc import Iterator

from gpudoctor.model.finding import REPAIR_GUARD, Finding
from gpudoctor.model.machine import Machine

_FIX = "`gpudoctor fix` repairs the guard, and changes no package. `gpudoctor detach` removes it."
_OUTDATED = {
    "outdated": "it breaks pip if the folder is moved or the build is uninstalled",
    "other-release": "the code of _gpudoctor_guard in site-packages differs from this release's",
}
_BROKEN = {
    "wrong-path": (
        "pip's settings name a file of gpudoctor's that is not in this environment",
        "the environment was moved or copied, or gpudoctor-constraints.txt was deleted; `pip install` needs that file",
    ),
    "duplicate-setting": (
        "pip cannot start, because of a setting that an older gpudoctor added",
        "the environment's pip configuration has `constraint` twice",
    ),
    "stale-pin": (
        "pip is still pinned to a build that is no longer installed",
        "gpudoctor-constraints.txt pins it, so pip can install no other",
    ),
    "damaged": (
        "The guard that keeps pip from replacing the build is damaged",
        "files of _gpudoctor_guard in site-packages are missing or unreadable",
    ),
}
"""By fault: the title and the evidence."""


def check(machine: Machine) -> Iterator[Finding]:
    """Yield a finding if the guard is broken, or is of the older kind that can break pip."""
    fault = machine.python.guard_fault
    if fault is None:
        return
    if fault in _OUTDATED:
        title = "This environment has the pip guard of another release of gpudoctor"
        evidence = _OUTDATED[fault]
        yield Finding("pip-guard-outdated", "pip-guard", "info", title, (evidence,), _FIX, cure=REPAIR_GUARD)
        return
    title, evidence = _BROKEN[fault]
    yield Finding("pip-guard-broken", "pip-guard", "warning", title, (evidence,), _FIX, cure=REPAIR_GUARD)

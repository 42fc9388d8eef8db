"""The page of a finding's code, whether `explain` or `check` gave it."""

import difflib
from collections.abc import Mapping

from gpudoctor.catalog.error_signatures import Errors
from gpudoctor.explain import notes
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK

_MOST_SOURCES = 3


def page(code: str, errors: Errors, check_pages: Mapping[str, Finding]) -> Finding | None:
    """Return the page of a fault in the error database, or else of one of `check`'s codes."""
    fault = errors.fault.get(code)
    if fault is None:
        return notes.PAGES.get(code) or check_pages.get(code)
    evidence = [fault.about]
    for source in _sources(code, errors)[:_MOST_SOURCES]:
        evidence.append(f"see {source}")
    fix = fault.fix_for(DEFAULT_FRAMEWORK)
    return Finding(code, fault.cause, fault.severity, fault.title, tuple(evidence), fix)


def _sources(code: str, errors: Errors) -> list[str]:
    """Return the sources of the signatures that can mean this fault, the strongest signature's first."""
    ranked = []
    for signature in errors.signature:
        for suspect in errors.suspects(signature):
            if suspect.fault == code and suspect.weight:
                ranked.append((signature.strength, suspect.weight, signature.claim.sources[0]))
    ranked.sort(key=lambda entry: entry[:2], reverse=True)
    return list(dict.fromkeys(source for _, _, source in ranked))


def nearest_codes(text: str, errors: Errors, check_pages: Mapping[str, Finding]) -> list[str]:
    """Return the codes of which the text may be a misspelling."""
    return difflib.get_close_matches(text, [*errors.fault, *check_pages], n=3, cutoff=0.75)

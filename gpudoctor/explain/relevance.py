"""Tells the messages that explain how a log ended from those that are only also in it."""

import re

from gpudoctor.explain.match import NAMES_THE_FAULT, POINTS_TO_A_CAUSE
from gpudoctor.explain.ranking import Hypothesis, likeliest
from gpudoctor.explain.sections import Section, Sections

_NEEDS_NO_OTHER_CAUSE = ("out-of-memory", "program-bug")
# These types are raised for anything, so the reason may have been printed before.
_VAGUE_EXCEPTION = re.compile(r"\b(?:RuntimeError|AssertionError|SystemError|Exception)\b")
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|device|\bhip|rocm|xpu|\bmps\b|backend|load model", re.IGNORECASE)


def relevant(candidates: list[Hypothesis], sections: Sections) -> list[Hypothesis]:
    """Return the hypotheses that may say why the program failed, or why it did not use the GPU."""
    final = [entry for entry in candidates if entry.message.section is Section.FINAL]
    others = [entry for entry in candidates if entry.message.section is not Section.FINAL]
    final_faults = [entry for entry in final if entry.finding.severity != "info"]
    if sections.finished:
        return [entry for entry in candidates if _matters_after_success(entry)]
    if final_faults:
        best = likeliest(final_faults)[0]
        return final + [entry for entry in others if _may_cause(entry, best, sections)]
    if sections.exception is not None:
        return [entry for entry in others if _may_cause_unknown_error(entry, sections.exception)]
    return final + [entry for entry in others if _matters_without_an_error(entry, sections)]


def is_survived(hypothesis: Hypothesis, sections: Sections) -> bool:
    """Return whether the program is seen to work in spite of this message."""
    if sections.finished:
        return True
    goes_on = sections.exception is None and (sections.started or sections.gpu_in_use)
    return goes_on and hypothesis.message.sighting.signature.optional


def _matters_after_success(hypothesis: Hypothesis) -> bool:
    message = hypothesis.message
    return message.section is not Section.CHATTER and not message.sighting.by_words


def _may_cause(earlier: Hypothesis, final: Hypothesis, sections: Sections) -> bool:
    """Return whether an earlier message may be the reason for the final one."""
    message = earlier.message
    signature = message.sighting.signature
    program = message.context.program
    if signature.optional:
        same_program = program is not None and program == final.message.context.program
        return same_program and message.section is not Section.CHATTER

    suspects = message.context.catalog.errors.suspects(final.message.sighting.signature)
    is_suspected = any(suspect.fault == earlier.fault for suspect in suspects)
    if message.section is Section.STARTUP:
        return is_suspected and signature.strength == NAMES_THE_FAULT
    if message.section is Section.CHATTER and (sections.gpu_in_use or sections.exception):
        return False
    return is_suspected or final.finding.cause not in _NEEDS_NO_OTHER_CAUSE


def _may_cause_unknown_error(earlier: Hypothesis, exception: str) -> bool:
    sighting = earlier.message.sighting
    if earlier.message.section is not Section.BEFORE or sighting.signature.optional:
        return False
    if _ABOUT_THE_GPU.search(exception):
        return sighting.signature.strength >= POINTS_TO_A_CAUSE
    is_strong = sighting.signature.strength > POINTS_TO_A_CAUSE and not sighting.by_words
    return is_strong and _VAGUE_EXCEPTION.search(exception) is not None


def _matters_without_an_error(hypothesis: Hypothesis, sections: Sections) -> bool:
    message = hypothesis.message
    signature = message.sighting.signature
    if message.section is Section.CHATTER and signature.optional:
        return False
    if not sections.gpu_in_use:
        return True
    if message.sighting.by_words or message.section is Section.CHATTER:
        return False
    return signature.optional or signature.strength > POINTS_TO_A_CAUSE

"""Names the causes of an error message. A pure function of the text, the Machine and the catalog."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.explain import notes
from gpudoctor.explain import paste as pastes
from gpudoctor.explain.log import Log
from gpudoctor.explain.messages import messages
from gpudoctor.explain.paste.packages import LISTED
from gpudoctor.explain.ranking import Hypothesis, hypotheses, likeliest, worded
from gpudoctor.explain.relevance import is_survived, relevant
from gpudoctor.explain.sections import Sections, divide
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine

_MOST_INCIDENTAL = 3
_SHORTEST_LISTING = 4


def explain(text: str, machine: Machine, catalog: Catalog) -> list[Finding]:
    """Return the findings, likeliest first, or none if nothing in the text is recognised.

    Those that are only also in the log come last, with the severity `info`.
    Raises UsageError for a text of more than `log.LARGEST_BYTES` characters.
    """
    log = Log(text, catalog.errors.translation)
    paste = pastes.read(log.text, machine.system.os, catalog)
    machine = pastes.machine_of(paste, machine, catalog)
    if len(paste.python.packages) >= _SHORTEST_LISTING:
        log = log.without(LISTED)  # a package that is merely installed has no part in the error
    sections = divide(log, catalog.errors.markers)

    candidates: list[Hypothesis] = []
    for message in messages(log, sections, machine, catalog):
        candidates += hypotheses(message)
    causes = relevant(candidates, sections)
    findings = [_as_cause(hypothesis, sections) for hypothesis in likeliest(causes)]
    incidental = _incidental(candidates, causes)

    if any(finding.severity != "info" for finding in findings):
        return findings + incidental
    if sections.exception is not None and not findings:
        return _after_unknown_error(sections.exception, incidental)
    faults_of_machine = _faults_in_paste(paste, machine, sections, catalog)
    if not findings and not faults_of_machine and (paste.describes_a_machine or incidental):
        findings = [notes.no_fault(paste)]
    return faults_of_machine + findings + incidental


def _as_cause(hypothesis: Hypothesis, sections: Sections) -> Finding:
    finding = worded(hypothesis)
    if finding.severity == "error" and is_survived(hypothesis, sections):
        return replace(finding, severity="warning")
    return finding


def _incidental(candidates: list[Hypothesis], causes: list[Hypothesis]) -> list[Finding]:
    """Return the likeliest meaning of each certain message that has no part in the log's end."""
    explained = {id(cause.message) for cause in causes}
    by_message: dict[int, list[Hypothesis]] = {}
    for candidate in candidates:
        message = candidate.message
        is_certain_fault = not message.sighting.by_words and candidate.finding.severity != "info"
        if is_certain_fault and id(message) not in explained:
            by_message.setdefault(id(message), []).append(candidate)

    told = {cause.finding.code for cause in likeliest(causes)}
    findings = []
    for meanings in by_message.values():
        best = likeliest(meanings)[0]
        if best.finding.code not in told:
            told.add(best.finding.code)
            findings.append(notes.as_incidental(worded(best)))
    return findings[:_MOST_INCIDENTAL]


def _after_unknown_error(exception: str, incidental: list[Finding]) -> list[Finding]:
    if not incidental:
        return []
    return [notes.unknown_error(Log(exception).quote(0)), *incidental]


def _faults_in_paste(
    paste: pastes.Paste, machine: Machine, sections: Sections, catalog: Catalog
) -> list[Finding]:
    """Return what `check` finds on the machine that a paste without an error describes."""
    if sections.finished or not (paste.describes_a_machine or paste.python.packages):
        return []
    knows_device_count = paste.lists_devices or not machine.described
    findings = []
    for finding in diagnose(machine, catalog):
        if finding.code == "gpu-index-out-of-range" and not knows_device_count:
            continue
        # Packages that overwrite each other are only a warning beside torch, but the paste may be about them.
        if finding.severity != "error" and finding.code != "packages-overlap":
            continue
        findings.append(replace(finding, evidence=(*notes.facts_read(paste), *finding.evidence)))
    return findings

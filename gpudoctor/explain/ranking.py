"""Weighs the faults that the messages in a log can mean."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.catalog.error_signatures import Fault, Suspect
from gpudoctor.diagnose import shell
from gpudoctor.explain.advice import advise
from gpudoctor.explain.conditions import Context
from gpudoctor.explain.match import Sighting
from gpudoctor.explain.sections import Section
from gpudoctor.model.finding import Finding
from gpudoctor.model.record import Record

POSSIBLY = "Possibly: "
"""Begins the title of a finding that rests on a line's words alone."""

_STRENGTH = 10
"""A step of a signature's strength outweighs any suspect's own weight."""
_PROVEN = 15
"""The weight of what `diagnose` finds too: above its message's other suspects, amid a stronger message's."""
_BY_WORDS = 15
"""What a signature loses if only its words were found."""
_DOUBTED = 5
"""What a suspect loses if something speaks against it."""
_REACH = 4
"""How far behind the likeliest a suspect is still worth showing."""
_MOST = 3


class Message(Record):
    """A sighting, with its place in the log and the facts that bear on it."""

    sighting: Sighting
    section: Section
    quote: str
    context: Context
    diagnosed: Sequence[Finding]
    """The errors that `diagnose` finds for the framework of this message, root cause first."""


class Hypothesis(Record):
    """One fault that a message can mean."""

    message: Message
    fault: str
    finding: Finding
    score: int
    proven: bool = False


def hypotheses(message: Message) -> Iterator[Hypothesis]:
    """Yield the suspects of a message that nothing rules out, with their scores."""
    errors = message.context.catalog.errors
    for suspect in errors.suspects(message.sighting.signature):
        hypothesis = _score(suspect, errors.fault[suspect.fault], message)
        if hypothesis:
            yield hypothesis


def likeliest(candidates: Iterable[Hypothesis]) -> list[Hypothesis]:
    """Return the best few hypotheses, each of another finding, best first."""
    ranked = sorted(candidates, key=_sort_key)
    best: dict[str, Hypothesis] = {}
    for hypothesis in ranked:
        if len(best) == _MOST or hypothesis.score < ranked[0].score - _REACH:
            break
        best.setdefault(hypothesis.finding.code, hypothesis)
    return list(best.values())


def _sort_key(hypothesis: Hypothesis) -> tuple[int, int, int, int]:
    """Of equals within a section, the earlier message wins: later ones are often its consequences."""
    message = hypothesis.message
    depth = len(message.diagnosed)
    if hypothesis.proven:
        depth = message.diagnosed.index(hypothesis.finding)
    return -hypothesis.score, message.section.value, depth, message.sighting.position


def worded(hypothesis: Hypothesis) -> Finding:
    """Return a hypothesis as the user is told it."""
    message = hypothesis.message
    finding = advise(hypothesis.finding, message.context)
    title = finding.title
    is_guess = message.sighting.by_words and not hypothesis.proven
    if is_guess and finding.severity != "info":
        title = POSSIBLY + title
    return replace(finding, title=title, evidence=(f"the log says: {message.quote}", *finding.evidence))


def _score(suspect: Suspect, fault: Fault, message: Message) -> Hypothesis | None:
    """Return the suspect's finding and its score, or None if the suspect is ruled out."""
    context = message.context
    signature = message.sighting.signature
    exceptions = signature.unless.get(suspect.fault, ())
    if any(map(context.holds, exceptions)) or not all(map(context.holds, suspect.when)):
        return None
    score = signature.strength * _STRENGTH
    if message.sighting.by_words:
        score -= _BY_WORDS

    for finding in message.diagnosed:
        if finding.code in fault.check and all(map(context.holds, fault.check_if)):
            return Hypothesis(message, suspect.fault, finding, score + _PROVEN, proven=True)
    if not suspect.weight or any(map(context.holds, fault.unless)):
        return None

    score += suspect.weight
    if any(map(context.holds, fault.doubts)):
        score -= _DOUBTED
    fix = fault.fix_for(shell.quote(context.framework, context.machine))
    evidence = _evidence(suspect, fault, context)
    finding = Finding(suspect.fault, fault.cause, fault.severity, fault.title, evidence, fix)
    return Hypothesis(message, suspect.fault, finding, score)


def _evidence(suspect: Suspect, fault: Fault, context: Context) -> tuple[str, ...]:
    """Return what speaks for the suspect, what speaks against it, and what the fault is."""
    facts = list(filter(None, map(context.test, suspect.when)))
    for doubt in filter(None, map(context.test, fault.doubts)):
        facts.append(f"but {doubt}")
    return (*dict.fromkeys(facts), fault.about)

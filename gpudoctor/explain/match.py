"""Finds the signatures that occur in a log: by their patterns, or else by their words."""

from collections.abc import Iterator

from gpudoctor.catalog.error_signatures import Errors, Signature
from gpudoctor.catalog.patterns import phrases, satisfies_rule, squeeze
from gpudoctor.explain.log import Log
from gpudoctor.model.record import Record

# Strengths of signatures.
POINTS_TO_A_CAUSE = 2
NAMES_THE_FAULT = 4


class Sighting(Record):
    """A signature that occurs in a log, and where."""

    signature: Signature
    position: int
    by_words: bool = False
    """No pattern matched; a line only has the signature's words."""


def sightings(log: Log, errors: Errors, guess: bool = True) -> Iterator[Sighting]:
    """Yield the signatures whose patterns occur in the log and then, as guesses, those of which only the words do."""
    unmatched = []
    explained_lines = set()
    for signature in errors.signature:
        position = _first_position(log, signature)
        if position is None:
            unmatched.append(signature)
            continue
        yield Sighting(signature, position)
        if signature.strength >= POINTS_TO_A_CAUSE:
            explained_lines.add(log.line_number(position))

    if not guess:
        return
    passages = _passages(log, errors)
    for signature in unmatched:
        for position in _positions_of_words(signature, passages):
            # A guess overrules what a pattern says of the same line only if it names the fault.
            if signature.strength == NAMES_THE_FAULT or log.line_number(position) not in explained_lines:
                yield Sighting(signature, position, by_words=True)
                break


def _first_position(log: Log, signature: Signature) -> int | None:
    positions: list[int | None] = []
    for pattern in signature.patterns:
        positions += map(log.find, phrases(pattern))
    for line in signature.lines:
        positions.append(log.find_line(squeeze(line)))
    return min((position for position in positions if position is not None), default=None)


def _positions_of_words(signature: Signature, passages: dict[frozenset[str], int]) -> list[int]:
    """Return the positions of the passages that obey one of the signature's rules, earliest first."""
    positions = []
    for rule in signature.words:
        for terms, position in passages.items():
            if satisfies_rule(terms, rule):
                positions.append(position)
    return sorted(positions)


def _passages(log: Log, errors: Errors) -> dict[frozenset[str], int]:
    """Return the first position of each different set of terms. Lines known to be harmless have none."""
    vocabulary = errors.vocabulary
    positions: dict[frozenset[str], int] = {}
    for position, line in log.messages():
        new = [terms for terms in vocabulary.passages(line) if terms not in positions]
        if new and not _is_harmless(Log(line), errors):
            positions |= dict.fromkeys(new, position)
    return positions


def _is_harmless(line: Log, errors: Errors) -> bool:
    for signature in errors.signature:
        if not signature.strength and _first_position(line, signature) is not None:
            return True
    return False

"""The patterns of signatures: plain words, with `{this|that}` for a choice and ` ... ` for a gap.

A `^` in front ties a phrase to the start of a word, so that `^HIP error` is not found in "ownership error".
They are not regular expressions, so no entry of the database can make a search slower than linear.
"""

import functools
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

Phrase = tuple[bytes, ...]
"""The parts between its gaps, squeezed. The first may begin with WORD_START."""
WORD_START = b"^"

_OTHER_BYTES = bytes(set(range(256)) - set((string.ascii_letters + string.digits).encode()))


def squeeze(text: str) -> bytes:
    """Return the ASCII letters and digits alone, in lower case."""
    return text.encode("ascii", "ignore").translate(None, _OTHER_BYTES).lower()


def squeeze_to_title_case(text: str) -> bytes:
    """Return the same as `squeeze`, but with a capital for each letter that starts a word."""
    return text.encode("ascii", "replace").title().translate(None, _OTHER_BYTES)


def choices(pattern: str) -> list[str]:
    """Return every spelling of a pattern: `{a|b}c` gives `ac` and `bc`."""
    options = []
    for position, piece in enumerate(re.split(r"\{([^{}]*)\}", pattern)):
        was_in_braces = position % 2 == 1
        if was_in_braces:
            options.append(piece.split("|"))
        else:
            options.append([piece])
    return ["".join(chosen) for chosen in itertools.product(*options)]


@functools.cache
def phrases(pattern: str) -> tuple[Phrase, ...]:
    """Return every spelling of a pattern, split at its gaps and squeezed."""
    result = []
    for spelling in choices(pattern):
        first, *rest = map(squeeze, spelling.split(" ... "))
        if pattern.startswith("^"):
            first = WORD_START + first
        result.append((first, *rest))
    return tuple(result)


NEAR = 24
"""Terms this many words apart stand together, and terms twice as far apart do not."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_IGNORED_IN_TERMS = re.compile(r"[^a-z0-9#]")
_KERNEL_DIRECTORIES = re.compile(r"\W{0,3}/(?:dev|sys|proc|var/lib/dkms)/")
# `--no-cuda` in a usage line and `no_cuda=False` among a script's settings report no error.
_OPTION = re.compile(r"--no[-_][a-z]{1,20}|\bno_[a-z]{1,20}(?=['\"]?[=:])")


class Vocabulary:
    """Finds the terms of some rules in lines of text.

    A rule is terms joined by ` + `. `@name` stands for any term of a list, `#` for a number, and `!` forbids a term.
    """

    def __init__(self, lists: Mapping[str, Sequence[str]], rules: Iterable[str]) -> None:
        """Index the rules' terms. Raise ValueError for a list that does not exist or that holds itself."""
        self._lists = lists
        terms: set[str] = set()
        for rule in rules:
            terms.update(*_parse_rule(rule))
        self._terms_by_spelling: dict[str, set[str]] = {}
        for term in terms:
            for spelling in self._spellings(term, ()):
                self._terms_by_spelling.setdefault(spelling, set()).add(term)
        self._prefixes: set[str] = set()
        for spelling in self._terms_by_spelling:
            self._prefixes.update(itertools.accumulate(spelling))

    def passages(self, line: str) -> Iterator[frozenset[str]]:
        """Yield the terms in each of a line's overlapping stretches of words."""
        text = _without_directories(_OPTION.sub("", line))
        words = [word.lower() for word in _WORD.findall(text)]
        terms = [self._terms_starting_at(words, position) for position in range(len(words))]
        for start in range(0, max(len(words) - NEAR, 1), NEAR):
            yield frozenset[str]().union(*terms[start : start + 2 * NEAR])

    def _terms_starting_at(self, words: list[str], start: int) -> set[str]:
        terms: set[str] = set()
        prefixes = [""]
        for position in range(start, len(words)):
            prefixes = self._extend(prefixes, words[position])
            if not prefixes:
                break
            for prefix in prefixes:
                terms.update(self._terms_by_spelling.get(prefix, ()))
        return terms

    def _extend(self, prefixes: list[str], word: str) -> list[str]:
        """Return the prefixes of terms that result from appending a word to these."""
        extended = []
        for prefix in prefixes:
            if prefix + word in self._prefixes:
                extended.append(prefix + word)
            if word.isdigit() and prefix + "#" in self._prefixes:
                extended.append(prefix + "#")
        return extended

    def _spellings(self, term: str, enclosing_lists: tuple[str, ...]) -> Iterator[str]:
        if not term.startswith("@"):
            for choice in choices(term):
                yield _IGNORED_IN_TERMS.sub("", choice.lower())
        elif term[1:] not in self._lists or term in enclosing_lists:
            raise ValueError(f"the list of words `{term}` does not exist, or includes itself")
        else:
            for entry in self._lists[term[1:]]:
                yield from self._spellings(entry, (*enclosing_lists, term))


def satisfies_rule(terms: frozenset[str], rule: str) -> bool:
    """Return whether a passage has all the terms that a rule requires, and none that it forbids."""
    required, forbidden = _parse_rule(rule)
    return required <= terms and forbidden.isdisjoint(terms)


@functools.cache
def _parse_rule(rule: str) -> tuple[frozenset[str], frozenset[str]]:
    required = set()
    forbidden = set()
    for term in rule.split(" + "):
        if term.startswith("!"):
            forbidden.add(term[1:])
        else:
            required.add(term)
    return frozenset(required), frozenset(forbidden)


def _without_directories(line: str) -> str:
    """Reduce paths to their file names: a directory named `gpu_runs` says nothing about an error."""
    pieces = []
    for piece in line.replace("\\", "/").split():
        if piece.count("/") > 1 and not _KERNEL_DIRECTORIES.match(piece):
            pieces.append(piece.rpartition("/")[2])
        else:
            pieces.append(piece)
    return " ".join(pieces)

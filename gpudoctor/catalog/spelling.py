"""Splits a product's name into words, so that `rx6700xt` and `Radeon(TM) RX 6700 XT` can be compared."""

import re
from typing import NamedTuple

_TRADEMARK = re.compile(r"\((?:r|tm)\)")
_MEMORY_SIZE = re.compile(r"(?<![a-z0-9])(\d{1,3}) ?g(?:i?b)?\b")
_TOKEN = re.compile(r"\d+gb\b|\b[ri][3579]\b|[a-z]+|\d+")

_VENDOR_WORDS = {
    "nvidia": ("nvidia", "geforce", "quadro", "tesla", "gtx", "rtx", "gt", "titan", "jetson", "tegra"),
    "amd": ("amd", "ati", "radeon", "rx", "instinct", "firepro", "ryzen", "athlon", "vega"),
    "intel": ("intel", "arc", "iris", "uhd", "xeon"),
    "apple": ("apple", "macbook"),
}
_SERIES = {
    **dict.fromkeys(("gt", "gts", "gtx", "rtx"), "gtx"),  # people often type one for another
    **dict.fromkeys(("rx", "r5", "r7", "r9"), "rx"),
    **dict.fromkeys(("hd", "uhd"), "hd"),
    **dict.fromkeys(("ryzen", "athlon", "xeon", "epyc", "i3", "i5", "i7", "i9"), "processor"),
    "fx": "fx",
}
_BRANDS = frozenset(("geforce", "radeon", "quadro", "tesla", "instinct", "arc", "pro", "graphics", "vega"))
_FILLERS = frozenset(
    ("nvidia", "amd", "ati", "intel", "apple", "gpu", "series", "generation", "edition", "with", "design")
)
_WORDS_BEFORE_NUMBER = 4
_SMALLEST_MODEL_NUMBER = 100
"""A smaller number, as in `Vega 8`, means nothing without the word before it."""


class Token(NamedTuple):
    """A run of letters or of digits."""

    text: str
    attached: bool
    """No space or hyphen separates it from the token before."""


class Model(NamedTuple):
    """A model number with what surrounds it. `Quadro K2200M` has the prefix `k` and the suffix `m`."""

    series: str
    prefix: str
    number: str
    suffix: str


def tokenize(name: str) -> list[Token]:
    """Return the tokens of a name in lower case. A memory size, `R9` and `i7` are one token each."""
    text = _MEMORY_SIZE.sub(r"\1gb", _TRADEMARK.sub(" ", name.lower()))
    tokens = []
    previous_end = -1
    for match in _TOKEN.finditer(text):
        tokens.append(Token(match[0], match.start() == previous_end))
        previous_end = match.end()
    return tokens


def words(tokens: list[Token]) -> tuple[str, ...]:
    """Return the tokens that tell one product from another."""
    return tuple(token.text for token in tokens if token.text not in _FILLERS)


def vendors(tokens: list[Token]) -> set[str]:
    """Return the vendors whose names or brands are among the tokens."""
    texts = {token.text for token in tokens}
    return {vendor for vendor, brands in _VENDOR_WORDS.items() if not texts.isdisjoint(brands)}


def models(tokens: list[Token]) -> list[Model]:
    """Return each number in a name as a model, in order."""
    found = []
    for position, token in enumerate(tokens):
        if not token.text.isdigit():
            continue
        before = tokens[max(0, position - _WORDS_BEFORE_NUMBER) : position]
        after = tokens[position + 1 : position + 2]
        suffix = after[0].text if after and after[0].attached else ""
        found.append(Model(_series(before), _prefix(before, token), token.text, suffix))
    return found


def is_model_number(text: str) -> bool:
    """Return whether a token is a number that is large enough to name a model by itself."""
    return text.isdigit() and len(text) >= len(str(_SMALLEST_MODEL_NUMBER))


def _series(before: list[Token]) -> str:
    for token in reversed(before):
        if token.text in _SERIES:
            return _SERIES[token.text]
    return ""


def _prefix(before: list[Token], number: Token) -> str:
    if not before:
        return ""
    word = before[-1].text
    if not is_model_number(number.text):
        return word
    if word in ("mx", "mi", "wx", "bc"):  # these are written both with a space and without
        return word
    is_a_word_of_its_own = word in _SERIES or word in _BRANDS or word in _FILLERS
    if number.attached and not is_a_word_of_its_own:
        return word.removeprefix("rtx")  # `RTXA4000`
    return ""

"""Tells whether the words on a command line name one card or several."""

import re
from collections.abc import Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.names import find_gpu
from gpudoctor.model.errors import UsageError

_VERSUS = re.compile(r"\s+(?:vs\.?|versus)\s+", re.IGNORECASE)


def split_card_names(words: Sequence[str], catalog: Catalog) -> list[str]:
    """Return the names of the cards in the words.

    `RX 6700 XT` is one card, quoted or not. Several are separated by `vs` or by commas, or are each one argument.
    """
    text = " ".join(words)
    if _VERSUS.search(text):
        return _VERSUS.split(text)
    between_commas = [part.strip() for part in text.split(",")]
    for names in (between_commas, list(words)):
        if len(names) > 1 and all(_is_whole_name(name, catalog) for name in names):
            return names
    # Each was quoted as a card's name. One is unknown, which must be reported and not ignored.
    if len(words) > 1 and all(" " in word and _has_digit(word) for word in words):
        return list(words)
    return [text]


def _has_digit(text: str) -> bool:
    return any(character.isdigit() for character in text)


def _is_whole_name(text: str, catalog: Catalog) -> bool:
    """Return whether the text names a card. One word such as `Orin` is taken for a part of a longer name."""
    if " " not in text and not _has_digit(text):
        return False
    try:
        find_gpu(text, catalog)
    except UsageError:
        return False
    return True

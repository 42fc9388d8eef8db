"""Messages use ordinary words, because a user may be new to Python and read English as a second language."""

import ast
import re
from pathlib import Path

import pytest
import tomli

ROOT = Path(__file__).parent.parent

PLAINER = {
    "all the same": "still",
    "anew": "again",
    "as things stand": "yet, or with the current setup",
    "aside": "in a test copy, or not used",
    "be had": "available",
    "cure[sd]?": "fix",
    "for want of": "because it lacks",
    "heed(s|ed)?": "follow",
    "ladders?|rungs?": "the builds to try",
    "lesser": "next best",
    "lest": "so that ... not",
    "mend(s|ed)?": "fix",
    "namesakes?": "a package of the same name",
    "pass(es|ed|ing)? over": "skip",
    "private person": "community member",
    "sign of life": "response",
    "stands? in for": "is used instead of",
    "the clone": "the test copy",
}
# A word beside a hyphen belongs to a code, such as database-update-set-aside, and codes never change.
UNUSUAL = re.compile(rf"(?<![\w-])({'|'.join(PLAINER)})(?![\w-])", re.IGNORECASE)


def python_strings(source):
    """Yield the strings of a module, without its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            yield node.value


def data_strings(value):
    """Yield the strings at every depth of a TOML document."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from data_strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from data_strings(item)


def unusual_words(source, suffix):
    """Return the listed words in a file's messages. A string without a space is a key, not a message."""
    if not UNUSUAL.search(source):
        return []
    strings = python_strings(source) if suffix == ".py" else data_strings(tomli.loads(source))
    return [match[0] for text in strings if " " in text for match in UNUSUAL.finditer(text)]


def test_no_message_has_an_unusual_word():
    files = [
        *ROOT.glob("gpudoctor/**/*.py"),
        *ROOT.glob("gpudoctor/**/*.toml"),
        *ROOT.glob("compat_db/**/*.toml"),
    ]
    assert len(files) > 100
    found = {}
    for file in files:
        words = unusual_words(file.read_text(encoding="utf-8"), file.suffix)
        if words:
            found[str(file.relative_to(ROOT))] = words
    assert found == {}, "PLAINER has an ordinary word for each."


@pytest.mark.parametrize(
    ("source", "suffix", "expected"),
    [
        ('hint = f"Mend {name}, and run this again."', ".py", ["Mend"]),
        ('[page]\ntext = ["No build can be had."]', ".toml", ["be had"]),
        ('key = result["cure"]', ".py", []),
        ('hint = "See database-update-set-aside, which is recommended."', ".py", []),
    ],
)
def test_messages_are_searched_but_keys_and_codes_are_not(source, suffix, expected):
    assert unusual_words(source, suffix) == expected

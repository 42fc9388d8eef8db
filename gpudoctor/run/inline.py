"""The metadata block that a script may carry in its comments (PEP 723)."""

import re
from pathlib import Path

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record

_TRAILING_SPACE_IN_COMMENT = re.compile(r"^(#.*\S|#)[ \t]+$", re.MULTILINE)
_OPENING = re.compile(r"^# /// script$", re.MULTILINE)
_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*)# ///$", re.MULTILINE)


class InlineMetadata(Record):
    """What a script's `# /// script` block declares."""

    dependencies: tuple[str, ...] = ()
    requires_python: str = msgspec.field(default="", name="requires-python")


def read_inline_metadata(text: str, path: Path) -> InlineMetadata:
    """Return what a script's text declares. `path` is for the error message."""
    text = _TRAILING_SPACE_IN_COMMENT.sub(r"\1", text)
    opening = _OPENING.search(text)
    if not opening:
        return InlineMetadata()
    line = text.count("\n", 0, opening.start()) + 1

    def malformed(problem: str) -> UsageError:
        return UsageError(
            f"{path}, line {line}: the `# /// script` block {problem}.", "Fix that block, or remove it."
        )

    blocks = _BLOCK.findall(text)
    if not blocks:
        raise malformed("is not closed by `# ///`, or has a line that does not start with `# `")
    if len(blocks) > 1:
        raise malformed("is not the only one")
    toml = re.sub(r"(?m)^# ?", "", blocks[0])
    try:
        metadata = msgspec.toml.decode(toml, type=InlineMetadata)
        SpecifierSet(metadata.requires_python)
    except msgspec.DecodeError as error:
        raise malformed(f"cannot be read: {error}") from None
    except InvalidSpecifier:
        raise malformed(
            f'has requires-python = "{metadata.requires_python}", not a bound like ">=3.10"'
        ) from None
    return metadata

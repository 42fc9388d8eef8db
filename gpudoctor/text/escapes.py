"""Removes what could drive a terminal."""

import re

_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)"
_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def strip_escapes(text: str) -> str:
    """Remove escape sequences, and control characters other than tab and line feed."""
    text = re.sub(_ESCAPES, "", text)
    return re.sub(_CONTROLS, "", text)

"""Text from drivers, tools and users: reading it, and making it safe to show."""

import json

from gpudoctor.text.credentials import environment_secrets as environment_secrets
from gpudoctor.text.credentials import hide_secret_arguments as hide_secret_arguments
from gpudoctor.text.credentials import hide_secrets as hide_secrets
from gpudoctor.text.escapes import strip_escapes as strip_escapes
from gpudoctor.text.urls import without_logins as without_logins


def decode(content: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32. Line endings stay as they are."""
    return content.decode(json.detect_encoding(content), errors="replace")


def format_size(count: float) -> str:
    """Format a number of bytes as GiB, MiB or KiB."""
    if count >= 1 << 30:
        return f"{count / (1 << 30):.1f} GiB"
    if count >= 1 << 20:
        return f"{count / (1 << 20):.0f} MiB"
    return f"{count / 1024:.0f} KiB"


def format_quantity(count: int, noun: str) -> str:
    """Return "1 package" or "3 packages", for a noun whose plural ends in s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"

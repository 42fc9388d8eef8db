"""The findings that name no fault: the last error is another matter, or the paste shows nothing wrong."""

from msgspec.structs import replace

from gpudoctor.explain.paste import Paste
from gpudoctor.model.finding import Finding

ALSO = "Also in the log: "
"""Begins the title of a finding that is not why the program failed."""

UNKNOWN_ERROR = Finding(
    "last-error-unknown",
    "other",
    "info",
    "The last error is not a known fault of the GPU or its software",
    ("The messages before it did not stop the program.",),
    "Look up that error in the documentation or the issues of the program that raised it.",
)
NO_FAULT = Finding(
    "no-fault-in-paste",
    "harmless",
    "info",
    "This text shows no fault",
    ("Only the facts in the text were checked.",),
    "If something does fail, pass its error as well, or run `gpudoctor check --deep` on that machine.",
)
PAGES = {note.code: note for note in (UNKNOWN_ERROR, NO_FAULT)}


def unknown_error(quote: str) -> Finding:
    """Return the note that the program ended for a reason that no signature has."""
    return replace(UNKNOWN_ERROR, evidence=(f"the log ends with: {quote}", *UNKNOWN_ERROR.evidence))


def no_fault(paste: Paste) -> Finding:
    """Return the note that nothing is wrong, with the facts that were read."""
    return replace(NO_FAULT, evidence=(*facts_read(paste), *NO_FAULT.evidence))


def facts_read(paste: Paste) -> tuple[str, ...]:
    """Return a line of evidence that lists the paste's main facts, if it has any."""
    facts = [gpu.name for gpu in paste.gpus]
    if paste.nvidia.driver:
        facts.append(f"driver {paste.nvidia.driver}")
    for build in paste.python.installed.values():
        facts.append(f"{build.package} {build.version}")
    if not facts:
        return ()
    return (f"the text shows {', '.join(facts)}",)


def as_incidental(finding: Finding) -> Finding:
    """Return the finding as one that is only also in the log."""
    return replace(finding, severity="info", title=ALSO + finding.title, cure=None)

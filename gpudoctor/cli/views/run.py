"""What `gpudoctor run` shows after a script has failed."""

from collections.abc import Sequence

from gpudoctor.cli import output, views
from gpudoctor.model.finding import Finding
from gpudoctor.run.fast_path import ReadyEnvironment


def show_failure(name: str, crash: str | None, findings: Sequence[Finding], ready: ReadyEnvironment) -> None:
    """Print why a script ended. `crash` is the name of the signal, if it crashed."""
    how = f"crashed with {crash}" if crash else "failed"
    cause = "The most likely cause comes first." if findings else "gpudoctor does not recognise its error."
    output.print_stderr()
    output.print_note(f"{name} {how}. {cause}")
    if crash and ready.proven:
        output.print_stderr(
            "This build has trained here before, so the cause may be another package that the script uses."
        )
    for finding in findings:
        output.print_stderr(views.finding(finding))
    output.print_stderr(f"`gpudoctor report --python {ready.prefix}` collects the details for a bug report.")

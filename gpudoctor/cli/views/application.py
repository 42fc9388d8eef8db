"""Shows how to start the application whose directory a command runs in."""

from gpudoctor.check.application import ApplicationAdvice
from gpudoctor.cli import output


def show_start_command(application: ApplicationAdvice | None) -> None:
    """Print the command on a line of its own, and what would undo the install."""
    if application is None:
        return
    output.print_stdout(f"Start {application.name} like this, so that it keeps this torch:")
    output.verbatim(f"  {application.start}\n")
    if application.advice:
        output.print_stdout(application.advice)

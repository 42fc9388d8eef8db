"""How an application's add-ons and the proofs of its packages look in a terminal."""

from collections.abc import Mapping

from gpudoctor.cli import output
from gpudoctor.model.addon import PackageVerdict, describe_packages

_PROBLEMS = {
    "left-out": "is left out",
    "not-installed": "is not installed",
    "cpu-only": "runs on the CPU only",
    "untested": "was not tested",
    "wrong-results": "computes wrong numbers",
}


def show_packages(packages: Mapping[str, PackageVerdict]) -> None:
    """Print one line for all the packages, and the reason for each that falls short. This comes last."""
    if not packages:
        return
    output.print_stdout()
    output.print_stdout(f"Packages {describe_packages(packages)}.")
    for name, verdict in packages.items():
        if verdict.status in ("works", "imports"):
            continue
        problem = _PROBLEMS.get(verdict.status, verdict.status)
        style = "bold red" if verdict.fails_the_install else "yellow"
        output.print_stdout(f"  {name} {problem}: {verdict.detail}", style)

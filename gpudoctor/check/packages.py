"""The part of `check --deep` that proves the installed add-ons, and the packages that an install has named."""

from collections.abc import Callable, Mapping
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose.package_verdicts import faulty_package
from gpudoctor.environment.distributions import installed_in
from gpudoctor.install.package_proofs import prove_packages, tests_for
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Backend, Python


def prove_installed_packages(
    python: Python, backend: Backend, catalog: Catalog, timeout: float, on_stage: Callable[[str], None]
) -> dict[str, PackageVerdict]:
    """Return a verdict on each installed add-on, and on each package that the last install imported."""
    recorded: list[str] = []
    for framework in python.installed.values():
        if framework.last_install:
            recorded += framework.last_install.package_verdicts
    installed = installed_in(python)
    tests = tests_for(installed, recorded, installed, catalog)
    return prove_packages(Path(python.executable or ""), backend, tests, timeout, on_stage)


def package_findings(verdicts: Mapping[str, PackageVerdict], catalog: Catalog) -> list[Finding]:
    """Return an error for each package that has just failed its proof."""
    return [faulty_package(name, verdict, catalog) for name, verdict in verdicts.items() if verdict.is_faulty]

"""Reports the packages that failed their proof beside a working framework."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine

PACKAGE_FAILED = "package-failed"

_VERBS = {"wrong-results": "computes wrong numbers", "crashed": "crashed", "hung": "hung"}


def faulty_package(name: str, verdict: PackageVerdict, catalog: Catalog) -> Finding:
    """Return the finding for a package whose proof has failed. It offers no other build of the framework."""
    title = f"{name} {verdict.version} {_VERBS.get(verdict.status, 'failed')} in its proof"
    fix = f"Fix the cause in its error message. `gpudoctor install {name}` installs and proves it again."
    addon = catalog.addons.find(name)
    if addon:
        fix = f"`gpudoctor install {name}` looks for a build that fits. Or uninstall it. {addon.instead}"
    return Finding("package-failed", "proof-failed", "error", title, (verdict.detail,), fix)


def recorded_failures(machine: Machine, catalog: Catalog) -> list[Finding]:
    """Return a warning for each package that failed at the last install, and is installed unchanged."""
    findings = []
    for framework in machine.python.installed.values():
        if framework.last_install is None:
            continue
        for name, verdict in framework.last_install.package_verdicts.items():
            if not verdict.is_faulty or not _is_installed(name, verdict, machine, catalog):
                continue
            finding = faulty_package(name, verdict, catalog)
            when = f"That was on {framework.last_install.date}. `gpudoctor check --deep` tries it again."
            findings.append(replace(finding, severity="warning", evidence=(*finding.evidence, when)))
    return findings


def _is_installed(name: str, verdict: PackageVerdict, machine: Machine, catalog: Catalog) -> bool:
    addon = catalog.addons.find(name)
    names = addon.names if addon else (name,)
    versions = [machine.python.packages.get(each) for each in names]
    return verdict.version is not None and verdict.version in versions

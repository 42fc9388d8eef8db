"""What `gpudoctor check` finds on a machine."""

import datetime
from typing import Any

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.check.application import ApplicationAdvice, application_advice
from gpudoctor.diagnose import diagnose, freshness
from gpudoctor.diagnose.summary import gpu_as_json, recorded_capabilities
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.capability import Capability
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.plan import plan


class Proof(Record):
    """How one installed framework fared under `--deep`."""

    outcome: str
    """One of a Verdict's, or `skipped`."""
    detail: str
    device: str | None = None
    framework: str | None = None
    capabilities: dict[str, Capability] = {}
    packages: dict[str, PackageVerdict] = {}


class CheckResult(Record):
    """A machine, its findings and, after `--deep`, its proofs."""

    machine: Machine
    findings: list[Finding]
    proofs: list[Proof] = []
    recipe: ApplicationAdvice | None = None
    """For the well-known application whose directory this is."""
    unknown_gpus: tuple[str, ...] = ()
    """The names that were given for another machine's cards, and that tell no single card."""

    def capabilities(self) -> dict[str, Capability]:
        """Return torch's optional features: from its proof under `--deep`, and otherwise from its receipt."""
        for proof in self.proofs:
            if proof.framework == DEFAULT_FRAMEWORK and proof.outcome != "skipped":
                return proof.capabilities
        return recorded_capabilities(self.machine)

    def as_json(self, catalog: Catalog) -> dict[str, Any]:
        """Return the command's JSON object."""
        python = self.machine.python
        torch = None
        if python.torch:
            torch = {"version": python.torch.version, "backend": python.torch.backend}
        frameworks = {}
        for name, build in python.installed.items():
            frameworks[name] = {"package": build.package, "version": build.version, "backend": build.backend}
        return {
            "gpus": [gpu_as_json(card, catalog) for card in self.machine.gpus],
            "unknown_gpus": self.unknown_gpus,
            "findings": self.findings,
            "python": {
                "version": python.version,
                "executable": python.executable,
                "environment": python.prefix,
            },
            "torch": torch,
            "frameworks": frameworks,
            "capabilities": self.capabilities(),
            "tuned": python.tuned,
            "proof": next(iter(self.proofs), None),
            "proofs": self.proofs,
            "recipe": self.recipe,
            "probes": self.machine.probes,
        }


def check_machine(machine: Machine, catalog: Catalog) -> CheckResult:
    """Diagnose the machine and the database's age."""
    findings = diagnose(machine, catalog)
    findings += freshness.check(catalog, datetime.date.today())
    return CheckResult(machine, findings, recipe=application_advice(machine, catalog))


def first_build(machine: Machine, catalog: Catalog) -> str | None:
    """Return the title of the build that `gpudoctor install torch` would try first."""
    candidates = plan(_one_card_of_each_model(machine), Request(), catalog).candidates
    if not candidates:
        return None
    return candidates[0].build.title


def _one_card_of_each_model(machine: Machine) -> Machine:
    """Drop identical cards, which get the same build unless a variable picks among them."""
    if any(name.endswith("_VISIBLE_DEVICES") for name in machine.variables):
        return machine
    models = {(gpu.pci_id, gpu.arch, gpu.driver, bool(gpu.indices)): gpu for gpu in machine.gpus}
    return replace(machine, gpus=tuple(models.values()))

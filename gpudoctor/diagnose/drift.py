"""What has changed since `gpudoctor install` wrote the environment's receipts."""

import re
from collections.abc import Iterator

from gpudoctor.diagnose import shell
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, LastInstall, Machine
from gpudoctor.model.versions import is_same_version

_PROVE = "`gpudoctor check --deep` proves it as it is now."
_PCI_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}")


def check(machine: Machine) -> Iterator[Finding]:
    """Yield the changes to each framework's packages, or else to the cards and drivers of its proof."""
    # torch's receipt counts even if torch has been removed.
    receipts = {DEFAULT_FRAMEWORK: machine.python.last_install}
    for name, installed in machine.python.frameworks.items():
        receipts[name] = installed.last_install
    for name, receipt in receipts.items():
        if receipt is None:
            continue
        finding = _changed_packages(name, receipt, machine)
        proven_on_a_gpu = receipt.proven_on and receipt.backend != "cpu"
        if finding is None and proven_on_a_gpu and not machine.described:
            finding = _changed_cards(name, receipt, machine) or _changed_drivers(receipt, machine)
        if finding:
            yield finding
        is_replaced = finding is not None and finding.code == "build-replaced"
        # Only releases with the transformer's stages record the optional features.
        if name == DEFAULT_FRAMEWORK and proven_on_a_gpu and not receipt.capabilities and not is_replaced:
            yield _outdated_proof(receipt, machine)


def _outdated_proof(receipt: LastInstall, machine: Machine) -> Finding:
    command = shell.install_command(machine, DEFAULT_FRAMEWORK)
    return Finding(
        "proof-outdated",
        "drift",
        "info",
        title=f"The proof of {receipt.date} did not try what language models need",
        evidence=("an earlier gpudoctor tested neither attention nor half precision",),
        fix=f"`{command} --retry` proves the installed build again, without downloading it.",
    )


def _changed_packages(framework: str, receipt: LastInstall, machine: Machine) -> Finding | None:
    changes = []
    for name, recorded in receipt.packages.items():
        current = machine.python.packages.get(name, "")
        if is_same_version(recorded, current):
            continue
        if current:
            changes.append(f"{name} was {recorded}, and is now {current}")
        else:
            changes.append(f"{name} was {recorded}, and is gone")
    if not changes:
        return None
    return Finding(
        "build-replaced",
        "drift",
        "warning",
        title=f"The {receipt.backend} build that gpudoctor installed on {receipt.date} has been changed",
        evidence=tuple(changes[:3]),
        fix=f"{_PROVE} `{shell.install_command(machine, framework)}` installs a proven build again.",
        cure=Cure(framework=framework),
    )


def _changed_cards(framework: str, receipt: LastInstall, machine: Machine) -> Finding | None:
    present = {gpu.pci_id for gpu in machine.gpus}
    gone = [trait for trait in receipt.proven_on if _PCI_ID.fullmatch(trait) and trait not in present]
    if not gone:
        return None
    names = "no GPU"
    cure = None
    if machine.gpus:
        names = ", ".join(dict.fromkeys(gpu.name for gpu in machine.gpus))
        cure = Cure(framework=framework)
    return Finding(
        "card-changed",
        "drift",
        "warning",
        title=f"This build was proven on {receipt.date} with a card that is gone",
        evidence=(f"it was {', '.join(gone)}; now there is {names}",),
        fix=f"{_PROVE} `{shell.install_command(machine, framework)}` also updates the install record.",
        cure=cure,
    )


def _changed_drivers(receipt: LastInstall, machine: Machine) -> Finding | None:
    changes = []
    for name, version in _driver_versions(receipt.backend, machine).items():
        if version and version not in receipt.proven_on:
            changes.append(f"the {name} is now {version}")
    if not changes:
        return None
    title = f"Since this build was proven on {receipt.date}, {' and '.join(changes)}"
    return Finding("driver-changed", "drift", "info", title, fix=_PROVE)


def _driver_versions(backend: Backend, machine: Machine) -> dict[str, str | None]:
    """Return the version of each driver that the backend depends on."""
    if backend == "cuda":
        return {"NVIDIA driver": machine.nvidia.driver}
    versions = {"kernel": machine.system.kernel}
    for gpu in machine.gpus:
        versions[f"driver of {gpu.name}"] = gpu.driver_version
    if backend == "rocm":
        versions["amdgpu module"] = machine.amd.module
    elif backend == "vulkan":
        for device in map(machine.vulkan_device, machine.gpus):
            if device:
                versions[f"Vulkan driver of {device.name}"] = device.driver
    return versions

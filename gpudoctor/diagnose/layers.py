"""The layers between a card and a training script, each with a mark that says whether it works."""

from collections.abc import Sequence
from typing import Literal

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import summary
from gpudoctor.model.capability import Capability, describe_capabilities
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import UNKNOWN_MODEL, Machine
from gpudoctor.model.record import Record

Mark = Literal["ok", "warning", "error", "unknown", "none"]
"""`unknown`: the layer is absent or was not checked. `none`: the line only informs."""

CAUSES_BY_LAYER = {
    "GPU": ("no-gpu", "memory-limit"),
    "Driver": (
        "driver-missing", "driver-mismatch", "driver-unresponsive", "driver-too-old", "kernel-or-firmware",
        "runtime-missing",
    ),
    "Access": ("device-permission", "device-not-in-container", "devices-hidden"),
    "System": ("platform-unsupported",),
    "Disk": ("disk-space",),
    "Variables": ("override-harmful",),
    "Python": ("python-unsupported", "environment-locked", "other-python", "pip-guard"),
}  # fmt: skip
"""Every other cause belongs to the framework."""

_LAYER_BY_CODE = {
    "driver-library-shadowed": "Driver",
    "wsl-linux-driver-installed": "Driver",
    "torch-driver-too-old": "Framework",
    "torch-platform-unsupported": "Framework",
    "framework-has-no-route": "Framework",
    "framework-libraries-missing": "Framework",
    "package-failed": "Packages",
    "proof-capability-failed": "Features",
}
"""The findings that are not in the layer of their cause."""

_ACCESS_PROBLEMS = {
    "device-permission": "you do not have permission to use the GPU",
    "device-not-in-container": "this container was not given the GPU",
    "devices-hidden": "an environment variable hides the GPU",
}
_NOT_CHECKED = "not checked"


class Layer(Record):
    """One line of `check`'s summary."""

    name: str
    text: str
    mark: Mark = "none"


def layer_of(finding: Finding) -> str:
    """Return the name of the layer that a finding is about."""
    if finding.code in _LAYER_BY_CODE:
        return _LAYER_BY_CODE[finding.code]
    for name, causes in CAUSES_BY_LAYER.items():
        if finding.cause in causes:
            return name
    return "Framework"


def machine_layers(
    machine: Machine, findings: Sequence[Finding], catalog: Catalog, in_detail: bool = False
) -> list[Layer]:
    """Return the layers from the card up to the framework. Those that seldom matter need a finding or `in_detail`."""
    layers = _gpu_layers(machine, findings, catalog)
    driver = _driver_layer(machine, findings)
    layers.append(driver)
    runtimes = summary.describe_runtimes(machine)
    if runtimes and in_detail:
        layers.append(Layer("Runtimes", runtimes))
    layers.append(_access_layer(machine, findings, driver))

    system = _marked("System", summary.describe_system(machine), findings)
    if in_detail or machine.described or system.mark != "ok":
        layers.append(system)
    disk = _marked("Disk", "too little free space", findings)
    if disk.mark != "ok":
        layers.append(disk)

    layers.append(_marked("Python", summary.describe_python(machine), findings))
    layers.append(_framework_layer(machine, findings, catalog))
    variables = summary.describe_variables(machine)
    if variables:
        layers.append(_marked("Variables", variables, findings, "none"))
    tuned = summary.describe_tuned(machine)
    if tuned:
        layers.append(Layer("Tuned", "\n".join(tuned)))
    return layers


def features_layer(capabilities: dict[str, Capability]) -> Layer:
    """Return the layer of torch's optional features, such as float16."""
    if not capabilities:
        return Layer("Features", "not tested (float16, bfloat16, fused attention, Triton)", "unknown")
    mark: Mark = "ok"
    if any(capability.status == "wrong-results" for capability in capabilities.values()):
        mark = "error"
    elif any(capability.is_faulty for capability in capabilities.values()):
        mark = "warning"
    return Layer("Features", describe_capabilities(capabilities), mark)


def _marked(name: str, text: str, findings: Sequence[Finding], otherwise: Mark = "ok") -> Layer:
    """Return a layer with the mark of its most severe finding."""
    severities = {finding.severity for finding in findings if layer_of(finding) == name}
    if "error" in severities:
        return Layer(name, text, "error")
    if "warning" in severities:
        return Layer(name, text, "warning")
    return Layer(name, text, otherwise)


def _gpu_layers(machine: Machine, findings: Sequence[Finding], catalog: Catalog) -> list[Layer]:
    first, *others = summary.describe_gpus(machine, catalog)
    is_known = any(gpu.arch_source != UNKNOWN_MODEL for gpu in machine.gpus)
    layers = [_marked("GPU", first, findings, "ok" if is_known else "unknown")]
    for line in others:
        layers.append(Layer("", line))
    return layers


def _driver_layer(machine: Machine, findings: Sequence[Finding]) -> Layer:
    text = summary.describe_drivers(machine)
    if machine.described or not machine.gpus:
        return _marked("Driver", text or _NOT_CHECKED, findings, "unknown")
    if machine.system.os == "macos":
        text = text or "part of macOS"
    layer = _marked("Driver", text or "no problem found", findings)
    if layer.mark != "ok" and not text:
        return Layer("Driver", "see below", layer.mark)
    return layer


def _access_layer(machine: Machine, findings: Sequence[Finding], driver: Layer) -> Layer:
    for finding in findings:
        if finding.cause in _ACCESS_PROBLEMS and finding.severity != "info":
            return _marked("Access", _ACCESS_PROBLEMS[finding.cause], findings)
    # The diagnosis stops at a broken driver, so access has not been looked at.
    if machine.described or not machine.gpus or driver.mark == "error":
        return Layer("Access", _NOT_CHECKED, "unknown")
    return Layer("Access", "you have permission to use the GPU", "ok")


def _framework_layer(machine: Machine, findings: Sequence[Finding], catalog: Catalog) -> Layer:
    if not machine.python.installed:
        return _marked("Framework", "torch is not installed", findings, "unknown")
    lines = []
    if machine.python.torch:
        lines.append(f"torch {summary.describe_torch(machine, catalog)}")
    others = summary.describe_other_frameworks(machine)
    if others:
        lines.append(others)
    return _marked("Framework", "\n".join(lines), findings)

"""The receipt: what `gpudoctor install` last put into an environment.

`check` calls `read_last_install` alone, so what only the other functions need is imported late.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.capability import Capability
from gpudoctor.model.fallback import PassedOver
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, LastInstall, Python
from gpudoctor.model.record import Record
from gpudoctor.system import files

if TYPE_CHECKING:
    from gpudoctor.environment.distributions import Distribution
    from gpudoctor.environment.workspace import Workspace


class _ReceiptSummary(Record):
    """The fields of a receipt that `check` needs."""

    format: Literal[1]
    date: str
    backend: Backend
    packages: dict[str, str]
    machine: str
    proof: str | None
    capabilities: dict[str, Capability] = {}
    passed_over: tuple[PassedOver, ...] = ()
    package_verdicts: dict[str, PackageVerdict] = {}


def receipt_path(prefix: Path, framework: str = DEFAULT_FRAMEWORK) -> Path:
    """Return where an environment keeps a framework's receipt."""
    if framework == DEFAULT_FRAMEWORK:
        return prefix / ".gpudoctor/receipt.json"
    return prefix / f".gpudoctor/receipt-{framework}.json"


def read_last_install(prefix: Path, framework: str = DEFAULT_FRAMEWORK) -> LastInstall | None:
    """Return a summary of the receipt, or None if there is none that this version can read."""
    try:
        receipt = msgspec.json.decode(files.read(receipt_path(prefix, framework)), type=_ReceiptSummary)
    except (msgspec.DecodeError, RecursionError):
        return None
    proven_on: tuple[str, ...] = ()
    if receipt.proof is not None:
        proven_on = tuple(filter(None, receipt.machine.split("; ")))
    return LastInstall(
        receipt.date,
        receipt.backend,
        receipt.packages,
        proven_on,
        receipt.capabilities,
        receipt.passed_over,
        receipt.package_verdicts,
    )


class Receipt(Record):
    """The stored record of one framework's last install."""

    date: str
    gpudoctor: str
    backend: Backend
    candidate: dict[str, Any]
    packages: dict[str, str]
    """The versions of the framework and of the packages that belong to its build."""
    machine: str
    hooked: bool
    proof: str | None
    """What the proof found; None if it was skipped."""
    application: str = ""
    """A digest of the other requirements that came along, whose text may hold passwords."""
    framework: str = DEFAULT_FRAMEWORK
    capabilities: dict[str, Capability] = {}
    """The optional features that the proof tested, by name."""
    passed_over: tuple[PassedOver, ...] = ()
    """The better builds that are not installed, best first, each with the reason."""
    fixes: tuple[str, ...] = ()
    """What the start-up hook changes because the build failed its proof without that."""
    package_verdicts: dict[str, PackageVerdict] = {}
    """How each add-on, and each package that the user named, did in its proof."""
    unmet: tuple[str, ...] = ()
    """The application's packages that are left out, or installed as another build than it names."""


def read_receipt(workspace: "Workspace", framework: str = DEFAULT_FRAMEWORK) -> Receipt | None:
    """Return a framework's receipt, or None if there is none. Raises GpuDoctorError if it is damaged."""
    return _load(workspace.prefix, framework)


def _load(prefix: Path, framework: str) -> Receipt | None:
    from gpudoctor.system import storage

    return storage.load(receipt_path(prefix, framework), Receipt)


def current_receipts(python: Python) -> dict[str, Receipt]:
    """Return the receipts whose builds are still installed unchanged, by framework."""
    from gpudoctor.environment.distributions import installed_in

    installed = installed_in(python)
    receipts = {}
    for name, framework in python.installed.items():
        if framework.last_install is None:
            continue
        receipt = _load(Path(python.prefix or ""), name)
        if receipt and packages_unchanged(receipt, installed):
            receipts[name] = receipt
    return receipts


def packages_unchanged(receipt: Receipt, installed: dict[str, "Distribution"]) -> bool:
    """Return whether every package on the receipt is installed at the recorded version."""
    return all(
        name in installed and installed[name].version == version for name, version in receipt.packages.items()
    )

"""The card that a diagnosis is about, with its circumstances."""

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import BuildTargets
from gpudoctor.model.machine import Backend, Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.plan.fit import Fit, fit
from gpudoctor.plan.variables import OVERRIDE
from gpudoctor.plan.visibility import VisibleGpus, visible_gpus

INSTALL = "gpudoctor install torch"


class Case(Record):
    """What every check looks at."""

    machine: Machine
    catalog: Catalog
    card: Gpu
    """The card that matters most: the one that the installed torch is for, or else the best."""
    native: bool
    """Whether its vendor has a build for it."""
    variables: dict[str, str]
    """As scripts see them, after the start-up hook."""
    kernels: BuildTargets | None = None
    """What the installed torch can run on."""

    @property
    def unidentified(self) -> bool:
        """Whether WSL shows that the host has an adapter, but not whose it is."""
        return self.card.vendor == "other" and self.card.pci_id is None

    @property
    def served(self) -> bool:
        """Whether the installed torch is the vendor's own, and runs on the card with the current variables."""
        vendor = self.catalog.vendors.get(self.card.vendor)
        if not (self.kernels and vendor and self.kernels.backend == vendor.backend):
            return False
        result = fit(self.kernels, self.card, self.machine, self.catalog)
        if not isinstance(result, Fit):
            return False
        return not result.override or OVERRIDE in self.variables

    @property
    def backend(self) -> Backend:
        """The backend that this card is trained with, or would be."""
        vendor = self.catalog.vendors.get(self.card.vendor)
        torch = self.machine.python.torch
        if torch and torch.backend in ("vulkan", "directml"):
            return torch.backend
        if vendor and torch and torch.backend == vendor.backend:
            return torch.backend
        if vendor and self.native:
            arch = self.catalog.arch(self.card.arch)
            if arch and arch.prefer:
                return arch.prefer
            return vendor.backend
        if self.machine.system.os == "wsl":
            return "directml"
        return "vulkan"

    def visible(self, vendor: str) -> VisibleGpus | None:
        """Return the GPUs of a vendor that the installed torch's runtime shows to scripts."""
        numbering = self.catalog.db.hip_numbering
        rocm = numbers(self.runtime_of("rocm") or "")
        skipped: tuple[str, ...] = ()
        if numbering and rocm and rocm >= numbers(numbering.dropped_since):
            skipped = numbering.dropped
        return visible_gpus(vendor, self.machine.gpus, self.variables, skipped)

    def runtime_of(self, backend: Backend) -> str | None:
        """Return the version of the installed torch's runtime, if torch is built for this backend."""
        if self.kernels and self.kernels.backend == backend:
            return self.kernels.runtime
        return None


def driver_binding(card: Gpu) -> str:
    """Return a line of evidence that says which kernel driver has the card."""
    if card.driver:
        return f"{card.slot} is bound to {card.driver}"
    return f"{card.slot} has no driver"

"""Finds the GPU that someone means by `rx6700xt`, `1002:73DF` or `sm_61`."""

import re

from gpudoctor.catalog import Catalog, spelling
from gpudoctor.catalog.schema import Arch
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import UNKNOWN_MODEL, Gpu

_LONGEST_NAME = 300
_OTHER_WAYS = "A PCI ID (1002:73df) or an architecture (gfx1031, sm_61) works too."


def find_gpu(text: str, catalog: Catalog) -> Gpu:
    """Return the GPU that a product name, PCI ID or architecture describes, or raise UsageError."""
    if len(text) > _LONGEST_NAME:
        raise UsageError(f"A GPU's name has at most {_LONGEST_NAME} characters.", _OTHER_WAYS)
    typed = text.strip().lower()
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{4}):(?:0x)?([0-9a-f]{4})", typed)
    if match:
        return _gpu_of_pci_id(f"{match[1]}:{match[2]}", catalog)

    arch_name = re.sub(r"^sm[ _-]?(\d+)\.?(\d)$", r"sm_\1\2", typed)
    arch = catalog.arch(arch_name)
    if arch:
        return _gpu_of_arch(f"{catalog.vendors[arch.vendor].title} {arch.generation}", arch)
    # These two are targets that are newer than the database.
    if re.fullmatch(r"gfx\d{1,2}[0-9a-f]{2}", arch_name):
        return Gpu(arch_name, "amd", arch=arch_name, arch_source="described")
    if re.fullmatch(r"sm_\d{2,3}", arch_name):
        return Gpu(arch_name, "nvidia", arch=arch_name, arch_source="described")
    return _gpu_of_product(text.strip(), catalog)


def unknown_gpu(text: str) -> Gpu | None:
    """Return a GPU of which only the vendor is known, or None if the name does not show one vendor."""
    name = text.strip()[:_LONGEST_NAME]
    vendors = spelling.vendors(spelling.tokenize(name))
    if len(vendors) != 1:
        return None
    return Gpu(name, vendors.pop(), arch_source=UNKNOWN_MODEL)


def product_name(pci_id: str, catalog: Catalog) -> str | None:
    """Return the name that a PCI device is sold under. This reads the large table, which `model_name` avoids."""
    vendor = catalog.vendor_of(pci_id)
    if vendor is None:
        return None
    names = catalog.product_names.cards.get(vendor.name, {}).get(pci_id.partition(":")[2])
    if not names:
        return None
    return f"{vendor.title} {names[0]}"


def model_name(pci_id: str, catalog: Catalog) -> str:
    """Return a name for a PCI device from its vendor and generation."""
    vendor = catalog.vendor_of(pci_id)
    if vendor is None:
        return f"Unknown GPU [{pci_id}]"
    arch = catalog.arch_of(pci_id)
    if arch is None:
        return f"{vendor.title} GPU [{pci_id}]"
    return f"{vendor.title} {arch.generation} GPU [{pci_id}]"


def _gpu_of_pci_id(pci_id: str, catalog: Catalog) -> Gpu:
    product = product_name(pci_id, catalog)
    name = f"{product} [{pci_id}]" if product else model_name(pci_id, catalog)
    arch = catalog.arch_of(pci_id)
    if arch:
        return _gpu_of_arch(name, arch, pci_id)
    vendor = catalog.vendor_of(pci_id)
    return Gpu(name, vendor.name if vendor else "other", pci_id)


def _gpu_of_arch(name: str, arch: Arch, pci_id: str | None = None) -> Gpu:
    return Gpu(name, arch.vendor, pci_id, arch.name, "described", arch.integrated)


def _gpu_of_product(name: str, catalog: Catalog) -> Gpu:
    for pci_id in re.findall(r"\[([0-9a-f]{4}:[0-9a-f]{4})\]", name.lower()):  # as `lspci -nn` writes it
        if catalog.arch_of(pci_id):
            return _gpu_of_pci_id(pci_id, catalog)

    products = catalog.name_index.find(name)
    if not products:
        raise UsageError(f"The GPU {name!r} is not in the database.", _suggestion(name, catalog))
    if len(products) > 1:
        choices = ", ".join(product.name for product in products)
        raise UsageError(f"The GPU {name!r} is ambiguous.", f"Name one of: {choices}.")
    product = products[0]
    arch = catalog.arch(product.arch)
    if arch:
        return _gpu_of_arch(name, arch)
    # It is older than every listed architecture, and all such GPUs of Intel's are integrated.
    return Gpu(name, product.vendor, integrated=product.vendor == "intel")


def _comparable(name: str) -> str:
    return " ".join(spelling.words(spelling.tokenize(name)))


def _suggestion(name: str, catalog: Catalog) -> str:
    """Return a hint with the nearest names, of the typed vendor only."""
    import difflib

    vendors = spelling.vendors(spelling.tokenize(name)) or set(catalog.vendors)
    products: dict[str, str] = {}
    for arch in catalog.db.arch:
        if arch.vendor in vendors:
            products |= {_comparable(product): product for product in arch.products}
    close_matches = difflib.get_close_matches(_comparable(name)[:80], products, n=3, cutoff=0.5)
    if not close_matches:
        return _OTHER_WAYS
    nearest = ", ".join(products[match] for match in close_matches)
    return f"The nearest are {nearest}. {_OTHER_WAYS}"

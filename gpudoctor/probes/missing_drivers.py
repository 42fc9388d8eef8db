"""What is looked up only where a driver is missing or too old, so that a healthy machine never waits for it."""

from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.names import model_name, product_name
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.versions import numbers


def complete(machine: Machine, root: Path, catalog: Catalog) -> Machine:
    """Name the cards that no driver has named, and ask which NVIDIA driver could be installed."""
    machine = replace(machine, gpus=tuple(_with_product_name(gpu, catalog) for gpu in machine.gpus))
    system = machine.system
    if system.os != "linux" or system.container or system.l4t:
        return machine
    if not any(_needs_nvidia_driver(gpu, machine, catalog) for gpu in machine.gpus):
        return machine

    from gpudoctor.probes.driver_offers import with_offers

    return with_offers(machine, root, catalog)


def _with_product_name(gpu: Gpu, catalog: Catalog) -> Gpu:
    vendor = catalog.vendors.get(gpu.vendor)
    if vendor is None or gpu.pci_id is None or gpu.indices:
        return gpu
    is_unnamed = gpu.name == model_name(gpu.pci_id, catalog)
    has_no_driver = gpu.driver is not None and gpu.driver not in vendor.drivers
    # Only NVIDIA's driver is expected to answer with a name, so another card that has its driver is healthy.
    is_silent = is_unnamed and (gpu.driver is None or gpu.vendor == "nvidia")
    if not (has_no_driver or is_silent):
        return gpu
    return replace(gpu, name=product_name(gpu.pci_id, catalog) or gpu.name)


def _needs_nvidia_driver(gpu: Gpu, machine: Machine, catalog: Catalog) -> bool:
    if gpu.vendor != "nvidia" or gpu.driver == "vfio-pci":
        return False
    nvidia = machine.nvidia
    installed = numbers(nvidia.library or nvidia.driver or "")
    if not installed or gpu.driver not in (None, "nvidia"):
        return True
    oldest_for_cuda = min((numbers(floor.linux) for floor in catalog.db.cuda_floor), default=())
    return installed < max(numbers(catalog.first_driver(gpu.arch) or ""), oldest_for_cuda)

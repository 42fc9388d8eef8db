"""Newer releases of cuDNN have dropped the older NVIDIA cards."""

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Gpu, Python
from gpudoctor.model.versions import numbers


def is_dropped(gpu: Gpu, catalog: Catalog) -> bool:
    """Return whether the card is too old for the newer releases."""
    capability = numbers(gpu.arch or "")
    if gpu.vendor != "nvidia" or not capability:
        return False
    return capability[0] < catalog.db.cudnn_floor.capability


def newer_release(python: Python, cuda: str | None, catalog: Catalog) -> str | None:
    """Return the version of the cuDNN installed for this CUDA, if it has dropped the older cards."""
    cuda_numbers = numbers(cuda or "")
    if not cuda_numbers:
        return None
    version = python.packages.get(f"nvidia-cudnn-cu{cuda_numbers[0]}", "")
    if numbers(version) >= numbers(catalog.db.cudnn_floor.since):
        return version
    return None

"""Builds a Machine from a description of it, for questions about someone else's computer."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.names import find_gpu, unknown_gpu
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Gpu, Machine, Os, Python, System


def describe(
    gpu_names: Sequence[str],
    os: Os | None,
    python: Python,
    catalog: Catalog,
    allow_unknown: bool = False,
) -> Machine:
    """Return a machine with the named GPUs. Each vendor's runtime is taken to list them in the order given.

    An unknown name raises UsageError. With `allow_unknown`, the card is instead described by its vendor
    alone, or else left out.
    """
    if os == "macos" and not gpu_names:  # taken for a current Mac, and each of those has this GPU
        gpu_names = ["Apple silicon"]
    gpus = []
    cards_per_vendor: Counter[str] = Counter()
    for name in gpu_names:
        gpu = _find(name, catalog, allow_unknown)
        if gpu is None:
            continue
        gpus.append(msgspec.structs.replace(gpu, indices=(cards_per_vendor[gpu.vendor],)))
        cards_per_vendor[gpu.vendor] += 1

    if os is None:
        os = "macos" if "apple" in cards_per_vendor else "linux"
    cpu = "x86_64"
    if os != "windows" and any(_implies_arm(gpu, catalog) for gpu in gpus):
        cpu = "aarch64"
    # The Python gives its version and packages; what it was built for says nothing about that machine.
    python = msgspec.structs.replace(python, cpu=None)
    return Machine(System(os=os, cpu=cpu), python, tuple(gpus), described=True)


def unknown_names(gpu_names: Sequence[str], catalog: Catalog) -> dict[str, UsageError]:
    """Return the names that tell no architecture, each with the reason and what a diagnosis does about it."""
    unknown = {}
    for name in gpu_names:
        try:
            find_gpu(name, catalog)
        except UsageError as error:
            gpu = unknown_gpu(name)
            if gpu and gpu.vendor == "apple":
                continue
            consequence = "uses only its vendor" if gpu else "leaves it out"
            unknown[name] = UsageError(f"{error.message} The diagnosis {consequence}.", error.hint)
    return unknown


def _find(name: str, catalog: Catalog, allow_unknown: bool) -> Gpu | None:
    try:
        return find_gpu(name, catalog)
    except UsageError:
        if not allow_unknown:
            raise
        gpu = unknown_gpu(name)
        if gpu and gpu.vendor == "apple":  # all of Apple's GPUs are one architecture
            return find_gpu("Apple silicon", catalog)
        return gpu


def _implies_arm(gpu: Gpu, catalog: Catalog) -> bool:
    """NVIDIA's integrated GPUs are all on Arm chips; a Mac with any other GPU than Apple's is an Intel one."""
    if gpu.vendor == "nvidia":
        return gpu.integrated or catalog.systems.grace.has(gpu)
    return gpu.vendor == "apple"

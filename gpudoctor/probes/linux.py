"""A Linux machine, on its own hardware or under WSL."""

import platform
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Amd, Gpu, Intel, Machine, Nvidia, Python, System, Wsl
from gpudoctor.probes import amd, drivers, gpus, libraries, nodes, nvidia, system
from gpudoctor.probes.runner import Probe

_UDEV_DEADLINE_S = 1.0
"""It only improves a card's name, and starts after the other probes."""


def examine(root: Path, python: Python, variables: dict[str, str], catalog: Catalog) -> Machine:
    """Run Linux's probes side by side, and combine their answers."""
    queries = drivers.ask(root)
    pci_probe = Probe("pci", lambda: gpus.on_bus(root, catalog))
    system_probe = Probe("system", lambda: system.probe(root))
    amd_probe = Probe("amd", lambda: amd.probe(root))
    nvidia_probe = Probe("nvidia", lambda: nvidia.probe(root))
    libraries_probe = Probe("libraries", lambda: libraries.probe(root, variables, catalog))
    probes: list[Probe[Any]] = [pci_probe, system_probe, amd_probe, nvidia_probe, libraries_probe]

    system_info = system_probe.value_or(System(cpu=platform.machine()))
    wsl_info: Wsl | None = None
    host_gpus: tuple[Gpu, ...] = ()
    if system_info.os == "wsl":
        from gpudoctor.probes import wsl

        wsl_probe = Probe("wsl", lambda: wsl.probe(root))
        host_probe = Probe("windows-host", lambda: wsl.ask_host(root, catalog))
        probes += [wsl_probe, host_probe]
        wsl_info = wsl_probe.value_or(None)
        host = host_probe.value_or(wsl.WslHost())
        host_gpus = host.gpus
        system_info = replace(system_info, windows=host.build)

    nvml = queries.nvidia_answer()
    vulkan = queries.vulkan_devices()
    cards = nvidia.merge([*pci_probe.value_or([]), *host_gpus], nvml, catalog)
    cards = gpus.with_vulkan(cards, vulkan, catalog)
    cards = gpus.with_wsl_adapter(cards, root, has_cuda=wsl_info is not None and wsl_info.host_cuda)
    if root == Path("/"):  # udev describes only the real machine
        cards = Probe("udev", partial(gpus.with_udev_names, cards, catalog), _UDEV_DEADLINE_S).value_or(cards)
    results = [probe.result for probe in probes]
    return Machine(
        system=system_info,
        python=python,
        gpus=tuple(cards),
        nodes=nodes.probe(root, cards),
        nvidia=nvidia.combine(nvidia_probe.value_or(Nvidia()), nvml, cards),
        amd=amd_probe.value_or(Amd()),
        intel=queries.level_zero.value_or(Intel()),
        vulkan=vulkan,
        variables=variables,
        probes=(*results, *queries.results()),
        libraries=libraries_probe.value_or(()),
        wsl=wsl_info,
    )

"""What a container needs in order to use a GPU. The facts are in containers.toml."""

import datetime
import functools
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Confidence, Entry
from gpudoctor.export.stack import Stack
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Backend, Gpu, Intel, Machine, Os, Vulkan
from gpudoctor.model.versions import within


class ContainerNeed(Entry):
    """A base image, system packages or `docker run` flags, and the stacks that need them."""

    source: str
    checked: datetime.date
    confidence: Confidence
    os: tuple[Os, ...] = ()
    vendors: tuple[str, ...] = ()
    backends: tuple[Backend, ...] = ()
    lines: tuple[str, ...] = ()
    runtime: str = ""
    """A bound on the release of CUDA or ROCm."""
    jetson: bool | None = None
    image: str | None = None
    repository: str | None = None
    packages: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    note: str | None = None

    def applies(self, stack: Stack, os: Os, catalog: Catalog) -> bool:
        """Tell whether a stack meets every condition that this entry states."""
        is_jetson = any(_is_jetson(gpu, catalog) for gpu in stack.gpus)
        return (
            (not self.os or os in self.os)
            and (not self.backends or stack.backend in self.backends)
            and (not self.lines or stack.line in self.lines)
            and self._fits_vendor(stack)
            and self._fits_runtime(stack)
            and self.jetson in (None, is_jetson)
        )

    def _fits_vendor(self, stack: Stack) -> bool:
        return not self.vendors or any(gpu.vendor in self.vendors for gpu in stack.gpus)

    def _fits_runtime(self, stack: Stack) -> bool:
        return not self.runtime or (stack.runtime is not None and within(stack.runtime, self.runtime))


class _ContainerTable(Entry):
    glibc: str
    need: tuple[ContainerNeed, ...]


def needs_of(stacks: Sequence[Stack], os: Os, catalog: Catalog) -> list[ContainerNeed]:
    """Return what a container needs for some stacks, on a host with this system."""
    needs = []
    for need in _table().need:
        if any(need.applies(stack, os, catalog) for stack in stacks):
            needs.append(need)
    return needs


def in_a_container(machine: Machine, backend: Backend | None) -> Machine:
    """Return the machine as the image sees it: the host's cards and kernel, and the image's Linux."""
    system = machine.system
    if system.os == "macos":
        if backend != "cpu":
            raise GpuDoctorError(
                "A container on macOS cannot reach the GPU.",
                "Use `gpudoctor export requirements`, or add --backend cpu.",
            )
        system = replace(system, os="linux", macos=None)
    elif system.os == "windows":  # Docker runs Linux containers in WSL
        system = replace(system, os="wsl")
    system = replace(system, glibc=_table().glibc, musl=False)
    # The image brings its own Level Zero and Mesa, so it does not matter if the host lacks them.
    vulkan = machine.vulkan if machine.vulkan.status == "ok" else Vulkan()
    return replace(machine, system=system, intel=Intel(), vulkan=vulkan)


@functools.cache
def _table() -> _ContainerTable:
    return msgspec.toml.decode(Path(__file__).with_name("containers.toml").read_bytes(), type=_ContainerTable)


def _is_jetson(gpu: Gpu, catalog: Catalog) -> bool:
    arch = catalog.arch(gpu.arch)
    return arch is not None and bool(arch.soc)

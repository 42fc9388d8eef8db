"""Reads a paste as a Machine: what its logs, its tools' output and its prose say about the computer."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.describe import describe
from gpudoctor.explain.log import ends_of
from gpudoctor.explain.paste import cards, packages, system
from gpudoctor.model.machine import Gpu, Machine, Nvidia, Os, Python, System
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers


class Paste(Record):
    """What a paste says about a computer. Whatever it does not say is empty."""

    os: Os | None
    system: System
    gpus: tuple[Gpu, ...]
    nvidia: Nvidia
    python: Python
    variables: dict[str, str]
    lists_devices: bool

    @property
    def describes_a_machine(self) -> bool:
        """Whether there is enough for `check`'s rules to work on."""
        return bool(self.gpus or self.python.installed or self.nvidia.driver)


def read(text: str, assumed_os: Os, catalog: Catalog) -> Paste:
    """Return the facts in a paste."""
    text = ends_of(text)
    os = system.operating_system(text)
    found = cards.read(text, catalog)
    if os is None and any(gpu.vendor == "apple" for gpu in found.gpus):
        os = "macos"
    variables = system.variables(text)
    if (os or assumed_os) == "linux":
        variables = found.implied_variables | variables
    return Paste(
        os=os,
        system=system.read(text, os or assumed_os),
        gpus=found.gpus,
        nvidia=system.nvidia_driver(text),
        python=packages.read(text, os or assumed_os, catalog),
        variables=variables,
        lists_devices=cards.lists_devices(text),
    )


def machine_of(paste: Paste, given: Machine, catalog: Catalog) -> Machine:
    """Return the machine that wrote the paste: the given one with its gaps filled, unless it is another."""
    machine = given
    if _is_another_computer(paste, given):
        machine = Machine(System(given.system.os), Python(given.python.version), described=True)
    if machine.described:
        machine = _with_hardware(machine, paste, catalog)
    return replace(
        machine,
        python=_python(machine.python, paste.python),
        variables=machine.variables | paste.variables,
    )


def _is_another_computer(paste: Paste, machine: Machine) -> bool:
    """Return whether the paste contradicts a machine that was probed."""
    if machine.described:
        return False
    # Nothing tells a log of WSL from one of Linux, unless it names the kernel.
    may_be_this_wsl = (paste.os, machine.system.os) == ("linux", "wsl")
    if paste.os and paste.os != machine.system.os and not may_be_this_wsl:
        return True
    if not all(_may_have(machine, gpu) for gpu in paste.gpus):
        return True
    if paste.nvidia.driver and not _has_driver(machine, paste.nvidia.driver):
        return True
    distribution = paste.system.families[:1]
    if distribution and machine.system.families and distribution != machine.system.families[:1]:
        return not paste.system.container
    # A log of another environment, read where there is no GPU, has been brought from elsewhere.
    has_other_variables = not paste.variables.items() <= machine.variables.items()
    return not machine.gpus and (has_other_variables or _is_another_environment(machine.python, paste.python))


def _may_have(machine: Machine, gpu: Gpu) -> bool:
    if gpu.arch is None:
        return any(own.vendor == gpu.vendor for own in machine.gpus)
    return any(own.arch == gpu.arch for own in machine.gpus)


def _has_driver(machine: Machine, version: str) -> bool:
    nvidia = machine.nvidia
    own_versions = [numbers(own or "")[:2] for own in (nvidia.driver, nvidia.module, nvidia.library)]
    return numbers(version)[:2] in own_versions


def _with_hardware(machine: Machine, paste: Paste, catalog: Catalog) -> Machine:
    """Fill the gaps in a described machine. Linux is only the default, so the paste can correct it."""
    os = machine.system.os
    if paste.os and (os == "linux" or (not machine.gpus and not machine.python.prefix)):
        os = paste.os
    gpus = machine.gpus or paste.gpus
    cpu = machine.system.cpu
    if os == "macos" and not any(gpu.vendor != "apple" for gpu in gpus):
        mac = describe((), os, machine.python, catalog)
        gpus = gpus or mac.gpus
        cpu = mac.system.cpu
    known = machine.system
    merged_system = replace(
        known,
        os=os,
        cpu=cpu if cpu != "x86_64" else paste.system.cpu,
        families=known.families or paste.system.families,
        release=known.release if known.families else paste.system.release,
        glibc=known.glibc or paste.system.glibc,
        macos=known.macos or paste.system.macos,
        container=known.container or paste.system.container,
    )
    nvidia = machine.nvidia if machine.nvidia.driver else paste.nvidia
    return replace(machine, system=merged_system, gpus=gpus, nvidia=nvidia)


def _is_another_environment(own: Python, pasted: Python) -> bool:
    if pasted.torch is None:
        return False
    return own.torch is None or not own.torch.version.startswith(pasted.torch.version)


def _python(own: Python, pasted: Python) -> Python:
    """Return the environment that the paste comes from."""
    if _is_another_environment(own, pasted) and own.torch is not None:
        return replace(pasted, version=pasted.version or own.version)
    version = own.version
    if pasted.version and not own.installed:
        version = pasted.version
    return replace(
        own,
        version=version,
        packages=pasted.packages | own.packages,
        torch=own.torch or pasted.torch,
        frameworks=pasted.frameworks | own.frameworks,
    )

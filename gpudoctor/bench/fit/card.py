"""The card that a model must fit in: its memory, its attention, and its 16-bit format."""

from gpudoctor.bench.capabilities import proven_capabilities, working_16_bit_dtypes
from gpudoctor.catalog import Catalog
from gpudoctor.catalog.performance import FitData, memory_sizes_gib, read_fit_data
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import Backend, Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.plan.cards import choose_cards
from gpudoctor.plan.variables import script_variables

_APPLE_GPU_SHARE = 2 / 3
"""macOS recommends about two thirds of the memory for the GPU, and more on the largest Macs."""
_ASK_FOR_MEMORY = "Give its size with --memory GIB."


class FitCard(Record):
    """What `fit` assumes about a card. `notes` say where that is uncertain."""

    name: str | None
    memory_bytes: int | None
    fused_attention: bool
    dtype_16_bit: str | None
    notes: tuple[str, ...] = ()


def find_card(machine: Machine, catalog: Catalog, memory_gib: float | None) -> FitCard:
    """Describe the card that torch would train on. `memory_gib` overrules its size."""
    dtype = next(iter(working_16_bit_dtypes(machine)), None)
    stated_bytes = int(memory_gib * 2**30) if memory_gib else None
    if not machine.gpus:
        note = "This machine has no GPU, so a card with fused attention is assumed. Name one with --gpu."
        return FitCard(None, stated_bytes, True, dtype, (note,))

    backend = _gpu_backend(machine)
    gpu = choose_cards(machine, catalog, backend)[0]
    data = read_fit_data(catalog.directory / "bench")
    memory_bytes, memory_note = stated_bytes, ""
    if memory_bytes is None:
        memory_bytes, memory_note = _find_memory(gpu, data)
    fused, attention_note = _find_attention(gpu, backend, machine, data)
    return FitCard(gpu.name, memory_bytes, fused, dtype, tuple(filter(None, (memory_note, attention_note))))


def _gpu_backend(machine: Machine) -> Backend | None:
    """Return the installed torch's backend, unless that says nothing about the card in question."""
    torch = machine.python.torch
    if machine.described or torch is None or torch.backend == "cpu":
        return None
    return torch.backend


def _find_memory(gpu: Gpu, data: FitData) -> tuple[int | None, str]:
    """Return the bytes that the card can use, and a note if that needs one."""
    if gpu.vendor == "apple" and gpu.memory_mib:
        note = "The GPU shares the Mac's memory, and is assumed to get two thirds of it."
        return int((gpu.memory_mib << 20) * _APPLE_GPU_SHARE), note
    if gpu.integrated and gpu.shared_memory_mib is None:
        return None, f"{gpu.name} shares the computer's memory, and its share is not known. {_ASK_FOR_MEMORY}"
    if gpu.usable_memory_mib:
        return gpu.usable_memory_mib << 20, ""

    sizes = memory_sizes_gib(data, gpu.name)
    if not sizes:
        return None, f"The memory of {gpu.name} is not known. {_ASK_FOR_MEMORY}"
    note = ""
    if len(sizes) > 1:
        note = f"{gpu.name} is also sold with {sizes[-1]} GiB. For that one, add --memory {sizes[-1]}."
    return sizes[0] << 30, note


def _find_attention(gpu: Gpu, backend: Backend | None, machine: Machine, data: FitData) -> tuple[bool, str]:
    """Return whether the card has fused attention, by the install's proof or else by the data, and a note."""
    without = "attention needs memory that grows with the square of --tokens"
    proven = proven_capabilities(machine).get("fused_attention")
    if proven:
        return True, ""
    if proven is not None:
        return False, f"The install's proof found no working fused attention here, so {without}."

    variables = script_variables(machine, machine.python.startup)
    for rule in data.fused_attention:
        if backend not in (None, rule.backend) or not matches_any(gpu.arch, rule.archs):
            continue
        if rule.needs is None or variables.get(rule.needs) == "1":
            return True, ""
        if backend is None:
            return (
                True,
                f"Fused attention is assumed. It needs {rule.needs}=1, which `gpudoctor install` tests and sets.",
            )
        return False, f"Without {rule.needs}=1, {without}. `gpudoctor install torch` tests and sets it."
    return False, f"No fused attention is known for this card and build, so {without}."

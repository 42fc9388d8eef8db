"""What the install's proof found out about the card: fused attention, float16 and bfloat16."""

from gpudoctor.diagnose.summary import recorded_capabilities
from gpudoctor.model.machine import Machine

_16_BIT_DTYPES = ("bfloat16", "float16")


def proven_capabilities(machine: Machine) -> dict[str, bool]:
    """Return whether each tested capability works. Nothing is known of a described card, or of a CPU build's."""
    torch = machine.python.torch
    if machine.described or torch is None or torch.backend == "cpu":
        return {}
    proven = {}
    for name, capability in recorded_capabilities(machine).items():
        if capability.status != "untested":
            proven[name] = capability.status == "works"
    return proven


def working_16_bit_dtypes(machine: Machine) -> list[str]:
    """Return the 16-bit formats, the better first, without those that the card is known to lack."""
    proven = proven_capabilities(machine)
    return [dtype for dtype in _16_BIT_DTYPES if proven.get(dtype, True)]

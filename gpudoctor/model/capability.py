"""The optional features of a build, which the proof tests after it has trained."""

from collections.abc import Mapping
from typing import Literal

from gpudoctor.model.record import Record

CapabilityStatus = Literal[
    "works", "emulated", "absent", "switched-off", "untested", "wrong-results", "failed", "crashed", "hung"
]

CapabilityName = Literal["float16", "bfloat16", "fused_attention", "triton"]

CAPABILITY_LABELS = {
    "float16": "float16",
    "bfloat16": "bfloat16",
    "fused_attention": "fused attention",
    "triton": "Triton",
}
"""By name, in the order in which they are tested. `payloads/capabilities.py` holds the tests."""

_HEADINGS: dict[CapabilityStatus, str] = {
    "works": "working",
    "emulated": "emulated",
    "wrong-results": "wrong numbers",
    "failed": "failed",
    "crashed": "crashed",
    "hung": "hung",
    "switched-off": "switched off",
    "absent": "absent",
    "untested": "not tested",
}


class Capability(Record):
    """How one optional feature did in its test."""

    status: CapabilityStatus
    detail: str = ""
    """The reason for the status. For `works` it is empty, or says how the feature was turned on."""

    @property
    def is_faulty(self) -> bool:
        """Whether the build offers the feature, and a script that uses it would go wrong."""
        return self.status in ("wrong-results", "failed", "crashed", "hung")


def describe_capabilities(capabilities: Mapping[str, Capability]) -> str:
    """Return one line such as `working: float16, bfloat16; absent: Triton`, or nothing if none was tested."""
    groups = []
    for status, heading in _HEADINGS.items():
        labels = []
        for name, capability in capabilities.items():
            if capability.status == status:
                labels.append(CAPABILITY_LABELS.get(name, name))
        if labels:
            groups.append(f"{heading}: {', '.join(labels)}")
    return "; ".join(groups)

"""A change to what the start-up hook does, made after a build has been planned."""

from typing import Literal

from msgspec.structs import replace

from gpudoctor.model.machine import Startup
from gpudoctor.model.record import Record

Switch = Literal["cudnn-off", "fused-attention-off"]
"""The names in `SWITCHES` of `payloads/hook.py`, which holds their code."""


class Adjustment(Record):
    """Variables and switches to add to a build's start-up settings."""

    variables: dict[str, str] = {}
    """Each applies unless the user sets it."""
    switches: tuple[Switch, ...] = ()
    reason: str = ""
    """One sentence for the user, which is kept among the build's reasons."""

    def apply(self, startup: Startup) -> Startup:
        """Return the settings with this change."""
        switches = tuple(dict.fromkeys((*startup.switches, *self.switches)))
        return replace(startup, defaults=startup.defaults | self.variables, switches=switches)

"""The base of every value that passes between layers: frozen, and checked when it is read from JSON."""

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    # Type checkers do not know that msgspec's subclasses inherit `frozen`.
    @dataclass_transform(frozen_default=True)
    class Record(msgspec.Struct, frozen=True): ...

else:

    class Record(msgspec.Struct, frozen=True):
        pass

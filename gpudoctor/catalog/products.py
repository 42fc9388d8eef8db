"""The names of cards, chips, processors and devices: `compat_db/names`, read only when a name is needed."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import read_checked

DeviceId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{4}\Z")]
ProductName = Annotated[str, msgspec.Meta(min_length=1, max_length=120)]
ProcessorFamily = Literal["ryzen", "ryzen ai", "athlon", "core", "core ultra"]


class Processors(Entry):
    """Processors that have the same integrated GPU. Without `arch`, they have none."""

    family: ProcessorFamily
    models: tuple[Annotated[str, msgspec.Meta(max_length=40)], ...]
    """Patterns for the model number, such as `7?40U`."""
    claim: Claim
    arch: str | None = None


class Devices(Entry):
    """Handhelds and other products that are known by a name, and not by their GPU's."""

    names: dict[str, tuple[ProductName, ...]]
    """By architecture."""
    claim: Claim


class ProductNames(Entry):
    """The tables of `names/`."""

    sources: dict[str, str]
    generated: Claim
    cards: dict[str, dict[DeviceId, Annotated[tuple[ProductName, ...], msgspec.Meta(min_length=1)]]]
    """By vendor and PCI device. The first name is the one to show."""
    chips: dict[str, dict[ProductName, DeviceId]]
    """By vendor, each code name with one of its PCI devices."""
    processor: tuple[Processors, ...]
    devices: Devices


def read_product_names(directory: Path) -> ProductNames:
    """Read the names, and check their shape."""
    return read_checked(directory, ProductNames)

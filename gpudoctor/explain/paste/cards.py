"""The GPUs that a paste names: by PCI ID, by architecture or by product name."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.names import find_gpu, unknown_gpu
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Gpu
from gpudoctor.model.record import Record
from gpudoctor.plan.variables import OVERRIDE

_MOST_MENTIONS = 32

_LSPCI = re.compile(
    r"^([0-9a-f:.]{7,13}) (?:VGA compatible|3D|Display) controller(.{0,300})((?:\n[ \t]{1,8}\S.{0,200}){0,30})",
    re.MULTILINE,
)
_PCI_ID = re.compile(r"\[([0-9a-f]{4}:[0-9a-f]{4})\]")
_KERNEL_DRIVER = re.compile(r"Kernel driver in use: ([\w-]{1,20})")
_OTHER_PCI_IDS = re.compile(
    r"(?:VEN_|vendorID {1,20}= 0x)([0-9a-fA-F]{4})(?:&(?:amp;)?DEV_|\s{1,9}deviceID {1,20}= 0x)([0-9a-fA-F]{4})"
)
# Only where a message speaks of the card itself: lists of a build's targets name other cards.
_ARCH = re.compile(
    r"CUDA\scapability\s(sm_\d{2,3})\s(?:is|was)"
    r"|(?:is\sof\s(?:cuda|CUDA|compute)\scapability\s(?:\(CC\)\s)?|,\scompute\scapability:?\s|\scompute=)(\d{1,2}\.\d)\b"
    r"|(?:GPU\sarch|AMDGPU\sversion|AMD\sarch|gcnArchName|gpu_type|compute|\sName)\s?[:=]\s{0,30}'?(gfx[0-9a-f]{3,4})\b"
    r"|(?:Radeon|Graphics|Instinct)[\w ()]{0,30}?(?:, | \()(gfx[0-9a-f]{3,4})\b"
)
_PRODUCT = re.compile(
    r"""\b(?:
        (?:(?:NVIDIA\ )?(?:GeForce|Quadro)\ )?(?i:RTX|GTX)\ ?(?:PRO\ |A)?\d{3,4}[DM]?(?i:\ ?Ti)?(?i:\ Super|\ Ada)?
      | GeForce\ (?:GT\ |MX\ ?)?\d{3,4}M?X? | (?:Tesla|Quadro|NVIDIA)\ (?:G?[A-Z]\d{1,4}[A-Z]?|(?i:Titan)\ \w{1,3})
      | [AHV][18]00(?=-SXM|-PCI|\ GPU|\ \d\d\ ?GB)
      | (?:(?:AMD\ )?Radeon(?:\ ?\(TM\))?\ )?(?i:RX)\ ?(?:Vega\ \d\d|\d{3,4}(?i:\ ?(?:XTX|XT|GRE)|[MS])?)
      | Radeon(?:\ ?\(TM\))?\ (?:VII|\d{3,4}[MS]|(?:AI\ )?(?i:PRO)\ [A-Z]{1,2}\ ?\d{3,4})
      | (?:Instinct\ )?MI\d{2,3}[AX]?
      | Arc(?:\(TM\))?\ (?:Pro\ )?(?:[AB]\d{2,3}M?|\d{3}[TV]) | Iris(?:\(R\))?\ Xe
      | Apple\ M\d(?:\ Pro|\ Max|\ Ultra)?
    )\b(?!\ ?(?:[Ss]eries|or\ (?:newer|later|higher|above)|and\ (?:newer|later|up)|\+))""",
    re.VERBOSE,
)
_BRAND = re.compile(r"GeForce|Quadro|Radeon|Instinct|Arc|RTX|GTX")
_DEVICE_NUMBER = re.compile(
    r"(?:^|: )(?:GPU| {0,4}Device) (\d):|^\|? {2,3}(\d)  [A-Z]|\bcuda:(\d) [A-Z]", re.MULTILINE
)


class Cards(Record):
    """The GPUs in a paste."""

    gpus: tuple[Gpu, ...]
    implied_variables: dict[str, str] = {}
    """An override shows in a card that reports a relative's architecture."""


def read(text: str, catalog: Catalog) -> Cards:
    """Return one card for each architecture that the paste names."""
    on_the_bus = [*_lspci(text, catalog), *_by_pci_id(text, catalog)]
    by_name = list(_by_product_name(text, catalog))
    by_arch = list(_by_architecture(text, catalog))

    implied_variables = {}
    if _poses_as_a_relative(by_name, by_arch):
        implied_variables[OVERRIDE] = gfx.to_override(by_arch.pop().arch or "")
    if any(gpu.vendor == "nvidia" for gpu in by_arch):  # the driver knows better than a name does
        reported = {gpu.arch for gpu in by_arch}
        by_name = [gpu for gpu in by_name if gpu.vendor != "nvidia" or gpu.arch in reported]

    # The runtime's own list gives the order, and the bus gives the most facts.
    cards = {gpu.arch: gpu for gpu in by_arch}
    cards |= {gpu.arch: gpu for gpu in by_name}
    cards |= {gpu.arch: gpu for gpu in on_the_bus}
    gpus = list(cards.values()) or _by_vendor_alone(text)
    if not by_arch:
        gpus.sort(key=lambda gpu: gpu.integrated)
    return Cards(_numbered(gpus, _device_count(text)), implied_variables)


def _find(name: str, catalog: Catalog) -> Gpu | None:
    try:
        gpu = find_gpu(name, catalog)
    except UsageError:
        return None
    return gpu if gpu.arch else None


def _lspci(text: str, catalog: Catalog) -> Iterator[Gpu]:
    for device in itertools.islice(_LSPCI.finditer(text), _MOST_MENTIONS):
        slot, description, details = device.groups()
        pci_id = _PCI_ID.search(description)
        gpu = next(_by_product_name(description, catalog), None)
        if pci_id:
            gpu = _find(pci_id[1], catalog) or gpu
        if gpu is None:
            continue
        bound = _KERNEL_DRIVER.search(details)
        driver = None
        if bound:
            driver = bound[1]
        elif "Kernel modules:" in details:  # lspci was asked for the drivers, and names none
            driver = ""
        yield replace(gpu, slot=slot, driver=driver)


def _by_pci_id(text: str, catalog: Catalog) -> Iterator[Gpu]:
    for found in itertools.islice(_OTHER_PCI_IDS.finditer(text), _MOST_MENTIONS):
        gpu = _find(f"{found[1]}:{found[2]}", catalog)
        if gpu:
            yield gpu


def _by_product_name(text: str, catalog: Catalog) -> Iterator[Gpu]:
    mentions = itertools.islice(_PRODUCT.finditer(text), _MOST_MENTIONS)
    archs = set()
    for name in dict.fromkeys(found[0] for found in mentions):
        gpu = _find(name, catalog)
        if gpu and gpu.arch not in archs:
            archs.add(gpu.arch)
            yield gpu


def _by_vendor_alone(text: str) -> list[Gpu]:
    """Return the first product that is surely a card, although its model is not known."""
    for found in itertools.islice(_PRODUCT.finditer(text), _MOST_MENTIONS):
        gpu = unknown_gpu(found[0])
        if gpu and _BRAND.search(found[0]):
            return [gpu]
    return []


def _by_architecture(text: str, catalog: Catalog) -> Iterator[Gpu]:
    mentions = itertools.islice(_ARCH.finditer(text), _MOST_MENTIONS)
    archs = set()
    for found in mentions:
        name = found[found.lastindex or 0]
        if name[0].isdigit():  # a compute capability
            name = f"sm_{name}"
        gpu = _find(name, catalog)
        if gpu and gpu.arch not in archs:
            archs.add(gpu.arch)
            yield replace(gpu, name=f"the log's {catalog.vendors[gpu.vendor].title} GPU ({gpu.arch})")


def _poses_as_a_relative(by_name: list[Gpu], by_arch: list[Gpu]) -> bool:
    """Return whether the only card is named as one product, and reports the first target of its family."""
    if len(by_name) != 1 or len(by_arch) != 1:
        return False
    own = by_name[0].arch or ""
    reported = by_arch[0].arch or ""
    return own.startswith("gfx") and own != reported and reported == f"{own[:-1]}0"


def lists_devices(text: str) -> bool:
    """Return whether the paste numbers its devices. A card's name alone does not say how many there are."""
    return _DEVICE_NUMBER.search(text) is not None


def _device_count(text: str) -> int:
    """Return how many devices the paste lists, going by the highest number."""
    highest = 0
    for found in _DEVICE_NUMBER.finditer(text):
        highest = max(highest, int(found[found.lastindex or 0]))
    return highest + 1


def _numbered(gpus: list[Gpu], device_count: int) -> tuple[Gpu, ...]:
    """Give each card its number in its vendor's runtime. With one vendor, the last stands for all further devices."""
    numbered = []
    cards_per_vendor: Counter[str] = Counter()
    for gpu in gpus:
        numbered.append(replace(gpu, indices=(cards_per_vendor[gpu.vendor],)))
        cards_per_vendor[gpu.vendor] += 1
    if len(cards_per_vendor) == 1 and device_count > len(gpus):
        numbered[-1] = replace(numbered[-1], indices=tuple(range(len(gpus) - 1, device_count)))
    return tuple(numbered)

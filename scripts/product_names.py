"""Generates compat_db/names/cards.toml from the vendors' lists. docs/database.md says where to get each."""

import argparse
import datetime
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpudoctor.catalog import Catalog, read_catalog, spelling
from gpudoctor.system import paths
from gpudoctor.text import decode

SOURCES = {
    "nvidia-open-modules": "https://github.com/NVIDIA/open-gpu-kernel-modules (README.md)",
    "nvidia-supported-gpus": "https://www.nvidia.com/drivers (the Linux driver's supported-gpus.json)",
    "amdgpu-ids": "https://gitlab.freedesktop.org/mesa/drm (data/amdgpu.ids)",
    "compute-runtime": "https://github.com/intel/compute-runtime (shared/source/dll/devices/devices_base.inl)",
    "pci-ids": "https://pci-ids.ucw.cz (the PCI ID Project's pci.ids)",
}
NOT_A_PRODUCT = re.compile(
    r"(?i:audio|bridge|controller|switch|usb|\bport\b|root|endpoint|host|secondary|sample|dev ?id|reserved|dummy)"
    r"|nForce|\bINT|-INT|\bES|-ES|-CS|Barco|\d[xX]\d\b|All-[Ii]n|PlayStation|Playstation|Xbox|Subor|RP "
)
OLD_PRODUCT = re.compile(r"Radeon (?:HD|R[579]) |FirePro|HD Graphics|Iris |GeForce|Quadro|Tesla|NVS")
"""Of the devices that have no architecture, only these are kept."""
CHIP = {
    "nvidia": re.compile(r"(?:G[KMPVAHBR]|TU|AD)\d{3}|GB10B"),
    "amd": re.compile(r"(?:Navi|Vega|Polaris) ?\d\d|[A-Z][a-z]+(?: ?[A-Z][a-z]+)*\d?"),
    "intel": re.compile(r"[A-Z][a-z]+ ?Lake(?:-[A-Z]\b)?|Battlemage|Ponte Vecchio|DG\d"),
}
GENERIC_WORDS = {
    "radeon", "geforce", "graphics", "pro", "rx", "instinct", "arc", "mobile", "vega", "xe", "device", "embedded",
}  # fmt: skip
CLEAR_MAJORITY = 0.85


class Row(NamedTuple):
    """One name of one PCI device."""

    vendor: str
    device: str
    name: str


def nvidia_readme(text: str) -> Iterator[Row]:
    """Read the table of compatible GPUs in the open kernel modules' README."""
    for name, device in re.findall(r"^\| (\S.*?) +\| ([0-9A-F]{4})\b", text, re.MULTILINE):
        yield Row("nvidia", device.lower(), name)


def nvidia_json(text: str) -> Iterator[Row]:
    """Read the driver's list, which also has the cards of every legacy branch."""
    for chip in json.loads(text)["chips"]:
        yield Row("nvidia", chip["devid"][2:].lower(), chip["name"])


def amdgpu_ids(text: str) -> Iterator[Row]:
    """Read libdrm's lines of device, revision and name."""
    for device, name in re.findall(r"^([0-9A-F]{4}),\s*\w+,\s*(.+)$", text, re.MULTILINE):
        yield Row("amd", device.lower(), name)


def intel_devices(text: str) -> Iterator[Row]:
    """Read the named devices of Intel's compute runtime."""
    for device, name in re.findall(r'NAMEDDEVICE\(0x(\w{4}), \w+, "(.+)"\)', text):
        yield Row("intel", device.lower(), name)


def pci_ids(text: str, catalog: Catalog) -> Iterator[Row]:
    """Read the devices of the catalog's vendors. A name has the form `chip [products]`."""
    vendor = None
    for line in text.splitlines():
        if re.match(r"[0-9a-f]{4}  ", line):
            vendor = catalog.vendor_of(f"{line[:4]}:")
        elif vendor and vendor.name in CHIP and re.match(r"\t[0-9a-f]{4}  ", line):
            yield Row(vendor.name, line[1:5], line[7:])


def clean(name: str) -> str:
    """Remove trademarks and the vendor's name."""
    name = re.sub(r"\((?:R|TM)\)|\b(?:NVIDIA|AMD|ATI|Intel)\b", "", name)
    return " ".join(name.split())


def alternatives(name: str) -> Iterator[str]:
    """Expand `Radeon RX 470/480 / Pro 450` to `Radeon RX 470`, `Radeon RX 480` and `Pro 450`."""
    series = ""
    for part in re.split(r" ?/ ?", name):
        model = re.search(r"\b(?!R\d\b)[A-Z]{0,2}\d+(?!\d* ?GB)", part)
        if model is None:
            if "/" not in name or part.startswith("Radeon"):
                yield part
        elif model.start() == 0:
            yield series + part
        else:
            series = part[: model.start()]
            yield part


def key_of(name: str) -> tuple[str, ...]:
    """Return what two spellings of one name have in common."""
    return spelling.words(spelling.tokenize(name))


def arch_of(row: Row, catalog: Catalog) -> str | None:
    """Return the name of a device's architecture, if the database has one."""
    arch = catalog.arch_of(f"{catalog.vendors[row.vendor].pci}:{row.device}")
    return arch.name if arch else None


def is_product(row: Row, catalog: Catalog) -> bool:
    """Return whether a name is that of a particular GPU."""
    words = set(key_of(row.name))
    if NOT_A_PRODUCT.search(row.name) and not re.search(r"MI25x2|V7350x2", row.name):
        return False
    if words <= GENERIC_WORDS and row.name != "Radeon RX Vega":
        return False
    if arch_of(row, catalog):
        return True
    has_number = any(word.isdigit() for word in words)
    return has_number and OLD_PRODUCT.search(row.name) is not None


def card_names(
    official: list[Row], community: list[Row], catalog: Catalog
) -> dict[tuple[str, str], list[str]]:
    """Return the names of each device, the one to show first."""
    rows = [row._replace(name=clean(row.name)) for row in official]
    official_archs = defaultdict(set)
    for row in rows:
        official_archs[row.vendor, key_of(row.name)].add(arch_of(row, catalog))

    labels = {}
    for listed in community:
        in_brackets = re.search(r"\[(.+)\]", listed.name)
        if in_brackets is None and listed.vendor != "intel":
            continue
        row = listed._replace(name=clean(in_brackets[1] if in_brackets else listed.name))
        if in_brackets is None and not row.name.startswith(("UHD", "HD", "Iris")):
            continue
        # pci.ids also has counterfeit cards, such as a Kepler chip that is sold as a GT 1030.
        known_archs = official_archs.get((row.vendor, key_of(row.name)))
        if known_archs and arch_of(row, catalog) not in known_archs:
            continue
        rows.append(row)
        if row.vendor == "amd" and is_product(row, catalog):  # AMD sells many products under one ID
            labels[row.vendor, row.device] = row.name

    names: dict[tuple[str, str], dict[tuple[str, ...], str]] = defaultdict(dict)
    for device, label in labels.items():
        names[device][key_of(label)] = label
    for row in rows:
        for name in alternatives(row.name):
            if is_product(row._replace(name=name), catalog):
                names[row.vendor, row.device].setdefault(key_of(name), name)
    return {device: list(by_key.values()) for device, by_key in sorted(names.items())}


def chip_names(community: list[Row], catalog: Catalog) -> dict[tuple[str, str], str]:
    """Return a device for each code name whose devices nearly all have the same architecture."""
    devices = defaultdict(list)
    for row in community:
        chip = CHIP[row.vendor].match(row.name)
        if chip and arch_of(row, catalog) and not NOT_A_PRODUCT.search(row.name):
            devices[row.vendor, chip[0]].append(row)
    chips = {}
    for chip_key, rows in sorted(devices.items()):
        arch, count = Counter(arch_of(row, catalog) for row in rows).most_common(1)[0]
        if count >= CLEAR_MAJORITY * len(rows):
            chips[chip_key] = next(row.device for row in rows if arch_of(row, catalog) == arch)
    return chips


def render(official: list[Row], community: list[Row], catalog: Catalog) -> str:
    """Return the text of cards.toml."""
    lines = [
        "# Generated by scripts/product_names.py. To add a name by hand, use the `products` of its [[arch]].",
        "",
        f"generated = {{ sources = {json.dumps(list(SOURCES))}, checked = {datetime.date.today()}, "
        'confidence = "documented" }',
        "",
        "[sources]",
    ]
    lines += [f"{key} = {json.dumps(address)}" for key, address in SOURCES.items()]
    tables = {"cards": card_names(official, community, catalog), "chips": chip_names(community, catalog)}
    for table, entries in tables.items():
        for vendor in CHIP:
            lines += ["", f"[{table}.{vendor}]"]
            for (owner, key), value in entries.items():
                if owner == vendor:
                    lines.append(f"{json.dumps(key)} = {json.dumps(value)}")
    return "\n".join(lines) + "\n"


def main() -> None:
    """Read the lists that the command line names, and write the table."""
    readers = {
        "nvidia_readme": nvidia_readme,
        "nvidia_json": nvidia_json,
        "amdgpu_ids": amdgpu_ids,
        "intel_devices": intel_devices,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    for option in (*readers, "pci_ids"):
        parser.add_argument(f"--{option.replace('_', '-')}", type=Path, required=True, metavar="FILE")
    parser.add_argument("--output", type=Path, default=paths.bundled() / "names/cards.toml")
    arguments = parser.parse_args()

    catalog = read_catalog(paths.bundled())
    lists = {}
    for option, reader in {**readers, "pci_ids": lambda text: pci_ids(text, catalog)}.items():
        path = getattr(arguments, option)
        try:
            lists[option] = list(reader(decode(path.read_bytes())))
        except (OSError, ValueError, KeyError) as error:
            parser.error(f"{path} cannot be read: {error}")
        if not lists[option]:
            parser.error(f"{path} lists no GPU; is it the right file?")
    community = lists.pop("pci_ids")
    official = [row for rows in lists.values() for row in rows]
    arguments.output.write_text(render(official, community, catalog), encoding="utf-8")


if __name__ == "__main__":
    main()

"""What Windows, WSL's host and macOS answer about a fixture's cards."""

import contextlib
from unittest import mock

import msgspec

from gpudoctor.probes import windows, wsl
from gpudoctor.probes.adapters import DisplayAdapter, DisplayAdapters
from gpudoctor.probes.runner import ProbeError

BASIC_RENDERER = DisplayAdapter("Microsoft Basic Render Driver", "1414:008c", 0)


def _device(card):
    vendor, device = card["pci"].upper().split(":")
    values = {
        "DriverVersion": card.get("version"),
        "RadeonSoftwareVersion": card.get("release"),
        "RadeonSoftwareEdition": card.get("edition"),
        "HardwareInformation.qwMemorySize": card.get("memory_mib", 0) << 20,
    }
    return windows.Device(
        rf"PCI\VEN_{vendor}&DEV_{device}&SUBSYS_00000000&REV_C1 PCI\VEN_{vendor}&DEV_{device}&CC_0300",
        card.get("name", "Video Controller"),
        card.get("service", "vendors"),
        card.get("problem", 0),
        card["slot"],
        {name: str(value) for name, value in values.items() if value},
    )


def _adapters(cards):
    # DirectX leaves out what the driver keeps for itself.
    return [
        DisplayAdapter(card["name"], card["pci"], card.get("memory_mib", 128) - 32, card.get("version"))
        for card in cards
        if "version" in card and not card.get("problem")
        for _ in range(card.get("listed", 1))
    ]


@contextlib.contextmanager
def answering(spec, cards, root):
    for path, text in spec.get("programs", {}).items():
        program = root / path.lstrip("/")
        program.parent.mkdir(parents=True, exist_ok=True)
        line_end = "\r\n" if path.endswith(".exe") else "\n"
        program.write_bytes(f"#!/bin/sh\n/bin/cat <<'END'\n{text.replace(chr(10), line_end)}\nEND\n".encode())
        program.chmod(0o755)

    def ask_child(script, shape, *_):
        if shape is DisplayAdapters and "dxgi" in spec:
            raise ProbeError(spec["dxgi"], "no answer")
        if shape is DisplayAdapters:
            return DisplayAdapters((*_adapters(cards), BASIC_RENDERER))
        if shape is windows.Hip:
            listed = (cards[number] for number in spec.get("hip", ()))
            return windows.Hip(tuple(windows.HipCard(card["slot"], card.get("hip")) for card in listed))
        facts = {"product": "Windows 10 Pro", "release": "25H2", "build": 26200, **spec.get("host", {})}
        devices = tuple(_device(card) for card in cards if card.get("on_bus", True))
        return msgspec.structs.replace(msgspec.convert(facts, windows.Host), devices=devices)

    with mock.patch.object(windows, "ask_child", ask_child), mock.patch.object(wsl, "ask_child", ask_child):
        yield

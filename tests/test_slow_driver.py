"""A large server's driver is slow to start, which is no reason to reboot it."""

from msgspec.structs import replace

from gpudoctor.catalog.describe import describe
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import Nvidia, ProbeResult, Python
from gpudoctor.probes import drivers, nvidia
from tests.support.machines import put


def deadline_with(cards, root, monkeypatch):
    for number in range(cards):
        for name, value in {"class": "0x030200", "vendor": "0x10de", "device": "0x2330"}.items():
            put(root, f"sys/bus/pci/devices/0000:{number:02x}:00.0/{name}", value)
    monkeypatch.setattr(nvidia, "ask_driver", lambda deadline_s: nvidia.NvmlAnswer("ok", str(deadline_s)))
    monkeypatch.setattr(drivers, "ask_child", lambda script, shape, *_, **__: shape())
    return float(drivers.ask(root).nvidia_answer().detail)


def test_each_further_card_gives_the_driver_more_time(tmp_path, monkeypatch):
    assert deadline_with(1, tmp_path / "desktop", monkeypatch) == 8
    assert deadline_with(8, tmp_path / "server", monkeypatch) > 8 * 3


def test_a_server_that_times_out_is_told_about_persistence_mode(catalog):
    machine = replace(
        describe(["H100"] * 8, None, Python("3.12"), catalog),
        nvidia=Nvidia(state="unresponsive", detail="timed-out: no answer in 36 s"),
        probes=(ProbeResult("nvml", "timed-out"),),
    )
    finding = diagnose(machine, catalog)[0]

    assert finding.code == "nvidia-unresponsive"
    assert "persistence mode" in finding.fix
    assert "reboot" not in finding.fix.lower()

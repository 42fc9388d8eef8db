"""An APU's usable memory, from a synthetic /sys tree to the summary, the finding and `fit`."""

import pytest

from gpudoctor.bench.fit.card import find_card
from gpudoctor.diagnose import diagnose
from gpudoctor.diagnose.summary import summarise
from tests.support.machines import detect

SLOT = "0000:c5:00.0"
STRIX_HALO = {"pci": "1002:1586", "kfd": "gfx1151", "memory_mib": 512, "slot": SLOT}
DISCRETE = {"pci": "1002:744c", "kfd": "gfx1100", "memory_mib": 24576, "slot": SLOT}


def examine(root, catalog, card, ram_gib, limit_gib, files=None):
    """Return the machine, and the fix of its finding about the limit, if there is one."""
    files = {
        "proc/meminfo": f"MemTotal:       {ram_gib << 20} kB\nMemFree: 1 kB",
        f"sys/bus/pci/devices/{SLOT}/mem_info_gtt_total": str(limit_gib << 30),
        **(files or {}),
    }
    machine = detect({"cards": [card], "files": files}, root)
    fixes = [finding.fix for finding in diagnose(machine, catalog) if finding.code == "apu-memory-limit"]
    return machine, "".join(fixes)


def test_half_of_the_memory_is_shown_with_the_way_to_raise_it(tmp_path, catalog):
    machine, fix = examine(tmp_path, catalog, STRIX_HALO, ram_gib=128, limit_gib=64)
    assert "can use 64.0 GiB" in dict(summarise(machine, catalog))["GPU"]
    assert f"96 GiB, add ttm.pages_limit={96 * 262144} " in fix
    assert find_card(machine, catalog, None).memory_bytes == 64 << 30


def test_amds_own_module_has_another_option(tmp_path, catalog):
    _, fix = examine(tmp_path, catalog, STRIX_HALO, 128, 64, {"sys/module/amdgpu/version": "6.16.6"})
    assert "amdttm.pages_limit=" in fix


@pytest.mark.parametrize(
    ("card", "ram_gib", "limit_gib"),
    [
        (STRIX_HALO, 128, 110),
        (STRIX_HALO, 16, 8),
        (STRIX_HALO | {"memory_mib": 98304}, 32, 16),
        (DISCRETE, 128, 64),
    ],
)
def test_nothing_is_advised_where_little_would_be_gained(tmp_path, catalog, card, ram_gib, limit_gib):
    assert examine(tmp_path, catalog, card, ram_gib, limit_gib)[1] == ""

import pytest

from gpudoctor.payloads.bridge.selection import VulkanAdapter, select

RADEON = VulkanAdapter(0, "AMD Radeon RX 580 Series (RADV POLARIS10)", "1002:67df")
INTEL = VulkanAdapter(1, "Intel(R) UHD Graphics 630 (CFL GT2)", "8086:3e92")
LLVMPIPE = VulkanAdapter(2, "llvmpipe (LLVM 15.0.6, 256 bits)", "10005:0000")
SWIFTSHADER = VulkanAdapter(3, "SwiftShader Device (Subzero)", "1ae0:c0de")
ALL = [RADEON, INTEL, LLVMPIPE, SWIFTSHADER]


@pytest.mark.parametrize(
    ("card", "environ", "shown"),
    [
        (None, {}, [RADEON, INTEL]),
        ("8086:3E92", {}, [INTEL, RADEON]),
        ("1002:67df", {"GPUDOCTOR_VULKAN_DEVICE": "LLVMpipe"}, [LLVMPIPE]),
        ("1002:67df", {"GPUDOCTOR_VULKAN_DEVICE": "uhd"}, [INTEL]),
        (None, {"GPUDOCTOR_VULKAN_DEVICE": " "}, [RADEON, INTEL]),
        ("8086:3e92", {"CUDA_VISIBLE_DEVICES": "1"}, [RADEON]),
        (None, {"CUDA_VISIBLE_DEVICES": "1, 0"}, [INTEL, RADEON]),
        (None, {"CUDA_VISIBLE_DEVICES": "0,2,1"}, [RADEON]),
        (None, {"CUDA_VISIBLE_DEVICES": ""}, []),
        (None, {"CUDA_VISIBLE_DEVICES": "-1"}, []),
    ],
)
def test_choices_that_need_no_notice(card, environ, shown):
    assert select(ALL, card, environ) == (shown, None)


@pytest.mark.parametrize(
    ("adapters", "environ", "reason"),
    [
        ([], {}, "found: none"),
        ([LLVMPIPE, SWIFTSHADER], {}, "no GPU is usable"),
        (ALL, {"GPUDOCTOR_VULKAN_DEVICE": "arc"}, "GPUDOCTOR_VULKAN_DEVICE=arc"),
        (ALL, {"CUDA_VISIBLE_DEVICES": "2"}, "CUDA_VISIBLE_DEVICES=2"),
    ],
)
def test_an_unasked_fall_to_the_cpu_is_explained(adapters, environ, reason):
    shown, notice = select(adapters, None, environ)
    assert shown == []
    assert reason in notice and "only the CPU" in notice


def test_a_missing_card_is_reported_when_another_takes_its_place():
    shown, notice = select([INTEL, LLVMPIPE], "1002:67df", {})
    assert shown == [INTEL]
    assert "1002:67df" in notice and INTEL.name in notice


def test_a_card_with_two_drivers_is_one_device(tmp_path):
    amdvlk = VulkanAdapter(0, "Radeon RX 580 Series", "1002:67df", driver_version=2)
    radv = RADEON._replace(number=4, driver_version=25)
    assert select([amdvlk, radv], "1002:67df", {}, str(tmp_path)).visible == [radv]
    by_name = {"GPUDOCTOR_VULKAN_DEVICE": "580"}
    assert select([amdvlk, radv], None, by_name, str(tmp_path)).visible == [radv]


@pytest.mark.parametrize(("cards_on_the_bus", "shown"), [(1, 1), (2, 2), (0, 2)])
def test_a_driver_that_is_listed_twice_is_told_from_two_cards(tmp_path, cards_on_the_bus, shown):
    for slot in range(cards_on_the_bus):
        (tmp_path / str(slot)).mkdir()
        (tmp_path / str(slot) / "vendor").write_text("0x1002\n")
        (tmp_path / str(slot) / "device").write_text("0x67df\n")
    twins = [RADEON, RADEON._replace(number=1)]
    assert select(twins, None, {}, str(tmp_path)).visible == twins[:shown]

"""`check` sees a worse route even where no receipt says why it was taken."""

import pytest
from msgspec.structs import replace

from gpudoctor.catalog.describe import describe
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import InstalledFramework, InstalledTorch, Nvidia, Python, Startup

ON_VULKAN = Python("3.12", torch=InstalledTorch("2.13.0+cpu", "vulkan"), startup=Startup(bridge=True))


@pytest.mark.parametrize(
    ("card", "driver", "evidence"),
    [("RTX 5090", "580.95.05", "for CUDA 13"), ("RTX 3090", "418.43", "river"), ("RX 580", None, None)],
)
def test_vulkan_is_a_fallback_only_where_the_vendor_has_a_build(catalog, card, driver, evidence):
    machine = replace(
        describe([card], None, ON_VULKAN, catalog), python=ON_VULKAN, nvidia=Nvidia(driver=driver)
    )
    findings = [finding for finding in diagnose(machine, catalog) if finding.code == "build-is-fallback"]

    assert len(findings) == (1 if evidence else 0)
    for finding in findings:
        assert evidence in finding.evidence[0]
        assert "`gpudoctor install torch --upgrade`" in finding.fix


def test_a_framework_from_a_later_versions_report_is_passed_over(catalog):
    python = Python("3.12", frameworks={"future": InstalledFramework("future", "1.0", "vulkan")})
    machine = replace(describe(["RX 6700 XT"], None, python, catalog), python=python)

    assert "build-is-fallback" not in [finding.code for finding in diagnose(machine, catalog)]

"""Cards by name. The expected architectures are model-labelled."""

import pytest

from gpudoctor.catalog.describe import describe, unknown_names
from gpudoctor.catalog.names import find_gpu
from gpudoctor.diagnose import diagnose
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import InstalledTorch, Python


@pytest.mark.parametrize(
    ("name", "vendor", "arch"),
    [
        ("NVIDIA T550", "nvidia", "sm_75"),
        ("GeForce 840M", "nvidia", "sm_50"),
        ("Radeon 840M", "amd", "gfx1152"),
        ("Tesla M4", "nvidia", "sm_52"),
        ("M4", "apple", "apple-silicon"),
        ("UHD 630", "intel", None),
        ("Radeon HD 7600", "amd", None),
        ("7600", "amd", "gfx1102"),
        ("Quadro RTX 4000", "nvidia", "sm_75"),
        ("RTX 4000 SFF Ada", "nvidia", "sm_89"),
        ("RX 6750 GRE 10 GB", "amd", "gfx1032"),
        ("GeForce GTX TITAN X", "nvidia", "sm_52"),
        ("TITAN X (Pascal)", "nvidia", "sm_61"),
        ("XFX Speedster MERC 310 7900 XTX", "amd", "gfx1100"),
        ("ASUS ROG Strix GeForce RTX 3080 OC 10G", "nvidia", "sm_86"),
        ("[AMD/ATI] Cezanne [Radeon Vega Series / Radeon Vega Mobile Series] (rev c8)", "amd", "gfx90c"),
        ("NVIDIA Corporation Device [10de:2b85] (rev a1)", "nvidia", "sm_120"),
        ("Ryzen 9 7900X", "amd", "gfx1036"),
        ("Ryzen 7 5700G with Vega 8", "amd", "gfx90c"),
        ("Ryzen 7 7700X and RTX 4090", "nvidia", "sm_89"),
        ("Ryzen AI 9 HX 370", "amd", "gfx1150"),
        ("Intel(R) Core(TM) Ultra 7 258V", "intel", "lnl"),
        ("ROG Ally X", "amd", "gfx1103"),
        ("ROG Xbox Ally X", "amd", "gfx1150"),
    ],
)
def test_a_name_finds_its_card(name, vendor, arch, catalog):
    gpu = find_gpu(name, catalog)
    assert (gpu.vendor, gpu.arch) == (vendor, arch)


@pytest.mark.parametrize(
    "name",
    ["AMD T4", "NVIDIA A770", "Radeon M4", "Ryzen 5 5600X", "Ryzen 5 7500F", "Strix RX 9999", "x" * 301],
)
def test_a_name_of_no_gpu_is_refused(name, catalog):
    with pytest.raises(UsageError):
        find_gpu(name, catalog)


def test_no_generated_name_crosses_its_vendor(catalog):
    for vendor, devices in catalog.product_names.cards.items():
        for names in list(devices.values())[::5]:
            products = catalog.name_index.find(f"{vendor} {names[-1]}")
            assert {product.vendor for product in products} == {vendor}, names


@pytest.mark.parametrize(
    ("name", "backend", "causes"),
    [
        ("NVIDIA", "cpu", ["cpu-build"]),
        ("GeForce RTX 9999", "cuda", []),
        ("AMD", "cuda", ["wrong-vendor-build"]),
        ("Radeon RX 9999", "rocm", []),
        ("Intel", "xpu", []),
        ("my card", "cuda", []),
    ],
)
def test_an_unknown_card_is_diagnosed_by_its_vendor(name, backend, causes, catalog):
    targets = {"rocm": ("gfx1030",), "cuda": ("sm_86",), "xpu": ("dg2",)}.get(backend)
    python = Python("3.12", "venv", torch=InstalledTorch("2.9.0", backend, targets=targets))
    machine = describe([name], None, python, catalog, allow_unknown=True)
    assert [finding.cause for finding in diagnose(machine, catalog) if finding.severity == "error"] == causes
    assert name in unknown_names([name, "RTX 4090"], catalog).popitem()[1].message


def test_any_gpu_of_apples_is_known(catalog):
    assert unknown_names(["Apple", "Apple M99"], catalog) == {}

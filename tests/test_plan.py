import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import InstalledTorch, Nvidia, Python, Vulkan, VulkanDevice
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.requests import parse_requests

CATALOG = load_catalog()
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
# Restated here, so that the properties do not rest on the code or the data that they check.
DRIVER_FLOORS = {"11": 450, "12": 525, "13": 580}
SAFE_OVERRIDES = {
    "gfx1030": {"gfx1030", "gfx1031", "gfx1032", "gfx1034", "gfx1035", "gfx1036"},
    "gfx1100": {"gfx1100", "gfx1101", "gfx1102"},
    "gfx900": {"gfx900", "gfx902", "gfx90c"},
}


def machine_with(*gpus, os=None, python="3.12.3", driver=None, packages=None, **system):
    machine = describe(gpus, os, Python(python, packages=packages or {}), CATALOG)
    return replace(machine, nvidia=Nvidia(driver=driver), system=replace(machine.system, **system))


def machine_with_memory(memory_by_card):
    machine = machine_with(*memory_by_card)
    gpus = tuple(replace(gpu, memory_mib=memory_by_card[gpu.name]) for gpu in machine.gpus)
    return replace(machine, gpus=gpus)


def first(machine, *words, **options):
    return plan(machine, parse_requests(words, CATALOG, **options)[0], CATALOG).candidates[0].as_json()


machines = st.builds(
    lambda gpus, **rest: machine_with(*gpus, **rest),
    st.sampled_from(list(CATALOG.vendors)).flatmap(
        lambda vendor: st.lists(
            st.sampled_from([arch.name for arch in CATALOG.db.arch if arch.vendor == vendor]),
            min_size=1,
            max_size=3,
        )
    ),
    os=st.sampled_from([None, None, "windows", "wsl"]),
    python=st.sampled_from([f"3.{minor}.2" for minor in range(8, 16)]),
    driver=st.sampled_from(["418.87", "470.256.02", "535.183.01", "570.86.16", "580.95.05", "615.20"]),
    glibc=st.sampled_from(["2.17", "2.28", "2.35", "2.42"]),
)


def check_candidate(candidate, machine):
    build, env = candidate.build, candidate.startup.defaults
    for gpu in candidate.gpus:
        if candidate.backend == "cuda":
            card = int(gpu.arch[3:])
            assert any(card // 10 == int(t[3:]) // 10 and card >= int(t[3:]) for t in build.targets)
            assert int(machine.nvidia.driver[:3]) >= DRIVER_FLOORS[build.line.runtime[:2]]
        elif OVERRIDE in env:
            runs_as = gfx.from_override(env[OVERRIDE])
            assert runs_as in build.targets
            assert gpu.arch in SAFE_OVERRIDES[runs_as] or (build.line.name == "rocm5.2" and candidate.risk)
        elif build.targets:
            assert gpu.arch in build.targets
        if candidate.backend == "rocm":
            assert gpu.arch not in ("gfx803", "gfx1033")
        if "amd.com" in build.line.index:
            assert f"device-{gpu.arch}" in candidate.pins[0].extras
            assert OVERRIDE not in env


@settings(max_examples=250)
@given(machine=machines)
def test_no_candidate_lacks_the_cards_code_or_exceeds_its_driver(machine, live_catalog):
    result = plan(machine, Request(companions=("torchvision",)), live_catalog)
    for route in result.routes:
        for candidate in route:
            check_candidate(candidate, machine)
        assert all(Requirement(text) for text in route[0].as_json()["requirements"])
    routes = [candidate.build.route.name for candidate in result.candidates]
    assert len(set(routes)) == len(routes) <= 5
    assert "cpu" not in routes[:-1]
    assert all(rejection.reason for rejection in result.rejected)


@pytest.mark.parametrize("arch", CATALOG.archs)
def test_what_the_planner_installs_the_diagnosis_accepts(arch, live_catalog):
    machine = machine_with(arch, python="3.10.12", driver="580.95.05")
    for candidate in plan(machine, Request(), live_catalog).candidates[:-1]:
        check_candidate(candidate, machine)
        build = candidate.build
        version = f"{build.release}+rocm10.3.0a20261201" if build.is_nightly else build.pin(build.release)
        torch = InstalledTorch(version, candidate.backend, build.line.runtime)
        after = replace(machine, python=Python("3.10.12", torch=torch, startup=candidate.startup))
        assert [finding for finding in diagnose(after, live_catalog) if finding.severity == "error"] == []


def test_a_pinned_torch_brings_matched_companions():
    candidate = first(machine_with("RX 6700 XT"), "torch==2.9.1", "torchaudio", "torchvision")
    assert candidate["requirements"] == [
        "torch==2.9.1+rocm6.4", "torchvision==0.24.1+rocm6.4", "torchaudio==2.9.1+rocm6.4", "pytorch-triton-rocm",
        "numpy",
    ]  # fmt: skip
    assert candidate["env"] == {OVERRIDE: "10.3.0"}


def test_an_installed_companion_comes_along():
    machine = machine_with("GTX 1080 Ti", packages={"torchvision": "0.20.1"})
    assert first(machine)["requirements"][:2] == ["torch==2.14.1+cu126", "torchvision==0.29.1+cu126"]


@pytest.mark.parametrize(
    ("word", "torch"),
    [
        ("torch==2.9.0", "torch==2.9.0+cu130"),
        ("torch==2.9.1+cu126", "torch==2.9.1+cu126"),
        ("PyTorch<2.6", "torch==2.5.1+cu124"),
        ("torchvision==0.23.0", "torch==2.8.0+cu128"),
    ],
)
def test_versions_are_honoured(word, torch):
    assert first(machine_with("RTX 4090"), word)["requirements"][0] == torch


def test_old_torch_gets_numpy_1():
    assert first(machine_with("RTX 3090"), "torch==2.2.2")["requirements"][-1] == "numpy<2"


@pytest.mark.parametrize(
    ("macos", "torch"), [("12.6", "2.4.1"), ("13.5", "2.8.0"), ("14.2", "2.14.1"), ("26.0", "2.16.0")]
)
def test_metal_follows_the_macos_version(macos, torch):
    candidate = first(machine_with("Apple M1", macos=macos))
    assert (candidate["backend"], candidate["requirements"][0]) == ("mps", f"torch=={torch}")


def test_an_old_radeon_on_windows_gets_directml():
    assert first(machine_with("RX 580", os="windows"))["requirements"][:3] == [
        "torch==2.4.1+cpu", "torchvision==0.19.1+cpu", "torch-directml==0.2.5.dev240914",
    ]  # fmt: skip


@pytest.mark.parametrize(("os_name", "expected"), [("windows", {"AMD_ENABLE_LLPC": "1"}), ("linux", {})])
def test_amds_windows_driver_gets_its_other_shader_compiler_for_vulkan(os_name, expected):
    machine = machine_with("RX 5700 XT")
    machine = replace(machine, system=replace(machine.system, os=os_name))
    assert first(machine, backend="vulkan")["env"] == expected


@pytest.mark.parametrize(("value", "masked"), [("1", True), ("0", False), ("", False)])
def test_a_device_number_that_the_bridge_cannot_honour_is_masked(value, masked):
    machine = replace(machine_with("RX 580"), variables={"CUDA_VISIBLE_DEVICES": value})
    assert bool(first(machine)["masks"]) == masked


@pytest.mark.parametrize(
    ("cards", "chosen"),
    [
        ({"Tesla P40": 24000, "RTX 5080": 16000}, "RTX 5080"),
        ({"MI50": 32000, "RTX 4090": 24000}, "RTX 4090"),
        ({"GTX 1650": 4000, "RX 7900 XTX": 24000}, "RX 7900 XTX"),
        ({"GT 710": 2000, "Radeon 780M": 512}, "Radeon 780M"),
        ({"RX 580": 8000, "Radeon 610M": 512}, "RX 580"),
    ],
)
def test_the_better_card_is_chosen(cards, chosen):
    assert first(machine_with_memory(cards))["gpus"] == [chosen]


@pytest.mark.parametrize(
    ("behind", "cards", "chosen"),
    [
        ("rocm", {"GTX 1650": 4000, "RX 7900 XTX": 24000}, "RX 7900 XTX"),
        ("xpu", {"GTX 1650": 4000, "Arc A770": 16000}, "Arc A770"),
        ("cuda", {"RX 6400": 4000, "RTX 4090": 24000}, "RTX 4090"),
        ("rocm", {"Tesla P40": 24000, "RX 7800 XT": 16000}, "RX 7800 XT"),
    ],
)
def test_a_card_does_not_lose_because_another_vendor_has_a_newer_torch(behind, cards, chosen):
    catalog = catalog_where_backend_stops(behind, "<2.14")
    assert [gpu.name for gpu in plan(machine_with_memory(cards), Request(), catalog).cards] == [chosen]


def catalog_where_backend_stops(backend, specifier):
    lines = []
    for line in CATALOG.db.line:
        route = CATALOG.routes[line.route]
        spans = line.span
        if (route.framework, route.backend) == ("torch", backend):
            spans = tuple(replace(span, release=f"{span.release},{specifier}") for span in spans)
        lines.append(replace(line, span=spans))
    return Catalog(replace(CATALOG.db, line=tuple(lines)), CATALOG.origin, CATALOG.directory)


def test_an_override_for_one_gpu_is_masked_too():
    variables = {f"{OVERRIDE}_1": "10.3.0"}
    assert first(replace(machine_with("RX 9070"), variables=variables))["masks"] == variables


def test_a_later_companion_that_no_longer_pins_torch():
    candidate = first(machine_with("RTX 4090"), "torch==2.14.1", "torchvision==0.29.2")
    assert candidate["requirements"][:2] == ["torch==2.14.1+cu130", "torchvision==0.29.2+cu130"]


def test_a_backend_picks_its_vendors_card():
    assert first(machine_with("RTX 4090", "RX 7600"), backend="rocm")["gpus"] == ["RX 7600"]


def test_a_software_device_gets_the_release_that_a_card_would():
    lavapipe = VulkanDevice("llvmpipe", "10005:0000", "cpu", "1.3")
    machine = replace(
        machine_with(),
        vulkan=Vulkan("ok", devices=(lavapipe,)),
        variables={"GPUDOCTOR_VULKAN_DEVICE": "llvm"},
    )
    assert first(machine, backend="vulkan")["name"] == first(machine_with("RX 580"))["name"]


def test_rejections_say_why():
    rejected = plan(machine_with("GTX 1080 Ti"), parse_requests([], CATALOG)[0], CATALOG).rejected
    assert ("cu130, cu132, cu134", "It has no code for sm_61.") in [(r.name, r.reason) for r in rejected]


def test_a_line_that_has_a_candidate_is_ruled_out_only_past_it():
    result = plan(machine_with("RX 580"), parse_requests(["torch<=2.14.1"], CATALOG)[0], CATALOG)
    assert [r.name for r in result.rejected if r.backend == "cpu"] == ["cpu after 2.14.1"]


@pytest.mark.parametrize(
    "word", ["pandas", "torch=2.9", "torch[cuda]", "torch @ https://example.org/t.whl", ""]
)
def test_a_bad_request_is_refused(word):
    with pytest.raises(UsageError):
        parse_requests([word], CATALOG)[0]

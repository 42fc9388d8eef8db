"""Hiding the cards that a build cannot use. `tests/real_runtimes` checks the same rules against the real HIP."""

import json
import subprocess
import venv

import pytest
from msgspec.structs import replace

from gpudoctor.diagnose import diagnose
from gpudoctor.environment.hook import is_outdated, write_hook
from gpudoctor.model.machine import InstalledTorch, Startup
from gpudoctor.model.request import Request
from gpudoctor.payloads import hiding
from gpudoctor.payloads.hiding import CUDA, HIP, ROCR
from gpudoctor.plan import plan
from gpudoctor.plan.variables import OVERRIDE, script_variables
from gpudoctor.plan.visibility import visible_gpus
from tests.support.machines import detect, put

IGPU = {"pci": "1002:164e", "kfd": "gfx1036"}
NEW_IGPU = {"pci": "1002:1902", "kfd": "gfx1153"}
RX_580 = {"pci": "1002:67df", "kfd": "gfx803"}
RX_6700 = {"pci": "1002:73df", "kfd": "gfx1031"}
RX_7900 = {"pci": "1002:744c", "kfd": "gfx1100"}
GTX_1080_TI = {"pci": "10de:1b06", "capability": [6, 1], "memory_mib": 11264}
RTX_3090 = {"pci": "10de:2204", "capability": [8, 6], "memory_mib": 24576}
ROCM_7_2 = InstalledTorch("2.14.1+rocm7.2", "rocm", "7.2")


@pytest.fixture
def machine_with(tmp_path_factory):
    def make(*cards, **spec):
        return detect({"cards": list(cards), **spec}, tmp_path_factory.mktemp("root"))

    return make


def with_python(machine, **fields):
    return replace(machine, python=replace(machine.python, **fields))


def candidate_of(machine, catalog, line=None, **request):
    candidates = plan(machine, Request(**request), catalog).candidates
    return next(candidate for candidate in candidates if line in (None, candidate.build.line.name))


def shown(machine, variables):
    return [gpu.indices[0] for gpu in visible_gpus("amd", machine.gpus, variables).gpus]


def errors_of(machine, catalog):
    return [finding for finding in diagnose(machine, catalog) if finding.severity == "error"]


@pytest.mark.parametrize(
    ("variables", "cards"),
    [
        ({HIP: " 1"}, []),
        ({HIP: "0, 1"}, [0]),
        ({HIP: "01"}, []),
        ({HIP: "1,1,0"}, [1, 0]),
        ({HIP: "GPU-8a1c2f90"}, []),
        ({ROCR: "0, 1"}, [0, 1]),
        ({ROCR: "01"}, [1]),
        ({ROCR: "1,1,0"}, [1]),
        ({ROCR: "1,2", CUDA: "1"}, [2]),
        ({HIP: "1", CUDA: ""}, [1]),
    ],
)
def test_lists_are_read_as_the_real_runtime_reads_them(machine_with, variables, cards):
    assert shown(machine_with(IGPU, RX_7900, RX_7900), variables) == cards


RUN_SCENARIOS = """
import json, os, subprocess, sys

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
def in_child(*flags, **options):
    return json.loads(subprocess.check_output([sys.executable, *flags, "-c", SHOW], **options))

name, value = sys.argv[1:]
seen = {"launcher": in_child(env={**os.environ, name: value})}
os.environ[name] = value
seen["script"] = dict(os.environ)
seen["script, for the runtime"] = in_child("-S")
seen["script's child"] = in_child()
print(json.dumps(seen))
"""


@pytest.fixture(scope="module", params=[HIP, ROCR])
def python(request, tmp_path_factory):
    """A Python whose hook hides the first of three cards through one of AMD's variables."""
    prefix = tmp_path_factory.mktemp("venv")
    venv.create(prefix, symlinks=True)
    site_packages = next(prefix.glob("lib/*/site-packages"))
    startup = Startup({request.param: "1,2"}, yields={request.param: (ROCR, HIP, CUDA)})
    write_hook(prefix / "bin/python", site_packages, {"torch": startup})
    return prefix / "bin/python"


def run(python, code, *arguments, **variables):
    done = subprocess.run([python, "-c", code, *arguments], env=variables, capture_output=True, check=True)
    assert done.stderr == b""
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("name", "value", "cards"),
    [
        (CUDA, "", []),
        (CUDA, "-1", []),
        (CUDA, "0", [1]),
        (CUDA, "1", [2]),
        (CUDA, "1,0", [2, 1]),
        (CUDA, "5", []),
        (CUDA, "1,2", [1, 2]),  # only the machine's own numbers can be meant
        (HIP, "0", [0]),
        (HIP, "2", [2]),
        (ROCR, "1", [1]),
    ],
)
def test_a_choice_means_the_same_wherever_it_is_made(python, machine_with, name, value, cards):
    machine = machine_with(IGPU, RX_7900, RX_7900)
    seen = run(python, RUN_SCENARIOS, name, value)
    seen["shell"] = run(python, "import json, os; print(json.dumps(dict(os.environ)))", **{name: value})
    assert {place: shown(machine, seen[place]) for place in seen} == dict.fromkeys(seen, cards)


def test_a_script_can_take_its_choice_back(python, machine_with):
    code = f"""
import json, os
from unittest import mock
os.environ["{CUDA}"] = ""
del os.environ["{CUDA}"]
with mock.patch.dict(os.environ, {CUDA}="1"):
    pass
print(json.dumps(dict(os.environ)))
"""
    assert shown(machine_with(IGPU, RX_7900, RX_7900), run(python, code)) == [1, 2]


@pytest.mark.parametrize(
    ("cards", "variables"),
    [
        ((IGPU, RX_7900), {HIP: "1"}),
        ((RX_7900, NEW_IGPU), {HIP: "0"}),
        ((NEW_IGPU, RX_7900), {ROCR: "1"}),
        ((RX_580, RX_7900), {ROCR: "1"}),
    ],
)
def test_a_card_that_the_runtime_may_skip_is_hidden_before_it_is_skipped(
    machine_with, catalog, cards, variables
):
    assert candidate_of(machine_with(*cards), catalog).env == variables


def test_a_readmes_first_gpu_does_not_choose_the_igpu(machine_with, catalog):
    machine = machine_with(IGPU, RX_7900, env={CUDA: "0"})
    candidate = candidate_of(machine, catalog)
    assert ([gpu.arch for gpu in candidate.gpus], candidate.startup.masks) == (["gfx1100"], {})
    assert shown(machine, script_variables(machine, candidate.startup)) == [1]


def test_check_names_the_users_variable_when_it_picks_no_visible_card(machine_with, catalog):
    machine = machine_with(RX_7900, IGPU)
    machine = with_python(machine, torch=ROCM_7_2, startup=candidate_of(machine, catalog, "rocm7.2").startup)
    (error,) = errors_of(replace(machine, variables={CUDA: "1"}), catalog)
    assert error.title == f"{CUDA}='1' hides every GPU"


def test_switching_the_igpu_off_keeps_the_card_and_its_override(machine_with, catalog):
    startup = candidate_of(machine_with(IGPU, RX_6700), catalog, "rocm7.2").startup
    machine = with_python(machine_with(RX_6700), torch=ROCM_7_2, startup=startup)
    assert script_variables(machine, startup) == {OVERRIDE: "10.3.0"}
    assert errors_of(machine, catalog) == []


def test_the_first_releases_hook_is_idle_once_the_igpu_is_off(machine_with, catalog):
    slots = {"0000:03:00.0": IGPU["pci"], "0000:04:00.0": RX_7900["pci"]}
    startup = Startup({HIP: "1"}, yields={HIP: (ROCR, HIP, CUDA)}, slots=slots)
    assert errors_of(with_python(machine_with(RX_7900), torch=ROCM_7_2, startup=startup), catalog) == []


def test_on_windows_a_stale_number_is_fixed_by_installing(machine_with, catalog):
    machine = with_python(machine_with(RX_7900), torch=ROCM_7_2, startup=Startup({HIP: "1"}))
    machine = replace(machine, system=replace(machine.system, os="windows"))
    fixes = {error.code: error.fix for error in errors_of(machine, catalog)}
    assert fixes["gpu-index-out-of-range"] == "gpudoctor install torch"


@pytest.mark.parametrize(
    ("now", "numbers"), [("abc", "2"), ("bc", "1"), ("c", ""), ("cab", "0"), ("acxc", "1,3"), ("", "2")]
)
def test_the_cards_are_found_again_when_others_come_or_go(now, numbers):
    assert hiding.renumber("2", list("abc"), list(now)) == numbers


def test_the_hook_counts_only_the_cards_that_can_be_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(hiding, "_TOPOLOGY", str(tmp_path / "nodes"))
    monkeypatch.setattr(hiding, "_RENDER_NODES", str(tmp_path))
    put(tmp_path, "nodes/0/properties", "simd_count 0")
    for node, device in ((2, 0x164E), (3, 0x67DF), (10, 0x744C)):
        properties = f"simd_count 4\nvendor_id 4098\ndevice_id {device}\ndrm_render_minor {128 + node}"
        put(tmp_path, f"nodes/{node}/properties", properties)
    put(tmp_path, "renderD130")
    put(tmp_path, "renderD138")
    assert hiding.read_card_order() == ["1002:164e", "1002:744c"]


def test_an_rx_580_rules_out_the_rocm_that_it_stops(machine_with, catalog):
    machine = machine_with(RX_7900, RX_580)
    lines = {
        candidate.build.line.name for route in plan(machine, Request(), catalog).routes for candidate in route
    }
    assert {"amd10.2.0", "rocm6.4"} <= lines
    assert not lines & {"rocm7.0", "rocm7.1", "rocm7.2"}

    (error,) = errors_of(with_python(replace(machine, variables={HIP: "0"}), torch=ROCM_7_2), catalog)
    assert (error.code, "RX 580" in error.evidence[0]) == ("torch-known-bad-build", True)


@pytest.mark.parametrize(
    ("variables", "codes"),
    [({}, []), ({HIP: "0"}, []), ({ROCR: "1"}, []), ({HIP: "1"}, ["gpu-index-out-of-range"])],
)
def test_a_later_rocm_skips_an_rx_580_and_renumbers(machine_with, catalog, variables, codes):
    torch = InstalledTorch("2.15.0+rocm10.2.0", "rocm", "10.2", ("gfx1100",))
    machine = with_python(machine_with(RX_580, RX_7900, env=variables), torch=torch)
    assert [finding.code for finding in diagnose(machine, catalog) if finding.severity != "info"] == codes


def test_an_rx_580_that_the_kernel_does_not_offer_stops_nothing(machine_with, catalog):
    machine = machine_with(RX_7900, {"pci": RX_580["pci"]})
    assert candidate_of(machine, catalog, "rocm7.2").env == {}


@pytest.mark.parametrize(
    ("variables", "upgrade", "line"),
    [({}, False, "cu130"), ({}, True, "cu126"), ({CUDA: "0,1"}, False, "cu126")],
)
def test_the_installed_build_is_kept_beside_a_lesser_card(machine_with, catalog, variables, upgrade, line):
    machine = machine_with(
        GTX_1080_TI, RTX_3090, nvidia={"driver": "580.95.05", "cuda": 13000}, env=variables
    )
    machine = with_python(machine, torch=InstalledTorch("2.13.0+cu130", "cuda", "13.0"))
    candidate = candidate_of(machine, catalog, upgrade=upgrade)
    assert candidate.build.line.name == line
    assert candidate.env == ({CUDA: machine.gpus[1].uuid} if line == "cu130" else {})


@pytest.mark.parametrize(
    ("added", "codes"),
    [
        ({"torchvision": "0.29.2+rocm10.2.0"}, ["companion-without-kernels"]),
        ({"torchvision": "0.29.2"}, ["companion-without-kernels"]),
        ({"torchvision": "0.29.2+rocm10.2.0", "amd-torchvision-device-gfx1100": "0.29.2"}, []),
        ({"torchvision": "0.29.2a0+8f3c1d2"}, []),
    ],
)
def test_a_later_torchvision_needs_its_kernels(machine_with, catalog, added, codes):
    torch = InstalledTorch("2.15.0+rocm10.2.0", "rocm", "10.2", ("gfx1100",))
    packages = {"amd-torch-device-gfx1100": torch.version, "rocm-sdk-device-gfx1100": "10.2.0", **added}
    machine = with_python(machine_with(RX_7900), torch=torch, packages=packages)
    assert [error.code for error in errors_of(machine, catalog)] == codes


def test_installing_again_renews_an_earlier_releases_hook(world):
    world.has("gfx1036", "RX 7900 XTX")
    world.publish_amd(targets=["gfx1100"])
    world.make_venv()
    world.install()
    assert not world.install()["changed"]

    (world.site_packages / "_gpudoctor/hiding.py").unlink()
    (world.site_packages / "_gpudoctor/__init__.py").write_text("def start(): pass\n")
    assert world.install()["changed"]
    assert not is_outdated(world.site_packages, Startup(yields={HIP: ()}))

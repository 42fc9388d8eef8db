"""gpudoctor's model of HIP, and its start-up hook, against AMD's real ROCr and HIP."""

import functools
import sys
import venv

import msgspec
import pytest
import tomli_w

from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.environment.hook import write_hook
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Request
from gpudoctor.payloads.hiding import CUDA, HIP, ROCR
from gpudoctor.plan import plan
from gpudoctor.plan.visibility import visible_gpus
from tests.real_runtimes.support import GPUDOCTOR, HERE, error_codes, on_machine, read_json, runtime_file
from tests.support.machines import put

pytestmark = pytest.mark.real_runtime

ROCM = HERE / "rocm"
THREE_CARDS = "igpu-then-two-7900xtx"
FIRST = "02:gfx1100"
SECOND = "03:gfx1100"
UUID = "GPU-5111d0000000000{}".format

DETECT = """
import msgspec
from gpudoctor import probes
from gpudoctor.db.load import load_catalog
print(msgspec.json.encode(probes.detect(None, load_catalog())).decode())
"""
LIST_FOR_EACH = """
import json, os, subprocess, sys
for variables in json.loads(sys.argv[1]):
    subprocess.run(sys.argv[2:], env=os.environ | variables, check=True)
"""
LISTS = ("2,1", "", "-1", "5,1", "1,5,0", " 1", "0, 1", "01", "1,1,0", "all", "1x")
UUID_LISTS = (f"{UUID(3)},{UUID(2)}", f"{UUID(2)},0", f"{UUID(9)},1", "GPU-5111d", "GPU-XX", UUID(2).upper())
SETTINGS = [
    {},
    *({name: value} for name in (HIP, ROCR) for value in (*LISTS, *UUID_LISTS)),
    {CUDA: ""},
    {CUDA: "1"},
    {CUDA: "GPU-8a1c2f90-1111-2222-3333-444455556666"},
    {HIP: "", CUDA: "1"},
    {HIP: "1", CUDA: ""},
    {ROCR: "1,2", CUDA: "1"},
    {ROCR: "1", HIP: "1"},
    {ROCR: "1,2", HIP: UUID(3)},
    {"GPU_DEVICE_ORDINAL": "1"},
]


@pytest.fixture(params=["6.3", "7.2"])
def with_hip(request):
    """The program that runs a command with one release of HIP."""
    return runtime_file(f"with-hip-{request.param}", "rocm" if request.param == "6.3" else "rocm7")


def with_rocm(machine, *command, file=ROCM / "machines.toml"):
    runtime_file("fake_kfd.so", "rocm")
    return on_machine(machine, sys.executable, ROCM / "with_rocm.py", *command, file=file)


def hip_devices(machine, with_hip, python=sys.executable, **options):
    done = with_rocm(machine, with_hip, python, ROCM / "hip_devices.py", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@functools.cache
def detect(machine):
    return msgspec.convert(read_json(with_rocm(machine, sys.executable, "-c", DETECT)), Machine)


@pytest.fixture
def install(tmp_path, catalog):
    """Gives a venv the metadata of a line's torch, and the hook that is planned for it on a machine."""

    def make(machine, line):
        routes = plan(detect(machine), Request(), catalog).routes
        candidate = next(each for route in routes for each in route if each.build.line.name == line)
        version = candidate.build.pin(candidate.build.release)
        return make_environment(tmp_path, version, candidate.startup)

    return make


def make_environment(prefix, version, startup=None):
    venv.create(prefix, symlinks=True)
    site_packages = next(prefix.glob("lib/*/site-packages"))
    put(site_packages, f"torch-{version}.dist-info/METADATA", f"Name: torch\nVersion: {version}")
    put(site_packages, "torch/version.py", f"__version__ = {version!r}")
    if startup:
        write_hook(prefix / "bin/python", site_packages, {"torch": startup})
    return prefix / "bin/python"


def check(machine, python):
    return error_codes(read_json(with_rocm(machine, *GPUDOCTOR, "check", "--json", "--python", python)))


def test_the_model_shows_the_cards_that_hip_shows(with_hip):
    settings = msgspec.json.encode(SETTINGS).decode()
    list_devices = (with_hip, sys.executable, "-IS", ROCM / "hip_devices.py")
    done = with_rocm(THREE_CARDS, sys.executable, "-c", LIST_FOR_EACH, settings, *list_devices)
    for variables, line in zip(SETTINGS, done.stdout.splitlines(), strict=True):
        shown = visible_gpus("amd", detect(THREE_CARDS).gpus, variables).gpus
        assert [f"{gpu.slot[5:7]}:{gpu.arch}" for gpu in shown] == line.split(), variables


@pytest.mark.parametrize("machine", [THREE_CARDS, "new-igpu-then-two-7900xtx"])
def test_a_choice_means_the_same_in_a_shell_a_script_and_a_launcher(with_hip, install, machine):
    python = install(machine, "amd10.2.0")
    expected = {
        "UNRELATED=1": [FIRST, SECOND],
        f"{CUDA}=": [],
        f"{CUDA}=0": [FIRST],
        f"{CUDA}=1": [SECOND],
        f"{CUDA}=1,0": [SECOND, FIRST],
        f"{CUDA}=5": [],
        f"{HIP}={UUID(3)}": [SECOND],
        f"{ROCR}=1": [FIRST],
    }
    for setting, cards in expected.items():
        done = with_rocm(machine, sys.executable, ROCM / "in_each_place.py", setting, with_hip, python)
        assert read_json(done) == dict.fromkeys(("shell", "script", "launcher"), cards), setting


def test_the_card_and_its_override_outlast_the_igpu(with_hip, install):
    python = install("vega-igpu-then-6700xt", "rocm7.2")
    assert hip_devices("vega-igpu-then-6700xt", with_hip, python) == ["02:gfx1030"]
    assert hip_devices("6700xt-alone", with_hip, python) == ["01:gfx1030"]
    assert check("6700xt-alone", python) == []


def test_an_rx_580_stops_rocm_7_2_as_check_says(tmp_path):
    with_hip = runtime_file("with-hip-7.2", "rocm7")
    python = make_environment(tmp_path, "2.14.1+rocm7.2")
    assert hip_devices("rx580-then-7900xtx", with_hip, python) == []
    assert "torch-known-bad-build" in check("rx580-then-7900xtx", python)


def test_the_rocm_6_that_is_planned_beside_an_rx_580_gets_the_newer_card(install):
    python = install("rx580-then-7900xtx", "rocm6.3")
    assert hip_devices("rx580-then-7900xtx", runtime_file("with-hip-6.3", "rocm"), python) == [FIRST]
    assert check("rx580-then-7900xtx", python) == []


def test_hip_lists_every_architecture_that_the_data_says_it_always_lists(with_hip, live_catalog, tmp_path):
    patterns = live_catalog.db.hip_numbering.archs
    machines = {}
    for arch in live_catalog.db.arch:
        if matches_any(arch.name, patterns):
            card = {"name": arch.name, "pci": f"1002:{arch.pci[0][:4]}", "arch": arch.name}
            machines[arch.name] = {"gpu": [card]}
    file = tmp_path / "machines.toml"
    file.write_text(tomli_w.dumps(machines))
    listed = {name: hip_devices(name, with_hip, file=file) for name in machines}
    assert listed == {name: [f"01:{name}"] for name in machines}

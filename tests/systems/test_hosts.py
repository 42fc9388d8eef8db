"""The readers of what Windows, WSL and macOS say, on text and stand-ins in those systems' formats."""

import ctypes
from types import SimpleNamespace

import pytest

from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Gpu, Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.pythons import better_python
from gpudoctor.probes import adapters, detect, origins, wsl
from gpudoctor.probes.children import ask_directx, ask_hip, ask_nvidia
from tests.support import machines
from tests.support.machines import put


@pytest.mark.parametrize(
    ("windows", "nvidia"),
    [("32.0.15.6094", "560.94"), ("31.0.15.3623", "536.23"), ("32.0.16.1062", "610.62"), ("32.0.15.700", "507.00"),
     ("27.21.14.5638", "456.38"), ("", None), ("10.0.26100", None)],
)  # fmt: skip
def test_nvidias_number_for_a_windows_driver(windows, nvidia):
    assert adapters.nvidia_number(windows) == nvidia


@pytest.mark.parametrize(
    ("release", "edition", "expected"),
    [
        ("26.8.1", "AMD Software: Adrenalin Edition", ("26.8.1", "Adrenalin")),
        ("25.Q3.1", "", ("25.Q3.1", "PRO")),
        ("25.10.2", "AMD Software: PRO Edition", ("25.10.2", "PRO")),
        ("\x1b[2J", "", ("32.0.1.1", None)),
        (None, "Adrenalin", ("32.0.1.1", None)),
    ],
)
def test_amds_number_and_edition(release, edition, expected):
    gpu = adapters.with_amd_release(Gpu("Radeon", "amd", driver_version="32.0.1.1"), release, edition)
    assert (gpu.driver_version, gpu.driver_edition) == expected


def test_wmics_list_without_remote_stopped_and_driverless_adapters():
    def record(name, device, code=0):
        fields = f"AdapterRAM=4293918720|ConfigManagerErrorCode={code}|DriverVersion=30.0.15.1215|Name={name}"
        return f"{fields}|PNPDeviceID={device}||".replace("|", "\n\n")

    listing = "".join(
        [
            record(
                "Microsoft Remote Display DisplayAdapter",
                r"SWD\REMOTEDISPLAYENUM\RDPIDD_INDIRECTDISPLAY&amp;SESSIONID_1",
            ),
            record("Parsec Virtual Display DisplayAdapter", r"ROOT\DISPLAY\0000"),
            record("Microsoft Basic Display DisplayAdapter", r"PCI\VEN_1002&amp;DEV_164E"),
            record("Intel(R) UHD Graphics 630", r"PCI\VEN_8086&amp;DEV_3E92", 22),
            record("NVIDIA GeForce GTX 1080", r"PCI\VEN_10DE&amp;DEV_1B80&amp;SUBSYS_00000000&amp;REV_A1\0"),
        ]
    )
    # AdapterRAM stops at 4 GB, so the memory stays unknown.
    assert list(wsl.video_controllers(listing)) == [
        adapters.DisplayAdapter("NVIDIA GeForce GTX 1080", "10de:1b80", None, "30.0.15.1215")
    ]


def test_dxcore_is_read_through_its_tables_of_methods():
    alive, pointer, number = [], ctypes.c_void_p, ctypes.c_uint32
    properties = {
        1: bytes([0xEC, 3, 0x41, 0x79, 0, 0, 32, 0]), 2: b"Radeon 8060S\0", 3: b"\x02\x10\0\0\x86\x15" + bytes(10),
        7: (96 << 30).to_bytes(8, "little"), 11: b"\1", 12: b"\1",
    }  # fmt: skip

    def interface(methods):
        table = (pointer * 8)()
        for slot, (shapes, function) in methods.items():
            alive.append(method := ctypes.CFUNCTYPE(ctypes.c_int32, pointer, *shapes)(function))
            table[slot] = ctypes.cast(method, pointer)
        alive.extend((table, made := pointer(ctypes.addressof(table))))
        return ctypes.addressof(made)

    def give(address, value):
        pointer.from_address(address).value = value
        return 0

    def copy(_, key, size, out):
        ctypes.memmove(out, properties[key], size)
        return 0

    adapter = interface(
        {
            6: ((number, ctypes.c_size_t, pointer), copy),
            7: ((number, pointer), lambda _, key, out: give(out, len(properties[key]))),
        }
    )
    listing = interface(
        {3: ((number, pointer, pointer), lambda *a: give(a[-1], adapter)), 4: ((), lambda _: 1)}
    )
    factory = interface({3: ((number, pointer, pointer, pointer), lambda *a: give(a[-1], listing))})
    library = SimpleNamespace(
        DXCoreCreateAdapterFactory=lambda _, out: give(ctypes.addressof(out._obj), factory)
    )

    assert list(ask_directx.from_dxcore(library)) == [
        {"name": "Radeon 8060S", "pci_id": "1002:1586", "memory_mib": 98304, "version": "32.0.31041.1004",
         "integrated": True}
    ]  # fmt: skip


def test_hips_target_is_found_wherever_its_structure_has_it():
    def count(out):
        out._obj.value = 1

    hip = SimpleNamespace(
        hipGetDeviceCount=count,
        hipDeviceGetPCIBusId=lambda out, size, index: setattr(out, "value", b"0000:C3:00.0"),
        hipGetDeviceProperties=lambda out, index: setattr(
            out, "raw", b"Radeon" + bytes(390) + b"gfx90c:xnack-"
        ),
    )
    assert ask_hip.cards(hip) == [{"slot": "0000:c3:00.0", "arch": "gfx90c"}]


def test_a_name_that_nvml_garbles_is_only_unknown(monkeypatch):
    monkeypatch.setattr("pynvml.nvmlDeviceGetName", lambda handle: b"\xf8\x95\xa0\x81".decode())
    assert ask_nvidia.attempt("nvmlDeviceGetName", "handle") is None


def test_variables_set_for_powershell_and_cmd(tmp_path):
    profile = tmp_path / "ada/Documents/WindowsPowerShell/Microsoft.PowerShell_profile.ps1"
    profile.parent.mkdir(parents=True)
    profile.write_bytes("# mine\r\n$Env:HIP_VISIBLE_DEVICES = '1'\r\n".encode("utf-16"))
    put(tmp_path, "venv/Scripts/activate.bat", 'set "HIP_VISIBLE_DEVICES=0"\r\nset "HIP_VISIBLE_DEVICES=1"')
    found = origins.probe(tmp_path, {"HIP_VISIBLE_DEVICES": "1"}, {"USERPROFILE": "/ada"}, "/venv")
    assert found["HIP_VISIBLE_DEVICES"] == (
        "/venv/Scripts/activate.bat:2",
        f"/{profile.relative_to(tmp_path)}:2",
    )


def test_a_mac_that_tells_nothing_is_not_taken_to_have_no_gpu(tmp_path):
    assert detect(None, load_catalog(), tmp_path, "darwin").probes[0].status == "failed"


def test_another_system_is_refused(tmp_path):
    with pytest.raises(GpuDoctorError, match="cannot examine a freebsd14 machine"):
        detect(None, load_catalog(), tmp_path, "freebsd14")


@pytest.mark.parametrize(
    ("os", "gpu", "cpu", "backends"),
    [
        ("windows", "RX 9070 XT", "x86_64", "rocm directml vulkan cpu"),
        ("windows", "RX 580", "x86_64", "directml vulkan cpu"),
        ("windows", "Steam Deck", "x86_64", "directml vulkan cpu"),
        ("windows", "Iris Xe", "x86_64", "directml vulkan cpu"),
        ("wsl", "RX 7800 XT", "x86_64", "rocm rocm directml vulkan cpu"),
        ("wsl", "RX 7600", "x86_64", "directml vulkan cpu"),
        ("macos", "M3 Max", "aarch64", "mps vulkan cpu"),
        ("macos", None, "aarch64", "mps vulkan cpu"),
        (None, "GH200", "aarch64", "cuda cuda cpu"),
        (None, "H200", "x86_64", "cuda cuda vulkan cpu"),
        (None, "Thor", "aarch64", "cuda cpu"),
    ],
)
def test_the_ranking_of_a_described_machine(os, gpu, cpu, backends, catalog):
    machine = describe([gpu] if gpu else [], os, Python("3.12.3", cpu="x86_64"), catalog)
    ranked = [candidate.backend for candidate in plan(machine, Request(), catalog).candidates]
    assert (machine.system.cpu, machine.python.cpu, ranked) == (cpu, None, backends.split())


def test_the_plan_says_what_directml_costs_and_how_to_select_it(catalog):
    machine = describe(["RX 580"], "windows", Python("3.12.3"), catalog)
    reasons = " ".join(plan(machine, Request(), catalog).candidates[0].reasons)
    assert all(words in reasons for words in ("old torch", "Python 3.12", "torch_directml.device()"))


def test_the_systems_data_cites_its_sources(catalog):
    systems = load_catalog().systems
    entries = [
        *systems.amd_driver,
        *systems.windows_floor,
        *systems.jetpack,
        systems.grace,
        systems.rocm_bridge,
    ]
    assert {source for entry in entries for source in entry.claim.sources} == set(systems.sources)
    assert {arch for entry in systems.jetpack for arch in entry.archs} <= catalog.archs.keys()


def test_under_rosetta_nothing_is_planned_and_another_python_is_offered(tmp_path, catalog):
    machine = machines.detect(machines.FIXTURES["macos/rosetta"], tmp_path)
    present = plan(machine, Request(), catalog)
    assert present.candidates == []
    assert better_python(machine, Request(), present, catalog).candidate.backend == "mps"

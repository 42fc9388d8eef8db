import sys
import time
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from gpudoctor.environment import metadata
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Vulkan
from gpudoctor.probes import amd, gpus, nvidia, packages, pci, python, system
from gpudoctor.probes.children import ask_vulkan
from gpudoctor.probes.runner import Probe, ask, ask_child
from gpudoctor.system import process
from tests.support.machines import detect, put


@pytest.mark.parametrize(
    ("code", "status", "detail"),
    [
        ("import time; time.sleep(60)", "timed-out", "no answer in 1 s"),
        ("while True: print('retrying')", "timed-out", "no answer in 1 s"),
        ("import os; os.kill(os.getpid(), 11)", "crashed", "SIGSEGV"),
        ("import os; os.write(1, bytes(range(128, 256)) + b'\\nlast words')", "failed", "last words"),
        ("print('@gpudoctor {\"devices\": 7}')", "failed", "could not be read"),
        ("print('@gpudoctor {\"dev')", "failed", "@gpudoctor"),
        ("pass", "failed", "exit status 0"),
    ],
)
def test_a_misbehaving_child_becomes_a_fact(code, status, detail):
    deadline = 1 if status == "timed-out" else 30
    probe = Probe("vulkan", lambda: ask([sys.executable, "-IS", "-c", code], Vulkan, deadline), 30)
    assert (probe.result.status, probe.value_or("fallback")) == (status, "fallback")
    assert detail in probe.result.detail


def test_an_answer_amid_a_drivers_chatter_is_found():
    code = "print('WARNING: radv is not conformant', end=''); print('@gpudoctor {\"status\": \"ok\"}'); print('bye')"
    assert ask([sys.executable, "-c", code], Vulkan) == Vulkan("ok")


def test_a_blocked_read_is_given_up():
    assert Probe("pci", lambda: time.sleep(3), deadline_s=0).result.status == "timed-out"


NVML = """
import types
class NVMLError(Exception):
    def __init__(self, value): self.value = value
def nvmlInit(): {init}
def nvmlSystemGetDriverVersion(): return b"470.256.02"
def nvmlSystemGetCudaDriverVersion(): return 11040
def nvmlDeviceGetCount(): return 1
def nvmlDeviceGetHandleByIndex(index): return "handle"
def nvmlDeviceGetName(handle): return "Tesla K80"
def nvmlDeviceGetCudaComputeCapability(handle): return 3, 7
def nvmlDeviceGetPciInfo(handle): return types.SimpleNamespace(domain=1, bus=0x8a, device=0, pciDeviceId=0x102D10DE)
def __getattr__(name):
    def missing(*arguments): raise NVMLError(13)
    return missing
"""


def test_an_old_nvml_with_missing_calls(tmp_path, monkeypatch):
    put(tmp_path, "pynvml.py", NVML.format(init="pass"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    answer = nvidia.ask_driver()
    assert (answer.state, answer.driver, answer.cuda) == ("ok", "470.256.02", 11040)
    assert answer.cards == (nvidia.NvmlCard("Tesla K80", None, (3, 7), "0001:8a:00.0", "10de:102d"),)


@pytest.mark.parametrize(
    ("code", "state"), [(4, "denied"), (9, "not-loaded"), (18, "mismatch"), (15, "unresponsive")]
)
def test_nvml_errors(code, state, tmp_path, monkeypatch):
    put(tmp_path, "pynvml.py", NVML.format(init=f"raise NVMLError({code})"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert nvidia.ask_driver().state == state


@pytest.mark.real_torch
def test_the_real_vulkan_loader_lists_lavapipe():
    (device,) = (d for d in ask_child("ask_vulkan.py", Vulkan).devices if "llvmpipe" in d.name)
    assert device.kind == "cpu"
    assert device.features == ("bufferDeviceAddress", "shaderInt64", "synchronization2")


def test_a_driver_newer_than_its_loader_reports_its_own_version():
    vk = MagicMock(VK_MAKE_VERSION=lambda major, minor, patch: major << 22 | minor << 12 | patch)
    driver_api = vk.VK_MAKE_VERSION(1, 4, 318)
    vk.vkGetPhysicalDeviceProperties.return_value = MagicMock(apiVersion=driver_api, vendorID=1, deviceID=2)
    vk.vkGetPhysicalDeviceMemoryProperties.return_value.memoryHeapCount = 0
    assert ask_vulkan.describe(vk, None, loader=vk.VK_MAKE_VERSION(1, 3, 239))["api"] == "1.4.318"


def test_udev_names_only_the_cards_that_nothing_else_has_named(catalog, monkeypatch):
    devices = [
        SimpleNamespace(sys_name="0000:01:00.0", properties={"ID_MODEL_FROM_DATABASE": "GP102"}),
        SimpleNamespace(sys_name="0000:02:00.0", properties={"ID_MODEL_FROM_DATABASE": "Navi 22"}),
        SimpleNamespace(sys_name="0000:03:00.0", properties={}),
    ]
    context = SimpleNamespace(list_devices=lambda subsystem: devices)
    monkeypatch.setitem(sys.modules, "pyudev", SimpleNamespace(Context=lambda: context))
    cards = [
        replace(pci.identify("10de:1b06", catalog), slot="0000:01:00.0"),
        replace(pci.identify("1002:73df", catalog), slot="0000:02:00.0", name="AMD Radeon RX 6700 XT"),
        replace(pci.identify("8086:56a0", catalog), slot="0000:03:00.0"),
    ]

    names = [gpu.name for gpu in gpus.with_udev_names(cards, catalog)]
    assert names == ["NVIDIA GP102", "AMD Radeon RX 6700 XT", cards[2].name]

    monkeypatch.setitem(sys.modules, "pyudev", None)
    assert gpus.with_udev_names(cards, catalog) == cards


def test_kfd_partitions_and_an_old_kernel(tmp_path):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    for number in (2, 10):
        put(
            tmp_path,
            f"{nodes}/{number}/properties",
            f"simd_count 152\ngfx_target_version 90402\nlocation_id {0x500 + number // 10}\ndrm_render_minor {number}",
        )
        put(tmp_path, f"dev/dri/renderD{number}")
    put(tmp_path, f"{nodes}/11/properties", "simd_count 256\nlocation_id 6400\ndrm_render_minor 200")
    put(tmp_path, f"{nodes}/12/properties", "\x00garbage simd_count")
    assert [(n.device, n.arch, n.index) for n in amd.kfd_nodes(tmp_path)] == [
        ("0000:05:00", "gfx942", 0), ("0000:05:00", "gfx942", 1), ("0000:19:00", None, None),
    ]  # fmt: skip


def test_system_facts(tmp_path):
    files = {
        "/opt/rocm-6.4.1/.info/version": "6.4.1-83",
        "/usr/local/cuda/version.json": '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}',
        "/proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release",
        "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": "\x06\0\0\0\x01",
        "/.dockerenv": "",
    }
    machine = detect({"files": files, "env": {"HF_TOKEN": "secret", "HIP_VISIBLE_DEVICES": "0"}}, tmp_path)
    assert (machine.amd.rocm, machine.nvidia.toolkit, machine.nvidia.module) == ("6.4.1", "12.4", "580.95.05")
    assert (machine.system.secure_boot, machine.system.container) == (True, "docker")
    assert machine.system.families == ("ubuntu", "debian")
    assert machine.variables == {"HIP_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(("content", "enabled"), [("\x06\0\0\0\0", False), ("", None)])
def test_secure_boot_that_is_off_or_unknown(content, enabled, tmp_path):
    put(tmp_path, "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", content)
    assert system.probe(tmp_path).secure_boot is enabled


def test_the_probes_leave_slow_libraries_unimported():
    code = "import sys, gpudoctor.probes.detection, gpudoctor.probes.linux; print(*sys.modules)"
    imported = process.run([sys.executable, "-c", code], timeout=60).output.split()
    assert "gpudoctor.environment.receipt" in imported
    assert not {"packaging.requirements", "platformdirs", "pprint"} & set(imported)


def test_a_variable_that_is_not_utf_8_can_be_reported():
    assert system.relevant({"LD_LIBRARY_PATH": "/opt/caf\udce9"}) == {"LD_LIBRARY_PATH": "/opt/caf\ufffd"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "torch-2.14.1.dist-info/METADATA": "",
                "torch/version.py": "__version__ = '2.14.1+cu130'\ncuda: Optional[str] = '13.0'\nhip = None",
                "torch/lib/libtorch_python.so": "\0sm_count\0sm_75 sm_80 compute_120\0",
            },
            ("2.14.1+cu130", "cuda", "13.0", ("sm_75", "sm_80", "compute_120")),
        ),
        (
            {
                "torch-2.4.1.dist-info/METADATA": "",
                "torch/version.py": "__version__ = '2.4.1+cu121'\ncuda = '12.1'",
                "torch/lib/libtorch_python.so": "\0a sm_ word\0\x7f\x01sm_50 sm_60 sm_90a\0",
            },
            ("2.4.1+cu121", "cuda", "12.1", ("sm_50", "sm_60", "sm_90a")),
        ),
        (
            {
                "torch-2.5.1+rocm6.2.dist-info/METADATA": "",
                "torch/version.py": "__version__ = '2.5.1+rocm6.2'\nhip = '6.2.41133'",
                "torch/lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat": "",
                "torch/lib/rocblas/library/Kernels.so-000-gfx1030.hsaco": "",
            },
            ("2.5.1+rocm6.2", "rocm", "6.2", ("gfx1030", "gfx90a")),
        ),
        (
            {
                "torch-2.15.0+rocm10.2.0.dist-info/METADATA": "",
                "torch/version.py": "hip = '7.17.1'",
                "amd_torch_device_gfx1100-2.15.0.dist-info/METADATA": "",
                "amd_torch_device_gfx110x-2.15.0.dist-info/METADATA": "",
                "rocm_sdk_device_gfx1100-10.2.0.dist-info/METADATA": "",
                "rocm_sdk_device_gfx1201-10.2.0.dist-info/METADATA": "",
            },
            ("2.15.0+rocm10.2.0", "rocm", "10.2", ("gfx1100",)),
        ),
        (
            {"torch-2.13.0+cpu.dist-info/METADATA": "", "~orch-2.1.dist-info/METADATA": ""},
            ("2.13.0+cpu", "cpu", None, None),
        ),
    ],
)
def test_a_build_is_read_from_its_files(files, expected, tmp_path):
    for path, text in files.items():
        put(tmp_path, path, text)
    torch = packages.torch(metadata.find_distributions([tmp_path]))
    assert (torch.version, torch.backend, torch.runtime, torch.targets) == expected


def test_the_target_python_is_the_given_then_the_active_then_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert python.locate(None) is None
    for name in (".venv", "active", "given"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin/python").symlink_to(sys.executable)
        (tmp_path / name / "pyvenv.cfg").touch()
    assert python.locate(None) == tmp_path / ".venv/bin/python"
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    assert python.locate(None) == tmp_path / "active/bin/python"
    assert python.locate("given") == tmp_path / "given/bin/python"


def test_a_venv_whose_python_is_gone(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(tmp_path / "removed")
    with pytest.raises(UsageError, match="has been removed"):
        python.locate(str(tmp_path))

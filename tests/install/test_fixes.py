"""A failed proof is fixed inside the environment where that is possible, before a worse build is tried."""

import errno
import json

import pytest

from tests.support.machines import put
from tests.support.wheels import make_wheel

CUDNN_IS_ON = "import torch; print(torch.backends.cudnn.enabled)"


def show(variable):
    return f"import os; print(os.environ.get('{variable}'))"


def put_cards_on_buses(world, *buses):
    for gpu, bus in zip(world.setup["machine"]["gpus"], buses, strict=True):
        gpu["slot"] = f"0000:{bus}:00.0"
        gpu["pci_id"] = None  # or the hook would look for the card in the real machine


def test_miopen_without_visual_studio_is_switched_off(world):
    world.publish_amd("no-msvc")
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert "Visual Studio" in result["installed"]["reasons"][-1]
    assert world.python(CUDNN_IS_ON).stdout == "False\n"
    assert not world.install()["changed"]


def test_rocblas_takes_over_where_hipblaslt_fails(world):
    world.publish_amd("no-hipblaslt")
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert "hipBLASLt" in result["installed"]["reasons"][-1]
    assert world.python(show("TORCH_BLAS_PREFER_HIPBLASLT")).stdout == "0\n"


def test_a_missing_c_compiler_costs_only_tritons_kernels(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132", "no-compiler")
    world.make_venv()
    result = world.gpudoctor("install", "--yes")

    assert result.code == 0, result
    assert "Triton needs a C compiler and Python.h" in result.stderr
    assert "TORCH_DISABLE_NATIVE_JIT=1" in result.stdout
    assert world.python(show("TORCH_DISABLE_NATIVE_JIT")).stdout == "1\n"


@pytest.mark.parametrize("cards", [("RX 7900 XTX",), ("gfx1036", "RX 7900 XTX")])
def test_the_card_is_found_among_the_builds_own_devices(world, cards):
    """The build has one more device than the driver showed, so no number that the plan chose can be right."""
    world.has(*cards)
    buses = ["0a", "03"][-len(cards) :]
    put_cards_on_buses(world, *buses)
    world.variables["STAND_IN_BUSES"] = ",".join(["0b", *buses])
    world.publish_amd(targets=["gfx1100"])
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert world.python(show("HIP_VISIBLE_DEVICES")).stdout == f"{len(cards)}\n"


def test_a_fix_that_does_not_help_is_not_kept_and_the_cause_is_named(world):
    world.publish_amd("no-compiler")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.variables["TORCH_DISABLE_NATIVE_JIT"] = "0"  # the user's value wins over the fix
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "failed"), ("rocm", "unavailable"), ("vulkan", "passed")], result
    assert "Likely cause:" in result["passed_over"]["torch"][0]["detail"]
    assert result["installed"]["env"] == {}


def test_a_second_build_is_not_fetched_for_a_fault_of_the_system(world):
    world.has("RTX 4090")
    broken = {"torch/__init__.py": "raise RuntimeError('Error 802: system not yet initialized')"}
    world.publish("pytorch/cu132", "torch", "2.16.0+cu132", files=broken)
    world.publish_torch("pytorch/cu126", "2.14.1+cu126")
    world.make_venv()
    result = world.install("--backend", "cuda")

    assert (result.code, result.outcomes) == (1, [("cuda", "failed")]), result
    assert result["rejected"][-1]["cause"] == "same-cause"
    assert not any("cu126" in name for name in world.server.downloads)


def pretend_loader(world, code):
    """Have the tests before a download run with a stand-in for ctypes."""
    put(world.root, "children/ctypes.py", code)
    world.setup["plant"] = (
        "import pathlib, shutil; from gpudoctor.probes import runner\n"
        f"children = pathlib.Path({str(world.root / 'children')!r})\n"
        "shutil.copytree(runner._CHILDREN, children, dirs_exist_ok=True); runner._CHILDREN = children\n"
        "script = children / 'ask_loader.py'\n"
        "script.write_text(script.read_text().replace('import ctypes', "
        "f'import sys; sys.path.insert(0, {str(children)!r}); import ctypes'))"
    )


def test_a_missing_libatomic_stops_rocm_7_14_before_any_download(world):
    world.has("RX 7900 XTX")
    world.publish_torch("pytorch/rocm7.14", "2.14.1+rocm7.14")
    world.setup["machine"]["system"]["families"] = ["ubuntu", "debian"]
    world.make_venv()
    pretend_loader(world, "def CDLL(name): raise OSError(name)")
    result = world.install()

    assert (result.code, world.server.downloads) == (1, []), result
    assert "libatomic.so.1" in result["error"]["message"]
    assert "sudo apt install libatomic1" in result["error"]["hint"]


def test_rocm_10_2_is_not_refused_for_libatomic(world):
    world.publish_amd()
    world.make_venv()
    pretend_loader(world, "def CDLL(name): raise OSError(name)")

    assert world.install().outcomes == [("rocm", "passed")]


def test_a_library_that_only_the_proof_finds_missing_stops_the_install_too(world):
    world.publish_amd()
    message = "libatomic.so.1: cannot open shared object file: No such file or directory"
    files = {"torch/__init__.py": f"raise ImportError({message!r})", "torch/version.py": "hip = '7.17'"}
    make_wheel(
        world.server.root / "amd", "torch", "2.15.0+rocm10.2.0", files=files, extras=["device-gfx1031"]
    )
    world.setup["machine"]["system"]["families"] = ["fedora"]
    result = world.install()

    assert (result.code, len(result["attempts"])) == (1, 1), result
    assert "sudo dnf install libatomic" in result["error"]["hint"]


OPEN_FAILS = """
import errno, os
def refuse(path, flags):
    raise OSError(errno.{}, path)
os.open = refuse
"""


def test_a_kernel_that_refuses_kfd_stops_the_install_before_any_download(world):
    world.publish_amd()
    world.make_venv()
    pretend_loader(world, OPEN_FAILS.format("EINVAL"))
    result = world.install()

    assert (result.code, world.server.downloads) == (1, []), result
    assert "/dev/kfd cannot be opened (EINVAL)" in result["error"]["message"]
    assert "reset" in result["error"]["hint"]


@pytest.mark.parametrize("child", [OPEN_FAILS.format("EMFILE"), "import os; os.abort()"])
def test_an_unclear_answer_of_the_driver_stops_nothing(world, child):
    world.publish_amd()
    world.make_venv()
    pretend_loader(world, child)

    assert world.install().outcomes == [("rocm", "passed")]


@pytest.mark.parametrize(
    ("listed", "stops"), [(["8086:a780"], True), (["8086:a780", "8086:e20b"], False), ([], False)]
)
def test_a_level_zero_that_lists_only_other_cards_stops_the_install(world, listed, stops):
    world.has("8086:e20b")
    world.publish_torch("pytorch/xpu", "2.14.1+xpu")
    world.make_venv()
    answer = json.dumps({"missing": [], "cuda_error": 0, "device_errors": {}, "level_zero_cards": listed})
    pretend_loader(world, f"import os\nprint('@gpudoctor', {answer!r}, flush=True)\nos._exit(0)")
    result = world.install()

    assert (world.server.downloads == []) == stops, result
    assert ("Level Zero lists other cards" in result.stderr.replace("\n", " ")) == stops


def test_a_driver_that_does_not_start_cuda_stops_the_install_before_any_download(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.make_venv()
    pretend_loader(world, "class CDLL(str):\n    def cuInit(self, flags): return 999")
    result = world.install()

    assert (result.code, world.server.downloads) == (1, []), result
    assert "nvidia_uvm" in result["error"]["hint"]
    assert "--backend vulkan" in result["error"]["hint"]


def test_the_fixes_name_only_findings_and_routes_that_exist(catalog):
    for entry in (*catalog.fixes.fix, *catalog.fixes.system_fault):
        assert set(entry.when.findings) <= catalog.errors.fault.keys()
    for library in catalog.fixes.system_library:
        assert set(library.routes) <= catalog.routes.keys()
    assert all(hasattr(errno, name) for name in catalog.fixes.device_errors)

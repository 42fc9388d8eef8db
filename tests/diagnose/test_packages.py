"""From an environment's files, through the real probe, to the findings."""

import json
import shutil
import struct

import pytest
from hypothesis import given, strategies
from msgspec.structs import replace

from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.environment.history import fingerprint
from gpudoctor.environment.receipt import Receipt, receipt_path
from gpudoctor.model.capability import Capability
from gpudoctor.model.machine import Disk, Python, Startup
from gpudoctor.probes import disks, elf, libraries, python
from gpudoctor.report.identity import Identity
from gpudoctor.report.redact import Redactor
from gpudoctor.system import storage
from tests.support.machines import FIXTURES, detect, put

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"


def library(*needed, stack=6, path_tag=29):
    """The smallest file that has a stack segment and a dynamic section."""
    names, offsets = b"\0", []
    for name in needed:
        offsets.append(len(names))
        names += name.encode() + b"\0"
    entries = [*((1, offset) for offset in offsets), (5, 0x1000 + 232), (path_tag, 0), (0, 0)]
    dynamic = b"".join(struct.pack("<qQ", *entry) for entry in entries)
    segments = [
        (1, 4, 0, 0x1000, 232 + len(names)),
        (2, 6, 232 + len(names), 0, len(dynamic)),
        (0x6474E551, stack, 0, 0, 0),
    ]
    header = b"\x7fELF\x02\x01".ljust(32, b"\0") + struct.pack("<Q14xHH6x", 64, 56, 3)
    return header + b"".join(struct.pack("<IIQQ8xQ16x", *s) for s in segments) + names + dynamic


@pytest.fixture
def geforce(tmp_path):
    return detect(FIXTURES["nvidia/rtx4090"], tmp_path / "root")


@pytest.fixture
def found(environment, geforce, catalog):
    def findings(**changes):
        machine = replace(geforce, python=python.probe(environment.python, load_catalog()), **changes)
        return diagnose(machine, catalog)

    return findings


def kinds(findings):
    return [f"{finding.severity} {finding.code}" for finding in findings]


def test_elf_headers(tmp_path):
    (tmp_path / "a.so").write_bytes(library("libc.so.6", "libcudart.so.12", stack=7, path_tag=15))
    (tmp_path / "b.so").write_bytes(library())
    assert elf.read(tmp_path / "a.so") == elf.Linking(True, ("libc.so.6", "libcudart.so.12"), True)
    assert elf.read(tmp_path / "b.so") == elf.Linking(False, (), False)


@given(strategies.integers(0, 300), strategies.binary(max_size=8), strategies.integers(0, 400))
def test_a_damaged_library_is_only_unknown(tmp_path, at, noise, length):
    whole = library("libc.so.6")
    (tmp_path / "a.so").write_bytes((whole[:at] + noise + whole[at + len(noise) :])[:length])
    assert isinstance(elf.read(tmp_path / "a.so"), elf.Linking | None)


def test_the_executable_stack_is_read_from_the_files(environment, found, geforce):
    files = {
        "libtorch_python.so": library("libb.so", "libc.so.6"),
        "libb.so": library("liba.so", "libtorch_python.so"),
        "liba.so": library(stack=7),
        "libunused.so": library(stack=7),
    }
    environment.add("torch", "2.6.0+cu124", {f"torch/lib/{name}": data for name, data in files.items()})
    (finding,) = found(system=replace(geforce.system, glibc="2.42"))
    assert finding.code == "executable-stack"
    assert finding.evidence[0].endswith("by liba.so")


XFORMERS = {"xformers/cpp_lib.json": '{"version": {"torch": "2.5.1+cu124"}}'}


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        (("torchvision", "0.24.1+cu128", None, ["torch (==2.9.1)"]), None),
        (("torchvision", "0.24.0+cu128", None, ["torch==2.9.0"]), "error companion-mismatch"),
        (("torchvision", "0.28.0+cu128"), "error companion-mismatch"),
        (("torchvision", "0.25.0a0+7a13ad0f"), None),
        (("torchvision", "0.24.1+cu126"), None),
        (("torchvision", "0.24.1+rocm6.4"), "error companion-mismatch"),
        (("torchaudio", "2.9.1+cu126"), "error companion-mismatch"),
        (("xformers", "0.0.28", XFORMERS), "error extension-mismatch"),
        (("xformers", "0.0.35", XFORMERS), None),
        (("flash-attn", "2.8.3", {"flash_attn_2_cuda.so": library("libcudart.so.12")}), None),
        (("flash-attn", "2.8.3", {"flash_attn_2_cuda.so": library("libcudart.so.11.0")}), "error extension-mismatch"),
        (("flash-attn", "2.8.3", {"flash_attn_2_cuda.so": library("libamdhip64.so.6")}), "error extension-mismatch"),
        (("flash-attn", "2.8.3+cu12torch2.9"), None),
        (("bitsandbytes", "0.46.0", {"bitsandbytes/libbitsandbytes_cuda128.so": ""}), None),
        (("bitsandbytes", "0.45.0", {"bitsandbytes/libbitsandbytes_cuda124.so": ""}), "warning extension-mismatch"),
        (("triton", "3.5.1"), None),
        (("triton", "3.1.0"), "warning triton-mismatch"),
        (("pytorch-triton-rocm", "3.5.1"), "warning triton-mismatch"),
    ],
)  # fmt: skip
def test_a_package_beside_torch(package, expected, environment, found):
    environment.add("torch", "2.9.1+cu128", requires=['triton==3.5.1; platform_system == "Linux"'])
    environment.add(*package)
    assert kinds(found()) == ([expected] if expected else [])


def test_a_wheel_is_known_by_the_address_that_it_came_from(environment, found):
    environment.add("torch", "2.9.1+cu128")
    url = "file:///wheels/flash_attn-2.7.4%2Bcu12torch2.5cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
    put(environment.add("flash-attn", "2.7.4"), "direct_url.json", json.dumps({"url": url}))
    assert found()[0].evidence == ("it was compiled against torch 2.5",)


@pytest.mark.parametrize(("order", "severity"), [(("cu13", "cu12"), "error"), (("cu12", "cu13"), "warning")])
def test_two_cudnns_are_fatal_if_torchs_lost(order, severity, environment, found):
    environment.add("torch", "2.13.0+cu130", requires=["nvidia-cudnn-cu13==9.20.0"])
    for size, flavour in enumerate(order):
        environment.add(f"nvidia-cudnn-{flavour}", "9.20.0", {CUDNN: "x" * size})
    (finding,) = found()
    assert (finding.code, finding.severity) == ("packages-overlap", severity)
    assert "uninstall nvidia-cudnn-cu12`" in finding.fix


def test_a_gutted_distribution(environment, found):
    environment.add("torch", "2.13.0+cu130", requires=["nvidia-cudnn-cu13==9.20.0"])
    environment.add("nvidia-cudnn-cu13", "9.20.0", {CUDNN: "x"})
    assert found() == []
    (environment.site / CUDNN).unlink()
    assert kinds(found()) == ["error package-gutted"]


def test_a_cudnn_on_the_path_is_compared_by_its_real_name(environment, found, tmp_path, catalog):
    environment.add("torch", "2.13.0+cu130")
    environment.add("nvidia-cudnn-cu13", "9.20.0.48")
    for version, expected in (("9.1.0", ["error library-shadowed"]), ("9.21.0", [])):
        put(tmp_path, f"{version}/libcudnn.so.{version}")
        (tmp_path / version / "libcudnn.so.9").symlink_to(f"libcudnn.so.{version}")
        copies = libraries.probe(tmp_path, {"LD_LIBRARY_PATH": f"/missing::/{version}:/9.1.0"}, catalog)
        assert kinds(found(libraries=copies)) == expected


def test_mismatches_fold_under_a_build_that_must_go_anyway(environment, found):
    environment.add("torch", "2.2.2+cpu")
    environment.add("numpy", "2.1.0")
    (finding,) = found()
    assert (finding.cause, finding.consequences) == ("cpu-build", ("torch 2.2.2+cpu cannot use NumPy 2.1.0",))


def write_receipt(environment, geforce, version, backend="cuda"):
    receipt = Receipt(
        "2026-12-01", "0.1.0", backend, {}, {"torch": version}, fingerprint(geforce), False, "passed"
    )
    receipt = replace(receipt, capabilities={"float16": Capability("works")})
    storage.save(receipt_path(environment.folder, "torch"), receipt)


def test_drift(environment, found, geforce):
    info = environment.add("torch", "2.13.0", {"torch/version.py": "__version__ = '2.13.0+cu130'"})
    write_receipt(environment, geforce, "2.13.0")
    assert found() == found(system=replace(geforce.system, kernel="7.0.1")) == []
    assert kinds(found(nvidia=replace(geforce.nvidia, driver="610.43.02"))) == ["info driver-changed"]
    assert kinds(found(gpus=(replace(geforce.gpus[0], pci_id="10de:2704"),))) == ["warning card-changed"]
    shutil.rmtree(info)
    environment.add("torch", "2.14.1+cu132")
    assert [f.evidence for f in found()] == [("torch was 2.13.0, and is now 2.14.1+cu132",)]
    put(environment.folder, ".gpudoctor/receipt.json", "{")
    assert found() == []


def test_a_cpu_build_that_was_chosen_is_still_one(environment, found, geforce):
    environment.add("torch", "2.13.0+cpu")
    write_receipt(environment, geforce, "2.13.0+cpu", "cpu")
    assert kinds(found()) == ["error torch-cpu-build"]


def test_room_matters_while_there_is_something_to_install(environment, found):
    small = (Disk("temporary", "/tmp", 900), Disk("environment", ".", 900))
    assert kinds(found(disks=small)) == ["warning temporary-folder-full", "warning environment-disk-full"]
    environment.add("torch", "2.13.0+cu130")
    assert found(disks=small) == []
    assert kinds(found(disks=(Disk("temporary", "/tmp", 0),))) == ["error temporary-folder-full"]


def test_the_temporary_folder_is_the_one_that_python_would_take(tmp_path):
    (tmp_path / "scratch").mkdir()
    assert disks.probe(tmp_path, {"TMPDIR": "/gone", "TMP": "/scratch"}, None)[0].path == "/scratch"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"kind": "system", "externally_managed": True}, ["info python-externally-managed"]),
        ({"kind": "venv", "writable": False}, ["warning environment-read-only"]),
    ],
)
def test_a_locked_environment_blocks_no_install(fields, expected, geforce, catalog):
    findings = diagnose(replace(geforce, python=Python("3.12.3", **fields)), catalog)
    assert (kinds(findings), findings[0].blocks) == (expected, ())


def test_the_new_evidence_is_redacted(environment, tmp_path, catalog):
    home = "/home/ada"
    files = {f"{home}/.bashrc": f"export LD_LIBRARY_PATH={home}/zluda", f"{home}/zluda/libcuda.so.1": ""}
    files |= {"/etc/modprobe.d/ada.conf": "blacklist xe", "/opt/amdgpu-pro/ada": ""}
    spec = {"kernel": "6.18.9-ada", "files": files, "env": {"LD_LIBRARY_PATH": f"{home}/zluda"}}
    machine = detect(FIXTURES["amd/rx6700xt"] | spec, tmp_path / "root")
    environment.add("torch", "2.9.1+rocm6.4")
    write_receipt(environment, machine, "2.9.1+rocm6.4", "rocm")
    machine = replace(
        machine,
        python=python.probe(environment.python, load_catalog()),
        disks=(Disk("temporary", f"{home}/t", 0),),
    )
    redacted = Redactor(machine, Identity("ada", "box", home), catalog).machine()
    assert "ada" not in repr(redacted)
    assert kinds(diagnose(redacted, catalog)) == kinds(diagnose(machine, catalog))
    assert redacted.origins == {"LD_LIBRARY_PATH": ("~/.bashrc:1",)}


def test_a_card_that_the_hook_names_keeps_its_stand_in(geforce, catalog):
    hook = Startup(defaults={"CUDA_VISIBLE_DEVICES": geforce.gpus[0].uuid})
    redacted = Redactor(
        replace(geforce, python=Python("3.12.3", startup=hook)), Identity(), catalog
    ).machine()
    assert redacted.python.startup.defaults == {"CUDA_VISIBLE_DEVICES": "GPU-redacted000"}
    assert diagnose(redacted, catalog) == []

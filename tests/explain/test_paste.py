"""What a paste says about its computer."""

import pytest
from msgspec.structs import replace

from gpudoctor.explain import explain, paste

COLLECT_ENV = """\
Collecting environment information...
PyTorch version: 2.5.1+cu121
CUDA used to build PyTorch: 12.1
OS: Ubuntu 24.04.1 LTS (x86_64)
Python version: 3.12.3 (main) [GCC 13.2.0] (64-bit runtime)
Is CUDA available: True
GPU models and configuration: GPU 0: NVIDIA GeForce RTX 5070
Nvidia driver version: 580.65.06
[pip3] numpy==2.1.0
"""
NVIDIA_SMI = """\
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05   CUDA Version: 12.2     |
|   0  NVIDIA GeForce RTX 3060        Off | 00000000:01:00.0  On |                  N/A |
"""
LSPCI = """\
01:00.0 VGA compatible controller: NVIDIA Corporation GA106 [GeForce RTX 3060] (rev a1)
\tKernel driver in use: nouveau
"""
ROCMINFO = """\
Agent 2
  Name:                    gfx1031
  Marketing Name:          AMD Radeon RX 6700 XT
"""


@pytest.mark.parametrize(
    ("text", "arch"),
    [(COLLECT_ENV, "sm_120"), (NVIDIA_SMI, "sm_86"), (LSPCI, "sm_86"), (ROCMINFO, "gfx1031")],
)
def test_the_card_is_read(text, arch, catalog):
    assert [gpu.arch for gpu in paste.read(text, "linux", catalog).gpus] == [arch]


def test_versions_are_read(catalog):
    facts = paste.read(COLLECT_ENV, "windows", catalog)
    assert (facts.os, facts.nvidia.driver) == ("linux", "580.65.06")
    assert (facts.python.torch.version, facts.python.packages["numpy"]) == ("2.5.1+cu121", "2.1.0")


def test_a_paste_without_an_error_is_checked(causes):
    assert causes(COLLECT_ENV)[0] == "arch-not-in-build"


def test_a_healthy_paste_shows_no_fault(catalog, machine_of):
    assert [finding.code for finding in explain(NVIDIA_SMI, machine_of(), catalog)] == ["no-fault-in-paste"]


def test_another_computer_is_not_judged_by_this_one(catalog, machine_of):
    here = replace(machine_of(["RX 6700 XT"], env={"HIP_VISIBLE_DEVICES": ""}), described=False)
    there = paste.machine_of(paste.read(COLLECT_ENV, "linux", catalog), here, catalog)
    assert [gpu.vendor for gpu in there.gpus] == ["nvidia"]
    assert there.variables == {}


def test_two_onnx_runtimes_in_a_listing_come_first(catalog, machine_of):
    listing = "Package Version\n------- -------\nonnxruntime 1.20.1\nonnxruntime-gpu 1.20.1\n"
    first = explain(listing, machine_of(["RTX 3060"]), catalog)[0]
    assert (first.code, first.severity) == ("packages-overlap", "error")


def test_an_unknown_model_still_tells_its_vendor(catalog, machine_of):
    text = "I have a Radeon RX 9999 on Ubuntu and torch.cuda.is_available() is False"
    assert [gpu.vendor for gpu in paste.read(text, "linux", catalog).gpus] == ["amd"]
    assert not any("NVIDIA" in finding.title for finding in explain(text, machine_of(), catalog))
    assert paste.read("eth0: RX 9999 packets", "linux", catalog).gpus == ()


def test_an_unknown_model_of_the_readers_own_vendor_may_be_the_readers_card(catalog, machine_of):
    own = replace(machine_of(gpus=["gfx1201"]), described=False)
    pasted = paste.read("my Radeon RX 9999", "linux", catalog)
    assert paste.machine_of(pasted, own, catalog).gpus == own.gpus


def test_two_onnx_runtimes_in_a_listing_come_first_beside_torch_too(catalog, machine_of):
    listing = "numpy==2.1.0\nonnxruntime==1.22.0\nonnxruntime-gpu==1.22.0\ntorch==2.8.0+cpu\n"
    assert explain(listing, machine_of(), catalog)[0].code == "packages-overlap"


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ("GTX 1080 Ti on Fedora 44", "`sudo dnf install akmod-nvidia-580xx "),
        ("GTX 1080 Ti on Fedora 43", "`sudo dnf install akmod-nvidia xorg"),
        ("RTX 5090 on Debian GNU/Linux 13", "repos/debian13/"),
        ("GTX 1080 Ti", "branch 580"),
    ],
)
def test_a_missing_driver_gets_the_command_for_the_pasted_card_and_system(
    facts, expected, catalog, machine_of
):
    text = f"{facts}\nNVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    assert expected in explain(text, machine_of(), catalog)[0].fix


def test_a_driver_that_ignores_a_legacy_card_is_not_called_missing(catalog, machine_of):
    text = "NVRM: The GPU installed in this system is supported through the NVIDIA 580.xx Legacy drivers."
    assert "too new" in explain(text, machine_of(), catalog)[0].title


TWO_MODELS = (
    "GPU 0: NVIDIA GeForce RTX 3060\nGPU 1: NVIDIA GeForce RTX 4090\nGPU 2: NVIDIA GeForce RTX 4090\n"
)


@pytest.mark.parametrize(
    ("cards", "index", "is_out_of_range"),
    [
        (TWO_MODELS, 2, False),
        (TWO_MODELS, 3, True),
        ("I have two RTX 3090 cards.\n", 1, False),
        (NVIDIA_SMI, 1, True),
    ],
)
def test_a_device_number_is_judged_only_by_the_pastes_own_list(
    cards, index, is_out_of_range, catalog, machine_of
):
    findings = explain(f"{cards}$ CUDA_VISIBLE_DEVICES={index} python train.py\n", machine_of(), catalog)
    assert ("gpu-index-out-of-range" in [finding.code for finding in findings]) == is_out_of_range

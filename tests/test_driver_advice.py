"""The driver that is advised must serve the card. All machines here are synthetic."""

import sys

import pytest
from msgspec.structs import replace

from gpudoctor.catalog import read_catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import Machine, Nvidia, Python, System
from gpudoctor.probes import driver_offers, missing_drivers, pci
from gpudoctor.system import paths

K80, GTX_1080_TI, RTX_3090, RTX_5090 = "10de:102d", "10de:1b06", "10de:2204", "10de:2b85"
needs_sh = pytest.mark.skipif(
    sys.platform == "win32", reason="the stand-in package manager is a shell script"
)


def without_driver(catalog, families, release, pci_id, secure_boot=False, **nvidia):
    gpu = replace(pci.identify(pci_id, catalog), driver="nouveau", slot="0000:01:00.0")
    system = System(families=tuple(families.split()), release=release, secure_boot=secure_boot)
    return Machine(system, Python("3.12"), (gpu,), nvidia=Nvidia(**nvidia))


def advice(catalog, *args, **kwargs):
    return diagnose(without_driver(catalog, *args, **kwargs), catalog)[0].fix


def install_program(root, name, script):
    program = root / "usr/bin" / name
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


@pytest.mark.parametrize(
    ("families", "release", "pci_id", "expected"),
    [
        ("fedora", "45", GTX_1080_TI, "install akmod-nvidia-580xx "),
        ("fedora", None, GTX_1080_TI, "install akmod-nvidia-580xx "),
        ("fedora", "43", GTX_1080_TI, "install akmod-nvidia "),
        (
            "fedora",
            "43",
            GTX_1080_TI,
            "After you upgrade to Fedora 44 or later, run `sudo dnf install akmod-nvidia-580xx",
        ),
        ("fedora", "44", GTX_1080_TI, "580xx-cuda --allowerasing`"),
        ("fedora", "45", RTX_5090, "install akmod-nvidia "),
        ("fedora", "45", K80, "akmod-nvidia-470xx"),
        ("arch", None, GTX_1080_TI, "nvidia-580xx-dkms"),
        ("endeavouros arch", None, RTX_3090, "nvidia-open-dkms"),
        ("debian", "13", RTX_5090, "repos/debian13/"),
        ("debian", "12", RTX_5090, "repos/debian12/"),
        ("debian", "13", GTX_1080_TI, "nvidia-driver libcuda1"),
        ("debian", "13", K80, "branch 470"),
        ("linuxmint ubuntu debian", "21.3", RTX_5090, "nvidia:580-open`"),
        ("ubuntu debian", "24.04", GTX_1080_TI, "nvidia:580`"),
        ("rocky rhel centos fedora", "9.6", RTX_3090, "nvidia-driver:open-dkms"),
        ("opensuse-tumbleweed opensuse suse", "20261220", RTX_5090, "G07-signed"),
        ("opensuse-leap suse opensuse", "15.6", GTX_1080_TI, "nvidia-driver-G06-kmp-meta"),
        ("opensuse-leap suse opensuse", "15.6", RTX_3090, "G07-signed"),
        ("nixos", "26.05", RTX_5090, "branch 570 or later, with the open modules"),
    ],
)
def test_the_command_serves_the_card(families, release, pci_id, expected, catalog):
    assert expected in advice(catalog, families, release, pci_id)


@pytest.mark.parametrize(("release", "package"), [("43", "akmod-nvidia"), ("44", "akmod-nvidia-580xx")])
def test_an_atomic_fedora_is_told_a_package_of_its_release(release, package, catalog):
    machine = without_driver(catalog, "fedora", release, GTX_1080_TI)
    machine = replace(machine, system=replace(machine.system, title=f"Fedora Linux {release} (Silverblue)"))
    assert f"`sudo rpm-ostree install {package} " in diagnose(machine, catalog)[0].fix


def test_secure_boot_names_the_distributions_own_key(catalog):
    assert "/etc/pki/akmods/" in advice(catalog, "fedora", "45", RTX_3090, secure_boot=True)
    assert "/var/lib/dkms/" in advice(catalog, "debian", "13", RTX_3090, secure_boot=True, library="550.163")
    assert "mokutil" not in advice(catalog, "ubuntu", "24.04", RTX_3090, secure_boot=True)


def test_the_package_manager_outranks_the_database(catalog):
    dropped = advice(catalog, "debian", "13", GTX_1080_TI, offered={"nvidia-driver": "610.43"})
    assert "apt install" not in dropped and "would install 610.43" in dropped
    assert "install akmod-nvidia-580xx" in advice(
        catalog, "fedora", "43", GTX_1080_TI, offered={"akmod-nvidia": "595.71"}
    )
    ready = advice(catalog, "debian", "13", RTX_5090, offered={"nvidia-open": "610.43"})
    assert "installs driver 610.43" in ready and "cuda-keyring" not in ready


@needs_sh
@pytest.mark.parametrize(
    ("manager", "program", "output"),
    [
        (
            "apt",
            "apt-cache",
            "a:\n  Installed: (none)\n  Candidate: 580.1-2",
        ),
        ("dnf", "dnf", "a 580.1"),
        (
            "pacman",
            "pacman",
            "Name            : a\nVersion         : 1:580.1-2\nerror: package b was not found",
        ),
        ("zypper", "zypper", "Name           : a\nVersion        : 580.1-37.1"),
    ],
)
def test_each_package_managers_answer_is_read(manager, program, output, tmp_path):
    install_program(tmp_path, program, f"echo '{output}'")
    assert driver_offers.ask(manager, ["a", "b"], tmp_path) == {"a": "580.1", "b": ""}


@needs_sh
def test_a_package_manager_that_hangs_is_given_up(tmp_path, catalog, monkeypatch):
    install_program(tmp_path, "dnf", "sleep 60")
    monkeypatch.setattr(driver_offers, "_DEADLINE_S", 0.1)
    machine = missing_drivers.complete(
        without_driver(catalog, "fedora", "45", GTX_1080_TI), tmp_path, catalog
    )
    assert machine.nvidia.offered == {}
    assert machine.gpus[0].name == "NVIDIA GeForce GTX 1080 Ti"


def test_a_healthy_machine_loads_neither_table(tmp_path):
    catalog = read_catalog(paths.bundled())
    machine = without_driver(catalog, "debian", "13", RTX_3090, state="ok", driver="550.163")
    machine = replace(machine, gpus=(replace(machine.gpus[0], driver="nvidia", indices=(0,)),))
    diagnose(missing_drivers.complete(machine, tmp_path, catalog), catalog)
    assert {"product_names", "name_index", "driver_packages"}.isdisjoint(vars(catalog))

"""Which environment a script gets, with real uv and stand-in wheels."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gpudoctor.environment.receipt import Receipt
from gpudoctor.model.machine import InstalledTorch, Machine, Python, Startup, System
from gpudoctor.run.fast_path import machine_stamp
from gpudoctor.run.reminders import reminders
from tests.support.machines import put

WHERE = "import sys, torch\nprint(sys.prefix)\n"


@pytest.fixture
def world(world):
    """With stand-ins for what seeds a new environment, since installing the real pip takes seconds."""
    for name in ("pip", "setuptools", "wheel"):
        world.publish("pypi", name, "1.0")
    return world


def run(world, script, *options, answers=None):
    if script is not None:
        (world.folder / "train.py").write_text(script)
    return world.gpudoctor("run", *options, "train.py", answers=answers)


def cache(world):
    return world.root / "home/.cache/gpudoctor/run"


def environments(world):
    return sorted(map(str, cache(world).glob("environments/*")))


def reboot(world):
    """The stand-in hardware is not in /sys, where a real change of card or driver shows."""
    shutil.rmtree(cache(world) / "shortcuts", ignore_errors=True)


def test_a_proven_environment_with_all_that_is_needed_is_used(proven):
    result = run(proven, f'# /// script\n# dependencies = ["tqdm<4"]\n# ///\nimport tqdm\n{WHERE}')
    assert (result.code, result.stdout, result.stderr) == (0, f"{proven.prefix}\n", "")


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        ("import einops", "lacks einops."),
        ('# /// script\n# dependencies = ["tqdm>=4"]\n# ///', "lacks tqdm>=4."),
        ('# /// script\n# dependencies = ["tqdm[shapes]"]\n# ///', "lacks tqdm[shapes]."),
        ('# /// script\n# requires-python = "<3.10"\n# ///', "not <3.10."),
        ("import torchvision", "lacks torchvision."),
        ('# /// script\n# dependencies = ["torch<2.15"]\n# ///', "is not proven for"),
    ],
)
def test_one_that_falls_short_is_skipped(proven, head, reason):
    result = run(proven, f"{head}\n{WHERE}", "--dry-run", "--offline", "--json")
    assert reason in result.stderr
    assert (result["cached"], result["candidates"][0]["backend"]) == (True, "rocm")
    assert not Path(result["environment"]).exists()


def test_a_cached_environment_is_built_once_and_the_users_is_untouched(world):
    world.publish_amd()
    world.publish("pypi", "pyyaml", "6.0", files={"yaml/__init__.py": "version = 6"})
    world.make_venv()
    before = world.snapshot()

    first = run(world, f"import yaml\n{WHERE}print(yaml.version, torch.__version__)", "--yes", "--json")
    assert (first.code, first.outcomes, first["proven"]) == (0, [("rocm", "passed")], True)
    assert first.stderr.endswith(f"{first['environment']}\n6 2.15.0+rocm10.2.0\n")
    assert (environments(world), world.snapshot()) == ([first["environment"]], before)
    assert not (world.prefix / ".gpudoctor").exists()

    world.server.log.clear()
    edited = run(world, f"import yaml\n{WHERE}")
    assert (edited.stdout, edited.stderr, world.server.log) == (f"{first['environment']}\n", "", [])

    run(world, None)  # Python has added its bytecode folder by now
    world.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    again = run(world, None)
    assert again.stdout == edited.stdout
    assert "gpudoctor.run.fast_path" in again.stderr and "gpudoctor.install.core" not in again.stderr

    del world.variables["PYTHONPROFILEIMPORTTIME"]
    (Path(first["environment"]) / "bin/python").unlink()
    assert run(world, None, "--yes", "--json").outcomes == [("rocm", "passed")]


def test_a_changed_requirement_or_card_gets_another_environment(world):
    world.publish_amd()
    for version in ("3.0", "4.0"):
        world.publish("pypi", "tqdm", version)
    put(world.folder, "helper.py", "")
    script = f"import helper\n{WHERE}"
    bare = run(world, script, "--yes").stdout

    put(world.folder, "helper.py", "import tqdm\nprint(tqdm.__version__)")
    assert run(world, None, "--yes").stdout.split()[0] == "4.0"
    put(world.folder, "requirements.txt", "tqdm<4")
    assert run(world, None, "--yes").stdout.split()[0] == "3.0"
    (world.folder / "requirements.txt").unlink()
    put(world.folder, "helper.py", "")
    assert (run(world, None).stdout, len(environments(world))) == (bare, 3)

    world.has("RX 6800")
    reboot(world)
    assert run(world, None, "--dry-run", "--offline", "--json")["environment"] not in environments(world)


@pytest.mark.parametrize(
    "path",
    [
        "proc/sys/kernel/random/boot_id",
        "sys/module/nvidia/version",
        "sys/bus/pci/devices/0000:03:00.0/device",
        "etc/ld.so.cache",
        "usr/share/vulkan/icd.d/radeon.json",
        "dev/dri/renderD129",
    ],
)
def test_the_shortcut_notices_a_change_of_the_machine(tmp_path, path):
    put(tmp_path, "sys/bus/pci/devices/0000:03:00.0/class", "0x030000")
    before = machine_stamp(tmp_path)
    put(tmp_path, "sys/bus/pci/devices/0000:04:00.0/class", "0x020000")
    assert machine_stamp(tmp_path) == before
    put(tmp_path, path, "new")
    assert machine_stamp(tmp_path) != before


def test_an_unknown_name_is_installed_only_on_a_typed_yes(world):
    world.publish_amd()
    world.publish("pypi", "mystery", "1.0")
    world.publish("pypi", "declined", "1.0")
    (world.folder / "train.py").write_text("import mystery\nprint(mystery.__version__)\nimport declined")

    with world.start("run", "--yes", "train.py", stdin=subprocess.PIPE) as child:
        _, stderr = child.communicate("y\ny\n")
    assert (child.returncode, "Name its package in requirements.txt" in stderr) == (1, True)
    assert not any("mystery" in path for _, path in world.server.log)

    with world.start("run", "--yes", "--dry-run", "--json", "--offline", "train.py") as child:
        assert json.loads(child.communicate()[0])["unknown_imports"] == ["declined", "mystery"]

    (world.folder / "train.py").write_text(
        "import mystery\nprint(mystery.__version__)\nexit()\nimport declined"
    )
    assert run(world, None, "--yes", answers=["", "y"]).stdout == "1.0\n"
    assert not any("declined" in path for _, path in world.server.log)
    reboot(world)
    remembered = run(world, None, answers=[])
    assert (remembered.stdout, "[y/N]" in remembered.stderr) == ("1.0\n", False)


def test_a_declared_package_may_provide_an_unknown_import(world):
    world.publish_amd()
    world.publish("pypi", "some-kit", "1.0", files={"kit.py": "print('kit')"})
    put(world.folder, "requirements.txt", "some-kit")
    result = run(world, "import kit", "--yes", answers=[])
    assert (result.stdout, "imports kit" in result.stderr) == ("kit\n", False)


def test_nothing_is_built_without_consent(world):
    world.publish_amd()
    result = run(world, WHERE)
    assert (result.code, result.stdout, environments(world)) == (1, "", [])
    assert "Add --yes" in result.stderr


def test_the_cpu_is_never_a_silent_fallback(world):
    world.publish_amd("segfault")
    world.publish_torch("pytorch/cpu", "2.15.0+cpu")
    refused = run(world, "print('ran')", "--yes", "--json")
    assert (refused.code, ("rocm", "crashed") in refused.outcomes, "ran\n" in refused.stderr) == (
        1,
        True,
        False,
    )

    put(world.folder, "requirements.txt", "numpy")
    accepted = run(world, None, "--yes", answers=["y"])
    assert (accepted.stdout, "runs on the CPU only" in accepted.stderr) == ("ran\n", True)
    assert "it crashed here" in accepted.stderr  # in the other environment
    assert run(world, None, "--yes").code == 1


def test_a_hidden_gpu_stops_a_script_that_ran_before(proven, monkeypatch):
    assert run(proven, WHERE).code == 0
    monkeypatch.setitem(proven.variables, "HIP_VISIBLE_DEVICES", "-1")
    result = run(proven, None)
    assert (result.code, result.stdout, "unset HIP_VISIBLE_DEVICES" in result.stderr) == (1, "", True)


@pytest.mark.parametrize(("name", "value"), [("CUDA_VISIBLE_DEVICES", ""), ("GPUDOCTOR_BRIDGE", "0")])
def test_a_bridge_that_is_switched_off_is_pointed_out(name, value, catalog):
    receipt = Receipt("2026-01-01", "0.1.0", "vulkan", {}, {}, "", hooked=True, proof="trained")
    python = Python("3.11", torch=InstalledTorch("2.13.0+cpu", "cpu"), startup=Startup(bridge=True))
    machine = Machine(System(), python, variables={name: value})
    assert list(reminders("a.py", receipt, machine, catalog)) == [
        f"a.py will not see the GPU, because {name}={value!r} is set."
    ]


def test_clean_frees_all_but_the_environment_in_use(world):
    world.publish_amd()
    idle = run(world, WHERE, "--yes").stdout.strip()
    put(world.folder, "requirements.txt", "numpy")
    run(world, "import sys\nprint(sys.prefix, flush=True)\nsys.stdin.read()", "--yes")
    assert world.gpudoctor("clean", answers=["n"]).code == 1

    with world.start("run", "train.py", stdin=subprocess.PIPE) as child:
        busy = child.stdout.readline().strip()
        result = world.gpudoctor("clean", "--yes", "--json")
        child.communicate()
    states = {entry["path"]: (entry["in_use"], entry["deleted"]) for entry in result["environments"]}
    assert (states, environments(world)) == ({idle: (False, True), busy: (True, False)}, [busy])
    assert result["freed_bytes"] > 2000 and "train.py" in result.stderr

    world.gpudoctor("clean", "--yes")
    assert environments(world) == []


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        (["torch.distributed.run", "--nproc-per-node", "2", "app/train.py", "b.py"], ["einops", "tqdm"]),
        (["streamlit", "run", "app/train.py"], ["einops", "streamlit", "tqdm"]),
        (["py_compile", "app/train.py"], []),
    ],
)
def test_the_script_behind_a_launcher_is_read(world, command, needed):
    put(world.folder, "app/train.py", "import torch, tqdm")
    put(world.folder, "app/requirements.txt", "einops")
    put(world.folder, "b.py", "import yaml")
    result = world.gpudoctor("run", "--dry-run", "--offline", "--json", "-m", *command)
    assert sorted(json.loads(result.stdout)["requirements"]) == sorted(["torch", *needed])


def test_retry_proves_a_cached_environment_again(world):
    world.publish_amd()
    assert run(world, WHERE, "--yes", "--json").outcomes == [("rocm", "passed")]
    assert run(world, None, "--yes", "--json").outcomes == []
    assert run(world, None, "--yes", "--json", "--retry").outcomes == [("rocm", "passed")]

"""The command line's contract: JSON, exit statuses, and the wheel that carries it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpudoctor import __version__
from tests.support.real_torch import gpudoctor

ROOT = Path(__file__).parent.parent


def test_plain_gpudoctor_checks():
    result = json.loads(gpudoctor("--json", "--gpu", "1002:73DF", "--gpu", "Arc A770").stdout)
    assert result["schema"] == 1
    assert [(gpu["vendor"], gpu["pci_id"], gpu["arch"]) for gpu in result["gpus"]] == [
        ("amd", "1002:73df", "gfx1031"),
        ("intel", None, None),
    ]
    assert [finding for finding in result["findings"] if finding["severity"] == "error"] == []


def test_a_long_list_of_ruled_out_builds_is_cut_short_but_for_json():
    arguments = ("install", "torch", "--dry-run", "--gpu", "RX 580", "--os", "linux")
    names = json.loads(gpudoctor(*arguments, "--json").stdout)["rejected"][-1]["name"].split(", ")
    assert f"{names[1]} and {len(names) - 2} more: ROCm" in gpudoctor(*arguments, "-v").stdout


def test_an_error_finding_gives_status_1():
    done = gpudoctor("check", "--json", "--gpu", "RX 9070 XT", "--env", "HSA_OVERRIDE_GFX_VERSION=10.3.0")
    finding = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, finding["cause"]) == (1, "override-harmful")
    assert {"code", "severity", "title", "evidence", "fix"} <= finding.keys()


def test_a_plan_for_another_machine():
    done = gpudoctor("install", "torch", "--dry-run", "--json", "--gpu", "GTX 1080 Ti", "--os", "windows")
    best = json.loads(done.stdout)["candidates"][0]
    assert (done.returncode, best["backend"], best["index_url"]) == (
        0,
        "cuda",
        "https://download.pytorch.org/whl/cu126",
    )
    assert best["python"] == "{}.{}".format(*sys.version_info)
    assert best["reasons"] and best["sources"] and best["confidence"]


@pytest.mark.parametrize(
    "arguments",
    [["check", "--nonsense"], ["check", "--env", "X"], ["frobnicate"], ["check", "--gpu", "toaster"]],
)
def test_wrong_usage_gives_status_2_and_still_one_json_object(arguments):
    done = gpudoctor(*arguments, "--json")
    assert (done.returncode, set(json.loads(done.stdout))) == (2, {"schema", "error"})


@pytest.mark.parametrize("name", ["NVIDIA", "Radeon RX 9999"])
def test_an_unknown_model_is_checked_by_its_vendor_and_promised_no_build(name):
    done = gpudoctor("check", "--gpu", name)
    assert (done.returncode, f"[-]  GPU        {name} (unknown model)" in done.stdout) == (0, True)
    assert done.stdout.endswith("on that machine:\n  gpudoctor check\n")
    assert json.loads(gpudoctor("check", "--gpu", name, "--json").stdout)["unknown_gpus"] == [name]


def test_a_name_of_no_vendor_gets_a_diagnosis_and_keeps_its_released_status():
    arguments = [
        "check",
        "--gpu",
        "toaster",
        "--gpu",
        "RX 9070 XT",
        "--env",
        "HSA_OVERRIDE_GFX_VERSION=10.3.0",
    ]
    done = gpudoctor(*arguments)
    assert (done.returncode, "unset HSA_OVERRIDE_GFX_VERSION" in done.stdout) == (2, True)
    assert done.stderr.count("'toaster' is not in the database") == 1

    diagnosis = json.loads(gpudoctor(*arguments, "--json").stdout)["error"]["diagnosis"]
    assert (diagnosis["unknown_gpus"], diagnosis["findings"][0]["cause"]) == (["toaster"], "override-harmful")


@pytest.mark.parametrize("name", ["NVIDIA", "Radeon RX 9999", "toaster"])
def test_explain_promises_no_build_for_an_unknown_card(name):
    error = "CUDA error: no kernel image is available for execution on the device"
    result = json.loads(gpudoctor("explain", error, "--gpu", name, "--json").stdout)
    assert (result["unknown_gpus"], result["findings"][0]["code"]) == ([name], "no-code-for-gpu")
    assert "torch==" not in result["findings"][0]["fix"]


def test_explain_names_a_vulkan_build_by_its_title_and_not_as_a_cpu_wheel():
    fix = gpudoctor("explain", "hipErrorNoBinaryForGpu: Unable to find code object", "--gpu", "RX 580").stdout
    assert "for Vulkan" in fix and "+cpu" not in fix


def test_names_stay_text_on_an_ascii_console():
    done = gpudoctor("check", "--gpu", "[red]RX 580[/red] \x1b[2J é", PYTHONIOENCODING="ascii")
    assert "[red]RX 580[/red]  ?" in done.stdout


def test_bench_without_torch_says_what_to_do(tmp_path):
    done = gpudoctor("bench", cwd=tmp_path)
    assert (done.returncode, "gpudoctor install torch" in done.stderr) == (1, True)


def test_the_wheel_holds_the_database_and_one_top_level_name(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.partition("/")[0] for name in wheel.namelist()} == {
            "gpudoctor",
            f"gpudoctor-{__version__}.dist-info",
        }
        wheel.extractall(tmp_path / "site")
    code = (
        "from gpudoctor.db.load import load_catalog; catalog = load_catalog(); "
        "print(catalog.directory, catalog.arch_of('1002:73df').name)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, text=True
    )
    assert printed == f"{tmp_path}/site/gpudoctor/compat_db gfx1031\n"


def test_a_torch_outside_any_environment_is_pointed_out(world):
    world.make_venv(world.publish_torch("old", "2.9.1+cpu"))
    world.variables["PATH"] = str(world.prefix.rename(world.root / "system") / "bin")
    result = world.gpudoctor("check", "--json")
    (finding,) = (f for f in result["findings"] if f["cause"] == "other-python")
    assert (result["torch"]["version"], finding["code"]) == ("2.9.1+cpu", "python-needs-system-flag")

"""The benches, reports, wheelhouses, caches and data that the release wrote still open and work."""

import hashlib
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest

from gpudoctor import api
from tests.released import scenarios, trees
from tests.released.losses import find_lost_keys, find_lost_values
from tests.released.trees import FIXTURES, read_json


def make_key(data):
    """Return the name that the release gives to a file in its cache."""
    return hashlib.sha256(data).hexdigest()[:16]


def test_a_saved_bench_is_compared_with(world):
    trees.restore_tree(world, "installed")
    scenarios.script_the_bench(world)
    released = read_json("bench-saved.json")
    against = str(FIXTURES / "bench-saved.json")
    result = world.gpudoctor("bench", "--json", "--against", against, "--save", "new.json")
    assert result.code == 0, result

    assert result["comparison"]["date"] == released["date"]
    assert result["comparison"]["differences"] == []
    earlier_figures = {change["before"] for change in result["comparison"]["changes"]}
    [device] = released["devices"]
    assert {workload["device"]["median_ms"] for workload in device["workloads"]} <= earlier_figures
    assert {matmul["tflops"] * 1000 for matmul in device["matmul"]} <= earlier_figures
    assert {device["bandwidth"]["gb_s"], device["transfer"]["to_device_gb_s"]} <= earlier_figures

    released["notes"] = []  # it has one only while this machine is busy
    assert find_lost_keys(released, json.loads((world.folder / "new.json").read_text())) == []


def test_the_last_bench_is_found_in_the_cache(world):
    world.make_venv()
    key = make_key(os.fsencode(world.prefix.resolve()))
    cached = world.root / f"home/.cache/gpudoctor/bench/{key}.json"
    cached.parent.mkdir(parents=True)
    shutil.copyfile(FIXTURES / "bench-last.json", cached)
    report = world.gpudoctor("report", "--json", "--no-import")
    assert find_lost_values(read_json("report.json")["bench"], report["bench"]) == []


@pytest.mark.parametrize("name", ["report.md", "report.json"])
def test_a_report_is_replayed(world, name):
    released = read_json("report.json")
    world.has("RTX 4090")
    result = world.gpudoctor("check", "--json", "--from", str(FIXTURES / name))
    assert result.code == 1, result
    assert [gpu["arch"] for gpu in result["gpus"]] == ["gfx1031"]
    assert result["torch"] == {"version": scenarios.OVERRIDDEN_BUILD, "backend": "rocm"}
    for key in ("code", "cause", "severity", "blocks", "cure"):
        assert result["findings"][0][key] == released["findings"][0][key]


def test_the_machine_in_a_report_opens_whole():
    released = read_json("report.json")["machine"]
    machine = msgspec.convert(released, api.Machine)
    assert find_lost_values(released, json.loads(msgspec.json.encode(machine))) == []


def test_every_part_of_a_report_is_compared(world):
    changed = read_json("report.json")
    changed["machine"]["system"]["kernel"] = "6.9.0"
    changed["details"]["cpu"]["Model name"] = "Another CPU"
    changed["imports"][0]["outcome"] = "crashed"
    changed["bench"]["correct"] = False
    (world.folder / "changed.json").write_text(json.dumps(changed))

    result = world.gpudoctor("compare", "--json", str(FIXTURES / "report.md"), "changed.json")
    assert (result.code, result["damaged"]) == (0, []), result
    fields = {difference["field"] for difference in result["differences"]}
    assert fields == {"system.kernel", "cpu.Model name", "import.torch.outcome", "bench.correct"}


def test_a_wheelhouse_is_installed_from(world):
    world.make_venv()
    wheelhouse = shutil.copytree(FIXTURES / "wheelhouse", world.root / "wheels")
    result = world.install("--offline", "--no-verify", "--find-links", str(wheelhouse))
    assert result.outcomes == [("rocm", "passed")], result
    assert world.server.log == []
    # Only the manifest tells which of the two files of this name came from AMD's index.
    assert world.python("import triton; print(triton.origin)").stdout == "amd\n"


def test_a_wheelhouse_keeps_its_manifest_when_it_is_added_to(world):
    wheelhouse = shutil.copytree(FIXTURES / "wheelhouse", world.root / "wheels")
    shutil.copy(wheelhouse / "numpy-2.4.0-py3-none-any.whl", world.server.root / "pypi")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    result = world.gpudoctor("download", str(wheelhouse), "--backend", "cpu", *scenarios.list_mirrors(world))
    assert result.code == 0, result

    manifest = json.loads((wheelhouse / "gpudoctor-wheelhouse.json").read_text())
    assert find_lost_values(read_json("wheelhouse/gpudoctor-wheelhouse.json"), manifest) == []
    released_sums = (FIXTURES / "wheelhouse/gpudoctor.sha256").read_text().splitlines()
    assert set(released_sums) < set((wheelhouse / "gpudoctor.sha256").read_text().splitlines())


def test_the_cache_of_run_is_used_and_cleaned(world):
    script = world.folder / "train.py"
    script.write_text(scenarios.SCRIPT)
    cache = world.root / "home/.cache/gpudoctor/run"
    replacements = trees.map_to_world(world)
    released_script = f"{trees.NEUTRAL_PROJECT}/train.py"
    replacements[make_key(ascii((released_script,)).encode())] = make_key(ascii((str(script),)).encode())
    files = trees.load_tree("run-cache", replacements)
    trees.write_tree(files, cache)
    [environment] = cache.glob("environments/*")
    [shortcut] = cache.glob("shortcuts/*")

    # An environment's name depends on the version of Python.
    released_python = read_json("report.json")["machine"]["python"]["version"]
    if not released_python.startswith(f"3.{sys.version_info.minor}."):
        planned = world.gpudoctor("run", "--json", "--dry-run", "--offline", "train.py")
        environment = environment.rename(planned["environment"])
    world.prefix = environment
    world.make_venv()

    # Without the stored answer about rarelib, the script would get another environment.
    result = world.gpudoctor("run", "train.py")
    assert (result.code, result.stdout, world.server.log) == (0, f"{environment}\n", []), result
    [new_shortcut] = set(cache.glob("shortcuts/*")) - {shortcut}
    shutil.copyfile(shortcut, new_shortcut)
    assert world.gpudoctor("run", "train.py").stdout == f"{environment}\n"

    label = json.loads((environment / ".gpudoctor/run.json").read_text(encoding="utf-8"))
    [entry] = world.gpudoctor("clean", "--json", "--yes")["environments"]
    assert (entry["build"], entry["program"], entry["deleted"]) == (label["build"], str(script), True)


def test_an_overlay_applies_with_its_trusted_host(world):
    trees.write_tree(trees.load_tree("overlay"), world.root / "home/.config/gpudoctor")
    assert world.gpudoctor("db", "trust", "--json")["trusted_hosts"] == ["wheels.example.org"]
    plan = world.install("--dry-run", "--offline", "--gpu", "Overlay Card", "--backend", "rocm")
    assert plan["candidates"][0]["env"]["HSA_ENABLE_SDMA"] == "0", plan
    assert "https://wheels.example.org/rocm7.2" in [
        candidate["index_url"] for candidate in plan["candidates"]
    ]


def test_a_stored_update_is_used(world):
    current = read_json("update-current.json")
    stored = world.root / "home/.local/share/gpudoctor/database"
    data = stored / current["folder"]
    with zipfile.ZipFile(FIXTURES / "update.zip") as archive:
        archive.extractall(data)

    # An update must be as new as the bundled data, and may hold only the commands that came with gpudoctor.
    bundled = world.gpudoctor("db", "show", "--json")
    edition = data / "edition.toml"
    edition.write_text(re.sub(r"(?m)^date = .*", f"date = {bundled['data']['date']}", edition.read_text()))
    shutil.copy(Path(bundled["folder"], "remedies.toml"), data)
    shutil.copyfile(FIXTURES / "update-current.json", stored / "current.json")

    card = world.gpudoctor("db", "show", "Update Card", "--json")
    assert card.code == 0, world.gpudoctor("db", "show", "--json")["data"]
    assert (card["arch"], card["data"]["update"]) == ("gfx1031", current["source"])

"""What the release left in an environment still opens and works."""

import json
from pathlib import Path

from gpudoctor.environment.guard import read_guard
from tests.released import scenarios, trees
from tests.released.losses import find_lost_keys, find_lost_values
from tests.support.world import take_snapshot

SHOW_OVERRIDE = "import os, torch; print(os.environ.get('HSA_OVERRIDE_GFX_VERSION'))"
SHOW_KERAS_BACKEND = "import keras; print(keras.backend)"


def read_record(world, name):
    return json.loads((world.prefix / ".gpudoctor" / name).read_text(encoding="utf-8"))


def read_packages(world):
    """Return the environment's files, without gpudoctor's records."""
    files = trees.read_tree(world.prefix)
    return {name: file for name, file in files.items() if not name.startswith(".gpudoctor/")}


def restore_unchanged(world, name):
    """Restore a tree with its neutral paths, because its digests cover the sizes of the files."""
    world.make_venv()
    trees.write_tree(trees.load_tree(name), world.prefix)


def list_codes(result):
    return [finding["code"] for finding in result["findings"]]


def test_a_receipt_means_that_there_is_nothing_to_change(world):
    trees.restore_tree(world, "installed")
    torch = take_snapshot(world.site_packages / "torch")
    result = world.install()
    assert (result.code, result["changed"], result["proven"]) == (0, False, True), result
    assert "--retry" in result.stderr
    assert find_lost_values(read_record(world, "receipt.json")["candidate"], result["installed"]) == []
    assert take_snapshot(world.site_packages / "torch") == torch
    assert read_guard(world.site_packages) and not (world.prefix / "pip.conf").exists()

    migrated = world.snapshot()
    world.install()
    assert world.snapshot() == migrated


def test_the_released_proof_is_widened_without_a_download(world):
    trees.restore_tree(world, "installed")
    receipt = read_record(world, "receipt.json")
    stand_in = Path(__file__).parents[1] / "support/stand_in_torch.py"
    (world.site_packages / "torch/__init__.py").write_text(stand_in.read_text())  # it knows the new stages
    result = world.install("--retry", "--offline", "--backend", "rocm")

    assert result.outcomes[-1] == ("rocm", "passed"), result
    assert read_record(world, "receipt.json")["packages"] == receipt["packages"]
    assert "proof-outdated" not in list_codes(world.gpudoctor("check", "--json"))


def test_a_receipt_shows_drift(world):
    trees.restore_tree(world, "installed")
    assert list_codes(world.gpudoctor("check", "--json")) == ["proof-outdated", "pip-guard-outdated"]

    scenarios.use_card(world, kernel="6.9.0")
    assert list_codes(world.gpudoctor("check", "--json")) == [
        "driver-changed",
        "proof-outdated",
        "pip-guard-outdated",
    ]

    version = world.site_packages / "torch/version.py"
    version.write_text(version.read_text().replace("2.14.1", "2.14.0"))
    next(world.site_packages.glob("torch-*.dist-info")).rename(
        world.site_packages / "torch-2.14.0+rocm7.2.dist-info"
    )
    assert "build-replaced" in list_codes(world.gpudoctor("check", "--json"))


def test_a_report_holds_the_receipt_history_hook_and_last_bench(world):
    trees.restore_tree(world, "installed")
    (world.prefix / ".gpudoctor/bench.json").write_text(json.dumps(trees.read_json("bench-last.json")))
    released = trees.read_json("report.json")
    report = world.gpudoctor("report", "--json", "--no-import", "--no-redact")

    assert report["proofs"] == released["proofs"]
    assert find_lost_values(released["bench"], report["bench"]) == []
    for key in ("last_install", "startup"):
        assert find_lost_values(released["machine"]["python"][key], report["machine"]["python"][key]) == []
    crashed, passed = released["attempts"]
    del crashed["log"]  # its paths differ
    assert find_lost_values([crashed, passed], report["attempts"]) == []
    assert "Segmentation fault" in report["attempts"][0]["log"]


def test_a_new_install_replaces_the_hook_and_the_constraint(world):
    trees.restore_tree(world, "installed")
    records = {
        name: read_record(world, name) for name in ("receipt.json", "attempts.json", "last-change.json")
    }
    assert world.python(SHOW_OVERRIDE).stdout == "10.3.0\n"

    world.publish_amd()
    assert world.install("--upgrade", "--retry").outcomes == [("rocm", "passed")]
    imported = world.python(SHOW_OVERRIDE)
    assert (imported.stdout, imported.stderr) == ("None\n", "")
    assert read_guard(world.site_packages)["torch"].pins == {"torch": "2.15.0+rocm10.2.0"}
    assert not (world.prefix / "gpudoctor-constraints.txt").exists()
    assert not (world.prefix / "pip.conf").exists()

    # A key that was renamed and has a default would be read without an error, so compare what is written.
    records["receipt.json"]["candidate"]["env"] = {}  # the new build needs no variable
    for name, released in records.items():
        assert find_lost_keys(released, read_record(world, name)) == [], name
    assert find_lost_values(records["attempts.json"], read_record(world, "attempts.json")) == []


def test_installing_another_framework_keeps_the_hook_and_the_constraint(world):
    trees.restore_tree(world, "installed")
    hook = world.site_packages / "_gpudoctor/__init__.py"
    hook.write_text(hook.read_text() + "# The released hook.\n")
    world.publish("pypi", "jax", "0.10.2", ["jaxlib==0.10.2"])
    world.publish("pypi", "jaxlib", "0.10.2")
    world.publish("pypi", "keras", "3.16.0", files=scenarios.KERAS_FILES)
    result = world.install("jax", "keras", "--backend", "cpu", "--no-verify")
    assert result.code == 0, result

    # The current hook now reads the released settings.
    assert "# The released hook." not in hook.read_text()
    assert world.python(SHOW_OVERRIDE).stdout == "10.3.0\n"
    assert world.python(SHOW_KERAS_BACKEND).stdout == "jax\n"
    guarded = read_guard(world.site_packages)
    assert guarded["torch"].pins == {"torch": scenarios.OVERRIDDEN_BUILD}
    assert guarded["jax"].pins == {"jax": "0.10.2"}


def test_an_undo_record_is_undone(world):
    restore_unchanged(world, "installed")
    title = read_record(world, "last-change.json")["title"]
    result = world.gpudoctor("undo", "--json")
    assert (result.code, result["undone"]) == (0, title), result
    assert read_packages(world) == trees.load_tree("before-installed")
    assert not (world.prefix / ".gpudoctor/receipt.json").exists()


def test_an_undo_record_protects_later_changes(world):
    restore_unchanged(world, "installed")
    (world.site_packages / "torch/patch.py").touch()
    before = world.snapshot()
    assert world.gpudoctor("undo", "--json").code == 1
    assert world.snapshot() == before


def test_an_interrupted_install_is_rolled_back(world):
    restore_unchanged(world, "interrupted")
    assert not (world.site_packages / "torch").exists()
    assert world.gpudoctor("check", "--json")["torch"]["version"] == "2.5.1+cu124"
    assert read_packages(world) == trees.load_tree("before-interrupted")
    for name in ("journal.json", "receipt.json", "stage"):
        assert not (world.prefix / ".gpudoctor" / name).exists()


def test_a_history_skips_the_builds_that_crashed_or_froze(world):
    world.make_venv()
    (world.prefix / ".gpudoctor").mkdir()
    history = trees.read_json("history.json")
    (world.prefix / ".gpudoctor/attempts.json").write_text(json.dumps(history))
    world.publish_amd()
    scenarios.publish_overridden_build(world)

    result = world.install("--backend", "rocm")
    assert (result.code, world.server.downloads) == (1, []), result
    reasons = {rejection["name"]: rejection["reason"] for rejection in result["rejected"]}
    crashed, froze = history["attempts"]
    assert crashed["detail"] in reasons[crashed["name"]]
    assert froze["date"] in reasons[froze["name"]]


def test_the_receipts_of_several_frameworks_still_hold(world):
    scenarios.use_card(world, "RTX 4090")
    trees.restore_tree(world, "frameworks")
    result = world.install(*scenarios.FRAMEWORKS, "--no-verify")
    assert (result.code, result["changed"], result["proven"]) == (0, False, False), result
    for name in ("jax", "tensorflow"):
        candidate = read_record(world, f"receipt-{name}.json")["candidate"]
        assert find_lost_values(candidate, result["frameworks"][name]) == []
    assert world.python(SHOW_KERAS_BACKEND).stdout == "jax\n"


def test_several_frameworks_are_undone_together(world):
    restore_unchanged(world, "frameworks")
    result = world.gpudoctor("undo", "--json")
    assert result.code == 0, result
    assert read_packages(world) == {}
    assert list(world.prefix.glob(".gpudoctor/receipt*")) == []

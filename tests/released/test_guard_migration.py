"""The release's constraint files are seen, migrated and removed; and `detach` leaves only the packages."""

import configparser
import subprocess
import sys

import pytest

from gpudoctor.environment.constraint_files import find_fault, without_our_setting
from gpudoctor.environment.guard import GUARD_PACKAGE, read_guard
from gpudoctor.install.guard_repair import remove_constraint_files
from tests.released import scenarios, trees
from tests.support.machines import put

OURS = "file:///old%20place/.venv/gpudoctor-constraints.txt"
SETTING = f"constraint =\n    {OURS}\n"


@pytest.mark.parametrize(
    ("text", "inherited", "expected"),
    [
        (f"[install]\n{SETTING}", [], ""),
        (
            f"# mine\n[list]\nformat = freeze\n\n[install]\n{SETTING}",
            [],
            "# mine\n[list]\nformat = freeze\n\n",
        ),
        (f"[install]\nno-compile = true\n{SETTING}[list]\n", [], "[install]\nno-compile = true\n[list]\n"),
        (f"[install]\nconstraint =\n    /a.txt\n    {OURS}\n", [], "[install]\nconstraint = /a.txt\n"),
        (f"[install]\nconstraint =\n    /a.txt\n    {OURS}\n", ["/a.txt"], ""),
        (
            f"[global]\nconstraint=/a.txt\n[install]\nconstraint=/a.txt {OURS}",
            [],
            "[global]\nconstraint=/a.txt\n",
        ),
        (
            f"[install]\n  constraint = /a.txt\n\nconstraint =\n    /a.txt\n    {OURS}\n",
            [],
            "[install]\n  constraint = /a.txt\n\n",
        ),
        (f"[install]\r\nconstraint = \r\n\t{OURS}\r\npre = true\r\n", [], "[install]\r\npre = true\r\n"),
    ],
)
def test_only_our_setting_leaves_a_pip_conf(text, inherited, expected):
    edited = without_our_setting(text, inherited)
    assert edited == expected
    configparser.RawConfigParser().read_string(edited)  # strictly, as pip does


def test_each_fault_is_told_apart(tmp_path):
    prefix = tmp_path / "prøject dir"
    put(prefix, "gpudoctor-constraints.txt", "# [torch]\ntorch==2.14.1")
    setting = f"constraint =\n    {(prefix / 'gpudoctor-constraints.txt').as_uri()}"
    installed = {"torch": "2.14.1+cu130"}

    put(prefix, "pip.conf", f"[install]\n{setting}")
    assert (find_fault(prefix, installed), find_fault(prefix, {})) == ("outdated", "stale-pin")
    put(prefix, "pip.conf", f"[install]\n  constraint = /a.txt\n{setting}")
    assert find_fault(prefix, installed) == "duplicate-setting"
    put(prefix, "pip.conf", f"[install]\n{SETTING}")
    assert find_fault(prefix, installed) == "wrong-path"
    assert find_fault(tmp_path, installed) is None


def test_the_users_lines_and_a_private_files_mode_are_kept(tmp_path, catalog):
    put(tmp_path, "gpudoctor-constraints.txt", "# [torch]\ntorch==2.14.1\nnumpy==1.26.4")
    put(tmp_path, "pip.conf", f"[install]\n{SETTING}")
    (tmp_path / "pip.conf").chmod(0o600)
    remove_constraint_files(tmp_path, catalog)

    assert (tmp_path / "pip-constraints.txt").read_text() == "numpy==1.26.4\n"
    assert (tmp_path / "pip.conf").read_text().split()[-1] == (tmp_path / "pip-constraints.txt").as_uri()
    assert (tmp_path / "pip.conf").stat().st_mode & 0o777 == 0o600


def test_detach_leaves_only_the_packages(world):
    trees.restore_tree(world, "installed")
    put(world.site_packages, f"{GUARD_PACKAGE}/torch.json")
    before = world.snapshot()
    refused = world.gpudoctor("detach")
    assert (refused.code, world.snapshot()) == (1, before)
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in refused.stderr

    assert world.gpudoctor("detach", "--yes").code == 0
    ours = ("gpudoctor", "pip.conf")
    assert world.snapshot() == {name: file for name, file in before.items() if not any(map(name.count, ours))}
    assert not (world.prefix / ".gpudoctor").exists()
    assert world.gpudoctor("detach", "--json")["removed"] == []


def test_uninstall_points_to_undo_and_detach(world):
    result = world.gpudoctor("uninstall", "torch")
    assert result.code == 2
    assert "`gpudoctor undo`" in result.stderr and "`gpudoctor detach`" in result.stderr


def list_codes(result):
    """Return the findings' codes, without the notice that every released environment has a narrower proof."""
    return [finding["code"] for finding in result["findings"] if finding["code"] != "proof-outdated"]


def test_fix_repairs_pip_in_a_moved_environment(world):
    trees.restore_tree(world, "installed")
    world.folder = world.folder.rename(world.root / "renamed")
    world.prefix = world.folder / ".venv"
    packages = world.packages()
    assert list_codes(world.gpudoctor("check", "--json")) == ["pip-guard-broken"]

    fixed = world.gpudoctor("fix", "--yes", "--json")
    assert (fixed["steps"][0]["outcome"], list_codes(fixed), world.packages()) == ("applied", [], packages)
    guarded = read_guard(world.site_packages)["torch"]
    assert guarded.pins == {"torch": scenarios.OVERRIDDEN_BUILD}
    assert guarded.companions["torchvision"] == "0.29.1+rocm7.2"
    assert guarded.pages["torchvision"] == (f"{world.server.url}/pytorch/rocm7.2/torchvision/",)

    world.publish("pypi", "six", "1.0")
    pip = [sys.executable, "-m", "pip", "--python", world.prefix, "install", "six"]
    subprocess.run(pip, env=world.variables, capture_output=True, check=True)


def test_fix_rebuilds_a_damaged_guard_and_respects_an_emptied_file(world):
    trees.restore_tree(world, "installed")
    (world.prefix / "gpudoctor-constraints.txt").write_text("")
    assert list_codes(world.gpudoctor("fix", "--yes", "--json")) == []
    assert (read_guard(world.site_packages), (world.prefix / "pip.conf").exists()) == ({}, False)

    put(world.site_packages, f"{GUARD_PACKAGE}/torch.json", "{")
    fixed = world.gpudoctor("fix", "--yes", "--json")
    assert (fixed["steps"][0]["code"], list_codes(fixed)) == ("pip-guard-broken", [])
    assert read_guard(world.site_packages)["torch"].pins["torch"] == scenarios.OVERRIDDEN_BUILD


def test_the_releases_install_can_be_undone_after_the_migration(world):
    world.make_venv()
    trees.write_tree(trees.load_tree("installed"), world.prefix)
    world.gpudoctor("fix", "--yes")
    assert read_guard(world.site_packages)

    assert world.gpudoctor("undo").code == 0
    files = trees.read_tree(world.prefix)
    packages = {name: file for name, file in files.items() if not name.startswith(".gpudoctor/")}
    assert packages == trees.load_tree("before-installed")

"""Real mounts, as in a container: overlayfs, a read-only home, a full cache and a second disk.

Each test runs again inside a mount namespace of its own, so that nothing outside sees its mounts.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpudoctor.model.machine import System
from tests.support.world import take_snapshot

pytestmark = pytest.mark.heavy

INSIDE = "GPUDOCTOR_TESTS_IN_NAMESPACE"
NEW = "2.15.0+rocm10.2.0"
in_namespace = pytest.mark.skipif(INSIDE not in os.environ, reason="test_in_a_mount_namespace runs it")


@pytest.mark.skipif(INSIDE in os.environ, reason="this is the namespace")
def test_in_a_mount_namespace():
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "heavy",
        __file__,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"--basetemp={scratch}/tests", "--tb=short"]
        done = subprocess.run([*command, *options], env=os.environ | {INSIDE: "1"}, check=False)
    assert done.returncode == 0


@pytest.fixture
def mount():
    """Mount file systems, and unmount them after the test."""
    places = []

    def mount_one(kind, options, place):
        subprocess.run(["mount", "-t", kind, "-o", options, kind, place], check=True)
        places.append(place)

    yield mount_one
    for place in reversed(places):
        subprocess.run(["umount", "--lazy", place], check=True)


@pytest.fixture
def overlay(mount, tmp_path):
    """Turn what a directory holds now into an image's layer, and return the directory of the changes."""

    def cover(directory):
        layer = Path(tempfile.mkdtemp(dir=tmp_path))
        for name in ("upper", "work"):
            (layer / name).mkdir()
        (layer / "lower").symlink_to(directory)
        mount(
            "overlay",
            f"lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work,userxattr",
            directory,
        )
        return layer / "upper"

    return cover


@pytest.fixture
def old_wheels(world):
    world.publish_amd()
    return [
        world.publish_torch("old", "2.8.0", reports="2.8.0+cu128"),
        world.publish("old", "bystander", "1.0"),
    ]


@in_namespace
def test_a_package_of_the_image_is_replaced_and_put_back(world, old_wheels, overlay):
    world.make_venv(*old_wheels)
    before = world.snapshot()
    upper = overlay(world.prefix)
    with pytest.raises(OSError, match="cross-device"):
        (world.site_packages / "torch").rename(world.site_packages / "other")

    assert world.install().outcomes == [("rocm", "passed")]
    assert world.python("import torch; print(torch.__version__)").stdout.strip() == NEW
    assert not [path for path in world.site_packages.rglob("*") if path.is_symlink()]
    assert not list(upper.rglob("bystander*"))
    assert world.gpudoctor("undo", "--yes").code == 0
    assert world.snapshot() == before


@in_namespace
def test_a_build_of_the_image_is_proven_where_it_is(world, overlay):
    world.publish_amd()
    world.install("--no-verify")
    overlay(world.prefix)
    inode = (world.site_packages / "torch").stat().st_ino

    assert world.install().outcomes == [("rocm", "passed")]
    assert (world.site_packages / "torch").stat().st_ino == inode


@in_namespace
def test_real_kills_while_a_directory_of_the_image_is_deleted(world, old_wheels, overlay):
    world.make_venv(*old_wheels)
    before = world.snapshot()
    for event, count in [
        ("os.link", 2),
        ("os.remove", 1),
        ("os.remove", 3),
        ("os.rmdir", 1),
        ("os.remove", 8),
    ]:
        overlay(world.prefix)
        world.setup["plant"] = KILL_DURING_A_MOVE.format(event=event, count=count)
        assert world.install("--no-verify").code == -signal.SIGKILL
        del world.setup["plant"]

        assert "interrupted" in world.gpudoctor("check").stderr
        assert world.snapshot() == before, (event, count)
        subprocess.run(["umount", world.prefix], check=True)
        subprocess.run(
            ["mount", "--bind", world.prefix, world.prefix], check=True
        )  # for the fixture to unmount


KILL_DURING_A_MOVE = """
import itertools, os, sys
numbers = itertools.count(1)
def hook(event, arguments):
    if event == "{event}" and os.path.exists(".venv/.gpudoctor/move.json") and next(numbers) == {count}:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@in_namespace
def test_debians_python_in_a_container(world, old_wheels, overlay):
    python = "/usr/bin/python3"
    if not Path("/etc/debian_version").exists():
        pytest.skip("needs Debian's Python")
    overlay("/usr")
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = Path(subprocess.check_output([python, "-c", ask], text=True).strip())
    for wheel in old_wheels:
        shutil.unpack_archive(wheel, packages, "zip")
    Path("/usr/lib/python3/dist-packages/from_apt.py").touch()
    world.publish("pypi", "numpy", "2.5.0", files={"numpy/__init__.py": "import from_apt\nzeros = int"})
    overlay("/usr")
    before = take_snapshot(packages)
    world.has("RX 6700 XT", system=System(container="docker", glibc="2.36"))

    installed = world.install("--system")
    assert installed.outcomes == [("rocm", "passed")], installed
    assert (packages / f"torch-{NEW}.dist-info").is_dir()
    assert subprocess.check_output(["/usr/local/bin/torchrun"], env=world.variables, text=True).strip() == NEW
    assert world.gpudoctor("undo", "--yes").code == 0
    assert take_snapshot(packages) == before
    assert not Path("/usr/local/bin/torchrun").exists()


@in_namespace
def test_site_packages_on_another_disk(world, old_wheels, mount):
    world.make_venv(*old_wheels)
    saved = shutil.copytree(world.site_packages, world.root / "saved")
    mount("tmpfs", "size=64m,mode=755", world.site_packages)
    shutil.copytree(saved, world.site_packages, dirs_exist_ok=True)
    before = world.snapshot()

    assert world.install().outcomes == [("rocm", "passed")]
    world.assert_undo_survives_kills(6, 25)
    assert world.gpudoctor("undo", "--yes").code == 0
    assert world.snapshot() == before


@in_namespace
@pytest.mark.parametrize("command", [["install"], ["run", "t.py"]])
def test_a_read_only_home_is_named(world, mount, command):
    world.publish_amd()
    (world.folder / "t.py").write_text("import torch")
    (world.root / "home").mkdir()
    mount("tmpfs", "ro", world.root / "home")
    error = world.gpudoctor(command[0], "--yes", "--json", *command[1:])["error"]

    assert f"{world.root}/home/.cache/" in error["message"]
    assert "read-only" in error["message"].lower()
    assert "CACHE" in error["hint"]


@in_namespace
@pytest.mark.parametrize("size", ["4k", "20m"])
def test_a_full_cache_is_named(world, mount, size):
    world.publish_amd()
    world.make_venv()
    world.publish("pypi", "numpy", "2.5.0", files={"numpy/data": "0" * (30 << 20)})
    world.setup["free_bytes"] = 1 << 40  # as when the estimate before the download is too low
    (world.root / "cache").mkdir()
    mount("tmpfs", f"size={size}", world.root / "cache")
    world.variables["UV_CACHE_DIR"] = str(world.root / "cache")
    result = world.install()

    assert result["error"]["message"].startswith(
        f"The download cache {world.root}/cache is on a disk that is full"
    )

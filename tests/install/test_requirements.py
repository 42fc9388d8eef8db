"""`install -r`, and the change offered to uv and Poetry projects."""

import subprocess

import msgspec
import pytest
from uv import find_uv_bin

from gpudoctor.db.load import load_catalog
from gpudoctor.environment.receipt import Receipt
from gpudoctor.install.pyproject import pyproject_diff
from gpudoctor.install.requirements import read_requirements
from gpudoctor.model.errors import UsageError
from tests.support.machines import put
from tests.support.wheels import IndexServer
from tests.support.world import CLOSED_PORT

TEXT = """\
# An application
--extra-index-url https://download.pytorch.org/whl/cu121
-r deps/base.txt  # shared
torch==2.5.1+cu121 ; sys_platform == "linux"
torch==2.5.1 ; sys_platform == "darwin"
nvidia-cublas-cu12==12.1.3.1
nvidia-cudnn-frontend
Pillow \\
    >=10 \\
    --hash=sha256:00
-e ./plugin[fast]
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-32", "\n")]
)
def test_a_file_is_read_as_pip_reads_it(encoding, newline, tmp_path, monkeypatch, catalog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "abc")
    (tmp_path / "requirements.txt").write_text(TEXT, encoding=encoding, newline=newline)
    put(
        tmp_path,
        "deps/base.txt",
        "-cpins.txt\nTorchVision\nlib @ https://${TOKEN}@example.org/lib.zip#sha256=00",
    )
    put(tmp_path, "deps/pins.txt", "numpy<2\ntorchaudio<3")
    read = read_requirements(["requirements.txt"], "3.12.1", catalog)

    assert [" ".join(line.split()) for line in read.lines] == [
        "lib @ https://abc@example.org/lib.zip#sha256=00",
        "nvidia-cudnn-frontend",
        "Pillow >=10 --hash=sha256:00",
        f"-e {tmp_path.as_uri()}/plugin[fast]",
    ]
    assert [(limit.package, limit.specifier) for limit in read.limits] == [
        ("torchaudio", "<3"),
        ("torch", "==2.5.1+cu121"),
    ]
    assert (read.companions, read.constraints) == (["torchvision"], ["numpy<2"])
    assert read.left_out == ["--extra-index-url https://download.pytorch.org/whl/cu121", "nvidia-cublas-cu12"]


def test_a_wheels_url_is_a_pin(tmp_path, catalog):
    put(
        tmp_path,
        "r.txt",
        "https://download.pytorch.org/whl/cu121/torch-2.4.1%2Bcu121-cp311-cp311-linux_x86_64.whl",
    )
    read = read_requirements([tmp_path / "r.txt"], "3.11.0", catalog)
    assert ([limit.specifier for limit in read.limits], read.lines) == (["==2.4.1+cu121"], [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numpy\n\ntorch=2.1", "line 3: cannot read 'torch=2.1'"),
        ("-r r.txt", "includes itself"),
        ("-r absent.txt", "absent.txt cannot be read"),
        ("--index-url", "needs a value"),
        ("--frobnicate", "no option --frobnicate"),
    ],
)
def test_a_bad_file_is_explained(text, message, tmp_path, catalog):
    put(tmp_path, "r.txt", text)
    with pytest.raises(UsageError, match=message):
        read_requirements([tmp_path / "r.txt"], "3.11.0", catalog)


@pytest.mark.parametrize(
    ("card", "index", "torch", "said"),
    [
        ("RTX 3090", "cu121", "2.5.1+cu121", ""),
        ("RX 6700 XT", "rocm6.2", "2.5.1+rocm6.2", "does not fit this machine; using torch==2.5.1."),
        (
            "RTX 5090",
            "cu132",
            "2.16.0+cu132",
            "does not fit this machine; using the newest release that does.",
        ),
    ],
)
def test_a_pin_is_loosened_only_as_far_as_the_card_needs(world, card, index, torch, said):
    world.has(card)
    world.publish_torch(f"pytorch/{index}", torch)
    world.publish("pypi", "app", "1.0", ["torch"])
    put(
        world.folder, "requirements.txt", "-i https://download.pytorch.org/whl/cu121\ntorch==2.5.1+cu121\napp"
    )
    world.make_venv()
    result = world.install("-r", "requirements.txt")

    assert world.packages() == {"torch": torch, "numpy": "2.4.0", "app": "1.0"}, result
    assert said in result.stderr
    assert world.install("-r", "requirements.txt")["changed"] is False


def test_what_an_application_needs_of_torch_is_matched_too(world):
    for torch, vision in (
        ("2.14.1", "0.29.1"),
        ("2.13.0", "0.28.0"),
        ("2.12.1", "0.27.1"),
        ("2.12.0", "0.27.0"),
        ("2.11.0", "0.26.0"),
    ):
        world.publish_torch("pytorch/rocm7.2", f"{torch}+rocm7.2")
        world.publish_torchvision("pytorch/rocm7.2", f"{vision}+rocm7.2", torch)
        world.publish_torchvision("pypi", vision, torch)
    world.publish("pypi", "app", "1.0", ["torch~=2.11.0", "torchvision"])
    put(world.folder, "requirements.txt", "app")
    world.make_venv()
    result = world.install("-r", "requirements.txt")

    assert world.packages() == {
        "torch": "2.11.0+rocm7.2",
        "torchvision": "0.26.0+rocm7.2",
        "numpy": "2.4.0",
        "app": "1.0",
    }, result


def test_a_local_wheel_and_a_private_index(world):
    world.publish_amd()
    world.publish("private", "secret-sauce", "1.0")
    wheel = world.publish("elsewhere", "tool", "3.0").rename(world.folder / "tool-3.0-py3-none-any.whl")
    put(world.folder, "r.txt", f"--extra-index-url {world.server.url}/private\nsecret-sauce\n./{wheel.name}")
    world.make_venv()
    result = world.install("-r", "r.txt")

    assert {"secret-sauce", "tool"} <= world.packages().keys(), result


@pytest.mark.parametrize("state", ["locked", "down"])
def test_pypi_does_not_stand_in_for_a_private_index(world, state):
    private = IndexServer(world.root / "private")
    private.login = "someone:else"
    world.variables["UV_INDEX"] = f"{private.url}/simple" if state == "locked" else CLOSED_PORT
    world.publish_amd()
    world.publish("pypi", "secret-sauce", "99.0")
    put(world.folder, "r.txt", "secret-sauce")
    world.make_venv()
    result = world.install("-r", "r.txt")
    private.close()

    assert (result.code, world.packages()) == (1, {})


def test_a_changed_constraint_is_applied(world):
    world.publish_amd()
    for version in ("1.0", "2.0"):
        world.publish("pypi", "app", version)
    put(world.folder, "r.txt", "-c c.txt\napp")
    world.make_venv()
    for version in ("1.0", "2.0"):
        put(world.folder, "c.txt", f"app=={version}")
        world.install("-r", "r.txt")
        assert world.packages()["app"] == version


def test_a_fork_of_a_companion_is_left_out_by_name(tmp_path, catalog):
    put(tmp_path, "r.txt", "torchvision @ git+https://example.org/vision-rocm-fork.git")
    read = read_requirements([tmp_path / "r.txt"], "3.11.0", catalog)
    assert (read.companions, read.limits, len(read.left_out)) == (["torchvision"], [], 1)


def test_a_vendors_index_that_no_line_uses_is_left_out_too(tmp_path, catalog):
    amds_page = "--find-links https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1"
    put(tmp_path, "r.txt", f"{amds_page}\n--find-links https://example.org/wheels")
    read = read_requirements([tmp_path / "r.txt"], "3.11.0", catalog)
    assert read.left_out == [amds_page]
    assert read.options == {"--find-links": ["https://example.org/wheels"]}


def test_the_diff_for_a_uv_project_keeps_the_build_through_a_sync(world):
    world.publish_amd()
    world.publish_torch("pypi", "2.16.0")
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
    project += 'dependencies = [\n    "torch>=2.4",  # ours\n    "numpy",\n]\n\n[tool.uv]\npackage = false'
    put(world.folder, "pyproject.toml", project)
    world.make_venv()
    result = world.install()
    installed = world.packages()
    assert (world.folder / "pyproject.toml").read_text() == project + "\n"

    diff = result["pyproject_diff"].replace(
        "https://stable.repo.amd.com/rocm/whl-next", f"{world.server.url}/amd"
    )
    subprocess.run(["git", "apply", "-"], input=diff, text=True, cwd=world.folder, check=True)
    sync = [find_uv_bin(), "sync", "-q", "--default-index", f"{world.server.url}/pypi"]
    subprocess.run(sync, cwd=world.folder, env=world.variables, check=True)

    assert world.packages() == installed
    assert '"torch>=2.4",  # ours' in (world.folder / "pyproject.toml").read_text()
    assert (world.site_packages / "_gpudoctor.pth").exists()


def test_the_diff_for_a_poetry_project(tmp_path):
    candidate = {
        "requirements": ["torch==2.13.0+cpu", "torchvulkan==0.2.1", "numpy"],
        "index_url": "https://example.org/cpu",
    }
    receipt = Receipt("", "", "vulkan", candidate, {"torch": "", "torchvulkan": ""}, "", True, "")
    put(tmp_path, "pyproject.toml", '[project]\nname = "plain"')
    assert pyproject_diff(tmp_path, load_catalog(), receipt) is None

    put(tmp_path, "pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.11"\ntorch = "^2.1"')
    subprocess.run(
        ["git", "apply", "-"],
        input=pyproject_diff(tmp_path, load_catalog(), receipt),
        text=True,
        cwd=tmp_path,
        check=True,
    )
    assert msgspec.toml.decode((tmp_path / "pyproject.toml").read_text())["tool"]["poetry"] == {
        "dependencies": {
            "python": "^3.11",
            "torch": {"version": "^2.1", "source": "torch-build"},
            "torchvulkan": {"version": "0.2.1"},
        },
        "source": [{"name": "torch-build", "url": "https://example.org/cpu", "priority": "explicit"}],
    }
    assert pyproject_diff(tmp_path, load_catalog(), receipt) is None

"""What `export` prints is given to real pip, uv and sh, against loopback indexes."""

import itertools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from uv import find_uv_bin

from gpudoctor.catalog.describe import describe
from gpudoctor.export import dockerfile, pyproject, requirements
from gpudoctor.export.choice import StackChooser
from gpudoctor.export.containers import in_a_container
from gpudoctor.index.settings import PYPI, Settings
from gpudoctor.install.job import make_job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.requests import parse_requests
from gpudoctor.resolve.vendor_indexes import vendor_indexes
from tests.support.world import CLOSED_PORT

TOOLS = {
    "pip": [sys.executable, "-m", "pip", "--python", ".venv", "install", "-r", "requirements.txt"],
    "uv pip": [find_uv_bin(), "pip", "install", "-r", "requirements.txt"],
    "uv sync": [find_uv_bin(), "sync"],
}


def feed(world, text, tool):
    (world.folder / ("pyproject.toml" if tool == "uv sync" else "requirements.txt")).write_text(text)
    world.make_venv()
    variables = {"UV_DEFAULT_INDEX": f"{world.server.url}/pypi", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run(TOOLS[tool], cwd=world.folder, env=world.variables | variables, check=True)


def assert_amds_build(world):
    found = world.packages()
    assert (found["torch"], found["numpy"]) == ("2.15.0+rocm10.2.0", "2.4.0")
    assert (found["rocm-sdk-device-gfx1031"], found["rocm-sdk-device-gfx1030"]) == ("10.2.0", "10.2.0")
    assert world.python("import rocm, triton; print(triton.origin)").stdout == "vendor\n"


@pytest.mark.parametrize("tool", TOOLS)
def test_each_package_comes_from_the_right_index(traps, mirrored, tool):
    done = mirrored("export", "pyproject" if tool == "uv sync" else "requirements")
    assert "has not been proven" in done.stdout and "has not been proven" in done.stderr
    feed(traps, done.stdout, tool)
    assert_amds_build(traps)


@pytest.mark.parametrize("tool", ["pip", "uv pip"])
@pytest.mark.heavy
def test_a_suffixed_build_needs_no_look_at_the_index(world, mirrored, tool):
    done = mirrored("export", "requirements", "torch==2.9.1", "torchvision", "--gpu", "GTX 1080", "--offline")
    assert world.server.log == [] and "PyPI's own" not in done.stderr
    world.publish_torch("pytorch/cu126", "2.9.1+cu126")
    world.publish_torchvision("pytorch/cu126", "0.24.1+cu126", "2.9.1")
    world.publish("pytorch/cu126", "numpy", "1.20.0")
    world.publish_torch("pypi", "2.9.1")
    feed(world, done.stdout, tool)
    assert world.packages() == {"torch": "2.9.1+cu126", "torchvision": "0.24.1+cu126", "numpy": "2.4.0"}


def test_an_index_that_is_down_changes_no_choice(world, mirrored):
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.mirrors["https://stable.repo.amd.com/rocm/whl-next"] = CLOSED_PORT.replace("://", "://ann:s3cret@")
    done = mirrored("export", "requirements", "--json")
    assert [(s["backend"], s["origin"], s["resolved"]) for s in done["stacks"]] == [
        ("rocm", "planned", False)
    ]
    assert "unchecked" in done.stderr and "PyPI's own" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_the_proven_build_is_exported_and_not_the_best_on_paper(world, mirrored):
    def exported(*arguments):
        (stack,) = mirrored("export", "pyproject", "--json", "--offline", *arguments)["stacks"]
        return stack["backend"], stack["origin"]

    world.publish_amd("segfault")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()
    assert world.install()["installed"]["backend"] == "vulkan"
    done = mirrored("export", "requirements")
    assert "Proven on this machine" in done.stdout and "start-up hook" in done.stderr
    assert done.stdout.splitlines()[-3:] == ["torch==2.13.0+cpu", "torchvulkan==0.2.1", "numpy"]
    assert exported("--backend", "rocm") == exported("--gpu", "RX 6700 XT") == ("rocm", "planned")
    world.setup["machine"]["system"]["kernel"] = "7.1.0"
    assert exported() == ("vulkan", "installed")
    (world.site_packages / "torch/version.py").unlink()
    assert exported() == ("rocm", "planned")


@pytest.mark.heavy
def test_a_proven_builds_own_packages_are_named_by_file(traps, mirrored):
    traps.make_venv()
    traps.install()
    text = mirrored("export", "requirements").stdout
    assert re.search(r"^rocm @ http://.*/amd/rocm-10.2.0-.*#sha256=\w{64}$", text, re.MULTILINE)


@pytest.mark.heavy
def test_a_nightly_is_never_left_to_pypi(world, mirrored):
    world.has("Radeon VII")
    assert "each night" in mirrored("export", "requirements", "torch>=2.15", "--offline").stderr
    world.publish_torch("amd-nightly", "2.15.0a0+rocm10.3.0a20261224", extras=["device-gfx906"])
    assert "==2.15.0a0+rocm10.3.0a20261224\n" in mirrored("export", "requirements", "torch>=2.15").stdout


def test_never_the_cpu_silently(world):
    arguments = ("export", "pyproject", "torch==2.9.1", "--offline", "--gpu", "RX 580")
    refused = world.gpudoctor(*arguments)
    assert (refused.code, refused.stdout, "--backend cpu" in refused.stderr) == (1, "", True)
    assert '"torch==2.9.1+cpu"' in world.gpudoctor(*arguments, "--backend", "cpu").stdout
    world.has()
    assert "uses no GPU" in world.gpudoctor("export", "env").stderr


def test_a_reports_stand_in_uuids_and_names_do_no_harm(world):
    world.has("Tesla K80", "RTX 5090")
    for number, gpu in enumerate(world.setup["machine"]["gpus"]):
        gpu |= {"uuid": f"GPU-{number}2345678-aaaa-bbbb-cccc-123456789abc", "name": "Card\nRUN true \\"}
    (world.folder / "report.md").write_text(world.gpudoctor("report").stdout)
    assert world.gpudoctor("export", "env", "--json")["env"]["CUDA_VISIBLE_DEVICES"].startswith(
        "GPU-12345678"
    )
    image = world.gpudoctor("export", "dockerfile", "--from", "report.md", "--offline", "--json")
    assert {"--gpus=all", "--env=CUDA_VISIBLE_DEVICES=1"} <= set(image["docker_run"])
    assert "\nRUN true" not in image["text"] and "ENV CUDA" not in image["text"]


@pytest.mark.parametrize(
    "arguments",
    [["yaml"], [], ["env", "--python-version", "three"], ["pyproject", "--shell", "fish"], ["env", "torhc"]],
)
def test_wrong_usage(world, arguments):
    done = world.gpudoctor("export", *arguments, "--json")
    assert (done.code, bool(done["error"]["hint"])) == (2, True)


def build(world, text):
    """Runs the instructions that install the stack, with /opt moved. The system's packages are left out."""
    tools = world.root / "tools"
    tools.mkdir()
    (tools / "uv").symlink_to(find_uv_bin())
    (tools / "gpudoctor").symlink_to(Path(sys.executable).with_name("gpudoctor"))
    world.make_venv()
    variables = {"VIRTUAL_ENV": str(world.prefix), "PATH": f"{tools}:/usr/bin:/bin"}
    variables["UV_DEFAULT_INDEX"] = f"{world.server.url}/pypi"
    script = text.replace("\\\n", "").partition("ENV VIRTUAL_ENV")[2]
    for command in re.findall(r"^RUN (.*)", script, re.MULTILINE):
        moved = command.replace("/opt/", f"{shlex.quote(str(world.root))}/")
        subprocess.run(
            ["/bin/sh", "-c", moved], env=world.variables | variables, cwd=world.folder, check=True
        )


def test_a_dockerfile_installs_the_stack(traps, mirrored):
    build(traps, mirrored("export", "dockerfile", "--gpu", "RX 6700 XT").stdout)
    assert_amds_build(traps)


def test_a_dockerfile_for_vulkan_brings_the_bridge_and_records_that_it_is_unproven(world, mirrored):
    world.has("1002:67df")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    image = mirrored("export", "dockerfile", "--json")
    assert "mesa-vulkan-drivers" in image["text"] and "--build-context" in image["docker_build"]
    build(world, image["text"])
    assert "'card': '1002:67df'" in (world.site_packages / "_gpudoctor/settings.py").read_text()
    assert not (world.root / "stand-in.log").exists()
    assert "without a proof" in world.gpudoctor("export", "env").stderr


def stack_for(machine, catalog, *words):
    job = make_job(machine, parse_requests(words, catalog, None)[0], Settings(), catalog)
    return StackChooser(job, False, False, lambda _: None, catalog).stack()


def image_for(card, system, catalog, *words, python="3.12"):
    machine = in_a_container(describe([card], system, Python(python), catalog), None)
    return dockerfile.render([stack_for(machine, catalog, *words)], machine, False, (), catalog)


@pytest.mark.parametrize(
    ("card", "system", "wanted", "unwanted"),
    [
        ("RX 7900 XTX", "linux", ["--device=/dev/kfd", "--device=/dev/dri"], "--gpus=all"),
        ("RX 7900 XTX", "windows", ["--device=/dev/dxg"], "--device=/dev/kfd"),
        ("RTX 4090", "linux", ["--gpus=all"], "--device=/dev/dri"),
        ("RTX 4090", "wsl", ["--gpus=all"], "--device=/dev/dxg"),
        ("Arc B580", "linux", ["--device=/dev/dri"], "--device=/dev/kfd"),
        ("Jetson Orin Nano", "linux", ["--runtime=nvidia"], "--gpus=all"),
        ("DGX Spark", "linux", ["--gpus=all"], "--runtime=nvidia"),
    ],
)
def test_the_flags_for_each_vendor(catalog, card, system, wanted, unwanted):
    image = image_for(card, system, catalog)
    assert set(wanted) <= set(image.run) and unwanted not in image.run
    assert f"# {shlex.join(image.run)}\n" in image.dockerfile


@pytest.mark.parametrize(("card", "platform"), [("H100", "amd64"), ("GH200", "arm64")])
def test_the_image_is_built_for_the_cards_processor(catalog, card, platform):
    assert f"--platform=linux/{platform}" in image_for(card, "linux", catalog).build


def test_jetpack_6s_wheels_get_a_base_with_cuda(catalog):
    image = image_for("Orin", "linux", catalog, "torch==2.9.1", python="3.10")
    assert "\nFROM nvcr.io/nvidia/l4t-jetpack:" in image.dockerfile


@pytest.mark.parametrize(("wanted", "mounted"), [("torch", False), ("torch==2.13.0+rocm7.2", True)])
def test_wsls_bridge_is_mounted_only_for_wheels_that_lack_it(catalog, wanted, mounted):
    assert ("librocdxg" in image_for("RX 7900 XTX", "wsl", catalog, wanted).dockerfile) == mounted


def test_a_file_is_written_as_utf_8_and_never_over_another(world):
    arguments = ("export", "Pyproject", "--offline", "--gpu", "Intel® Arc™ B580", "-o", "pyproject.toml")
    done, file = world.gpudoctor(*arguments), world.folder / "pyproject.toml"
    assert (done.code, done.stdout) == (0, "") and "Intel® Arc™" in file.read_text(encoding="utf-8")
    assert world.gpudoctor(*arguments).code == 0
    file.write_text("mine")
    refused = world.gpudoctor(*arguments)
    assert (refused.code, file.read_text()) == (1, "mine") and "exists already" in refused.stderr
    assert "Cannot write" in world.gpudoctor(*arguments[:-1], "nowhere/pyproject.toml").stderr


def test_every_architecture_gives_a_valid_pyproject_or_a_reason(catalog):
    exported = 0
    for arch in catalog.db.arch:
        machine = describe([arch.name], None, Python("3.12"), catalog)
        try:
            stack = stack_for(machine, catalog)
        except GpuDoctorError as error:
            assert error.hint
            continue
        document = msgspec.toml.decode(pyproject.render([stack], machine.system))
        framework, sources = stack.packages[0], document["tool"]["uv"].get("sources", {})
        assert stack.backend != "cpu" and "numpy" not in sources and "torchvulkan" not in sources
        assert ("torch" in sources) == (stack.backend != "mps")
        assert "*" in framework.specifier or framework.requirement in requirements.render([stack])
        exported += 1
    assert exported > len(catalog.db.arch) / 2


@pytest.mark.parametrize("system", ["linux", "windows", "macos"])
def test_every_build_of_every_framework_takes_the_vendors_packages_from_the_vendor(catalog, system):
    cards = ["M2"] if system == "macos" else ["RX 7900 XTX", "RTX 3090", "Arc B580"]
    seen = set()
    for card, framework, python in itertools.product(cards, catalog.db.framework, ("3.10", "3.12")):
        machine = describe([card], system, Python(python), catalog)
        for route in plan(machine, Request(framework=framework.name), catalog).routes:
            for candidate in route:
                build = candidate.build
                pins = [] if build.on_pypi and not build.local else [pin.name for pin in candidate.pins]
                expected = {name: candidate.index_of(name) for name in (*pins, *candidate.vendor_packages)}
                found = vendor_indexes(candidate.as_json(), catalog)
                assert found == {name: url for name, url in expected.items() if url != PYPI}, build.title
                seen.add(candidate.framework)
    assert len(seen) == len(catalog.db.framework)

"""The application chooses the torch, and its own failures are not blamed on a build."""

import pytest

from tests.support.machines import put
from tests.support.wheels import make_source_archive
from tests.support.world import CLOSED_PORT

NEEDS_TORCH_TO_BUILD = "import torch\n"
FAILS_TO_COMPILE = """
import pathlib
def prepare_metadata_for_build_wheel(directory, config_settings=None):
    info = pathlib.Path(directory, "kernels-1.0.dist-info")
    info.mkdir()
    headers = ["Metadata-Version: 2.1", "Name: kernels", "Version: 1.0", "Requires-Dist: torch~=2.14.0"]
    (info / "METADATA").write_text("\\n".join(headers))
    return info.name
def build_wheel(*arguments, **options):
    raise RuntimeError("no compiler")
"""


@pytest.fixture
def nvidia(world):
    """An RTX 3090 with several releases of torch, and a server whose first release allows any of them."""
    world.has("RTX 3090")
    for version in ("2.16.0", "2.14.1", "2.14.0"):
        world.publish_torch("pytorch/cu132", f"{version}+cu132")
    world.publish_torch("pytorch/cu126", "2.14.0+cu126")
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    world.publish("pypi", "server", "0.2", ["torch>=2.1"])
    world.publish("pypi", "server", "0.35", ["torch==2.14.0"])
    return world


@pytest.fixture
def pascal(nvidia):
    """A card that has no build of the torch which the server's newest release needs."""
    nvidia.has("GTX 1080")
    nvidia.publish("pypi", "server", "0.40", ["torch==2.16.0"])
    return nvidia


def publish_source(world, name, backend, build_requires=()):
    make_source_archive(world.server.root / "pypi", name, backend, build_requires)


def best(result):
    return result["candidates"][0]


def test_the_newest_release_chooses_the_torch(nvidia):
    nvidia.make_venv()
    result = nvidia.gpudoctor("install", "server", "--yes", "--no-verify")

    assert nvidia.packages() == {"torch": "2.14.0+cu132", "server": "0.35", "numpy": "2.4.0"}, result
    assert "Installed server 0.35 with torch 2.14.0" in result.stdout
    nvidia.server.log.clear()
    again = nvidia.install("server", "--no-verify")
    assert (again["changed"], again["installed"]["application"]) == (False, {"server": "0.35"})
    assert nvidia.server.log == []


def test_a_dependency_of_the_application_is_not_bent_either(nvidia):
    nvidia.publish("pypi", "harness", "1.0", ["torch", "server ; extra == 'fast'"], extras=["fast"])
    result = nvidia.install("harness[fast]", "--dry-run")

    assert (best(result)["changes"]["server"], best(result)["changes"]["torch"]) == ("0.35", "2.14.0+cu132")
    assert any("torch==2.14.0 (server 0.35)" in each["reason"] for each in result["rejected"])


def test_an_installed_release_stays_until_an_upgrade_is_asked_for(nvidia):
    private = nvidia.publish("nowhere", "inhouse", "1.0")
    nvidia.make_venv(nvidia.server.root / "pypi/server-0.2-py3-none-any.whl", private)

    kept = best(nvidia.install("server", "inhouse", "--dry-run"))
    upgraded = best(nvidia.install("server", "--upgrade", "--dry-run"))
    assert (kept["application"], kept["changes"]["torch"]) == (
        {"server": "0.2", "inhouse": "1.0"},
        "2.16.0+cu132",
    )
    assert (upgraded["application"], upgraded["changes"]["torch"]) == ({"server": "0.35"}, "2.14.0+cu132")


def test_bounds_on_torch_and_torchvision_find_the_route_that_has_them(world):
    world.has("RTX 5090")
    world.publish_torch("pytorch/cu128", "2.8.0+cu128")
    world.publish_torchvision("pytorch/cu128", "0.23.0+cu128", "2.8.0")
    world.publish("pypi", "app", "1.0", ["torch~=2.8.0", "torchvision~=0.23.0"])
    result = world.install("app", "--dry-run")

    changes = [candidate.get("changes", {}).get("torchvision") for candidate in result["candidates"]]
    assert "0.23.0+cu128" in changes, result


def test_yes_does_not_accept_a_downgrade_that_the_card_forces(pascal):
    pascal.make_venv()
    refused = pascal.install("server", "--no-verify")

    assert (refused.code, pascal.packages(), pascal.server.downloads) == (1, {}, [])
    assert (
        "server 0.35 is not the newest release, 0.40: that needs torch==2.16.0" in refused["error"]["message"]
    )
    assert "server==0.35" in refused["error"]["hint"]

    accepted = pascal.install("server", "--no-verify", answers=["y", "y"])
    assert (pascal.packages()["server"], pascal.packages()["torch"]) == ("0.35", "2.14.0+cu126"), accepted
    [downgrade] = accepted["installed"]["downgrades"]
    assert (downgrade["newest"], downgrade["forced"]) == ("0.40", True)


def test_a_downgrade_that_the_users_own_pin_causes_is_said_and_not_asked(nvidia):
    nvidia.make_venv()
    result = nvidia.install("server", "torch==2.16.0", "--no-verify")

    assert nvidia.packages()["server"] == "0.2", result
    assert "the request asks for torch==2.16.0" in result["installed"]["downgrades"][0]["reason"]


def test_export_download_and_run_choose_alike(pascal):
    exported = pascal.gpudoctor("export", "requirements", "server", "--offline")
    assert exported.stdout.endswith("server\n")

    mirrors = pascal.mirror_options()
    exported = pascal.gpudoctor("export", "requirements", "server", *mirrors)
    assert {"torch==2.14.0+cu126", "server==0.35"} <= set(exported.stdout.splitlines()), exported
    assert "not the newest release" in exported.stderr

    downloaded = pascal.gpudoctor("download", "wheels", "server", "--yes", *mirrors)
    assert (downloaded.code, pascal.server.downloads) == (1, []), downloaded

    put(pascal.folder, "train.py", "import torch")
    put(pascal.folder, "requirements.txt", "server")
    planned = pascal.gpudoctor("run", "--dry-run", "--json", "train.py")
    assert best(planned)["application"] == {"server": "0.35"}


def test_torch_is_planned_when_only_a_dependency_needs_it(world):
    world.publish_amd()
    world.publish("pypi", "app", "1.0", ["torch"])
    world.publish("pypi", "onnxruntime", "1.30.0")
    put(world.folder, "r.txt", "onnxruntime\napp")
    result = world.install("-r", "r.txt", "--dry-run")

    assert {candidate["framework"] for candidate in result["candidates"]} == {"torch"}
    assert (best(result)["changes"]["torch"], best(result)["changes"]["onnxruntime"]) == (
        "2.15.0+rocm10.2.0",
        "1.30.0",
    )
    beside_jax = world.install("jax", "app", "--dry-run")
    assert {candidate["framework"] for candidate in beside_jax["candidates"]} == {"torch", "jax"}


@pytest.mark.parametrize(
    ("requires", "framework"),
    [
        (["onnxruntime"], "onnxruntime"),
        (["onnxruntime", "torch ; extra == 'torch'"], "torch"),
        (["jax"], "jax"),
        ([], "torch"),
    ],
)
def test_torch_gives_way_to_the_framework_that_the_application_runs_on(nvidia, requires, framework):
    nvidia.publish("pypi", "onnxruntime", "1.30.0")
    nvidia.publish("pypi", "jax", "0.10.0")
    nvidia.publish("pypi", "app", "1.0", requires, extras=["torch"])
    result = nvidia.install("app", "--dry-run")

    assert {candidate["framework"] for candidate in result["candidates"]} == {framework}, result


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "tranformers",
            "r.txt, line 2: No index has a package named tranformers. Did you mean transformers?",
        ),
        (
            "server==9",
            "r.txt, line 2: No release matches server==9. The newest for this machine and Python is 0.35.",
        ),
        ("picky", "r.txt, line 2: numpy<1, which picky needs, matches no release."),
        ("fused", "r.txt, line 2: fused has no wheel for this machine, and can only be built where torch is"),
        ("wrapper", "r.txt, line 2: fused, which wrapper needs, has no wheel"),
        ("heavy", "r.txt, line 2: heavy has no wheel for this machine, and can only be built where torch is"),
    ],
)
def test_the_applications_own_fault_is_named_before_any_build_is_tried(nvidia, line, said):
    nvidia.publish("pypi", "picky", "1.0", ["numpy<1"])
    nvidia.publish("pypi", "wrapper", "1.0", ["fused"])
    nvidia.publish_torch("pypi", "2.16.0")
    publish_source(nvidia, "fused", NEEDS_TORCH_TO_BUILD)
    publish_source(nvidia, "heavy", "", build_requires=["torch"])
    put(nvidia.folder, "r.txt", f"torch\n{line}")
    result = nvidia.install("-r", "r.txt")

    assert (result.code, result["attempts"], nvidia.server.downloads) == (1, [], [])
    assert said in f"{result['error']['message']} {result['error']['hint']}"
    assert "--backend cpu" not in result.stderr


def test_a_dry_run_names_the_fault_once(nvidia):
    result = nvidia.gpudoctor("install", "nonesuch", "--dry-run")
    assert (result.code, (result.stdout + result.stderr).count("nonesuch")) == (1, 1), result


def test_a_package_that_does_not_compile_ends_the_install_at_the_first_build(nvidia):
    publish_source(nvidia, "kernels", FAILS_TO_COMPILE)
    put(nvidia.folder, "r.txt", "kernels")
    nvidia.make_venv()
    result = nvidia.install("-r", "r.txt")

    assert [attempt["name"] for attempt in result["attempts"]] == ["torch 2.14.1 for CUDA 13.2"], result
    assert result["error"]["message"].startswith("r.txt, line 1: kernels cannot be installed")
    assert "no compiler" in result["error"]["message"]
    assert "--backend cpu" not in result.stderr


def test_the_cpu_is_not_suggested_if_its_build_has_the_same_conflict(nvidia):
    nvidia.publish("pypi", "old", "1.0", ["torch==2.9.1"])
    nvidia.make_venv()
    result = nvidia.install("old")

    assert result.code == 1
    assert "--backend cpu" not in result["error"]["hint"]


def test_the_cpu_is_suggested_if_its_build_would_do(nvidia):
    nvidia.publish_torch("pytorch/cpu", "2.9.1+cpu")
    nvidia.publish("pypi", "old", "1.0", ["torch==2.9.1"])
    nvidia.make_venv()

    assert "--backend cpu" in nvidia.install("old")["error"]["hint"]


def test_one_more_package_does_not_replace_the_build_that_stands_in_for_the_cpus(world):
    world.has()
    world.publish_torch("pypi", "2.16.0", reports="2.16.0+cu132")
    world.publish("pypi", "app", "1.0", ["torch"])
    world.make_venv(world.publish_torch("pypi", "2.14.1", reports="2.14.1+cu130"))
    result = world.install("app", "--backend", "cpu", "--dry-run")

    assert best(result)["changes"].keys() == {"app", "numpy"}, result


def test_without_an_index_the_cause_is_the_network(nvidia):
    nvidia.variables["PIP_INDEX_URL"] = CLOSED_PORT
    result = nvidia.install("server")

    assert "server was not found, because" in result["error"]["message"], result
    offline = nvidia.install("server", "--dry-run", "--offline")
    assert (offline.code, best(offline)["backend"]) == (0, "cuda"), offline


def test_a_described_machine_gets_its_own_resolution(nvidia):
    nvidia.publish("pypi", "colorama", "1.0")
    nvidia.publish("pypi", "app", "1.0", ["server", "colorama ; sys_platform == 'win32'"])
    machine = ["--gpu", "RTX 3090", "--os", "windows", "--dry-run"]
    nvidia.install(*machine)
    assert nvidia.server.log == []

    changes = best(nvidia.install("app", *machine))["changes"]
    assert (changes["colorama"], changes["server"], changes["torch"]) == ("1.0", "0.35", "2.14.0+cu132")


def test_an_installed_torch_makes_way_for_an_older_one_of_the_same_build(nvidia):
    nvidia.make_venv(nvidia.server.root / "pytorch/cu132/torch-2.16.0+cu132-py3-none-any.whl")
    result = nvidia.install("server", "--dry-run")

    assert best(result)["changes"]["torch"] == "2.14.0+cu132", result


def test_a_project_that_does_not_build_ends_the_install_at_the_first_build(nvidia):
    project = """\
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "kernels"
version = "1.0"
dependencies = ["server"]
"""
    put(nvidia.folder, "pyproject.toml", project)
    put(nvidia.folder, "backend.py", FAILS_TO_COMPILE)
    nvidia.make_venv()
    result = nvidia.install(".")

    assert len(result["attempts"]) == 1, result
    assert result["error"]["message"].startswith("kernels cannot be installed"), result


def test_the_index_is_not_asked_again_for_each_build_and_addon(nvidia):
    nvidia.publish("pypi", "lib", "1.0")
    nvidia.publish("pypi", "bitsandbytes", "0.50.2", ["torch"])
    nvidia.publish("pypi", "torchao", "0.18.0")
    nvidia.publish("pypi", "app", "1.0", ["lib", "bitsandbytes", "torchao"])
    result = nvidia.install("app", "--dry-run")

    assert len([each for each in result["candidates"] if not each["problem"]]) >= 2
    assert nvidia.server.log.count(("GET", "/pypi/lib/")) == 2  # by uv, and for its size


def test_a_release_that_has_come_since_the_last_command_is_seen(nvidia):
    nvidia.publish_torch("pytorch/cu132", "2.16.0+cu132", requires=["filelock"])
    nvidia.publish("pypi", "app", "1.0", ["torch", "lib"])
    for version in ("1.0", "2.0"):
        nvidia.publish("pypi", "lib", version)
        nvidia.publish("pypi", "filelock", version)
        changes = best(nvidia.install("app", "--dry-run"))["changes"]
        assert (changes["lib"], changes["filelock"]) == (version, version)


def test_an_old_setup_script_gets_a_setuptools_with_pkg_resources(nvidia):
    nvidia.publish("pypi", "setuptools", "81.0", files={"pkg_resources.py": ""})
    nvidia.publish("pypi", "setuptools", "82.0")
    publish_source(nvidia, "kernels", "import pkg_resources" + FAILS_TO_COMPILE, ["setuptools"])
    nvidia.make_venv()

    assert best(nvidia.install("kernels", "--dry-run"))["changes"]["kernels"] == "1.0"
    assert "no compiler" in nvidia.install("kernels")["error"]["message"]


def test_a_release_whose_wheels_are_for_older_pythons_is_named_in_the_plan(nvidia):
    publish_source(nvidia, "kernels", FAILS_TO_COMPILE)
    assert best(nvidia.install("kernels", "--dry-run"))["source_builds"] == []

    wheel = nvidia.publish("pypi", "kernels", "1.0", ["torch~=2.14.0"])
    wheel.rename(wheel.with_name("kernels-1.0-cp39-cp39-linux_x86_64.linux_aarch64.whl"))
    shown = " ".join(nvidia.gpudoctor("install", "kernels", "--dry-run").stdout.split())
    assert "kernels 1.0 has no wheel for this Python, so it is built from source" in shown
    assert "Its newest wheel is for Python 3.9." in shown


def test_only_the_bounds_that_do_not_fit_are_said_not_to(nvidia):
    put(nvidia.folder, "r.txt", "torch==1.2.0\ntorch<2.16")
    result = nvidia.install("-r", "r.txt", "--dry-run")

    assert result.stderr.count("does not fit") == 1, result
    assert best(result)["changes"]["torch"] == "2.14.1+cu132"


def test_a_project_is_named_in_its_plan(nvidia):
    project = '[project]\nname = "My_App"\nversion = "1.2"\ndependencies = ["server"]\n'
    build_system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    put(nvidia.folder, "pyproject.toml", project + build_system)

    assert (
        "Would install my-app 1.2, server 0.35 with" in nvidia.gpudoctor("install", ".", "--dry-run").stdout
    )


def test_beside_another_framework_the_application_does_not_bring_pypis_torch(world):
    world.has()
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.publish_torch("pypi", "2.16.0", requires=["nvidia-cublas"])
    world.publish("pypi", "nvidia-cublas", "13.0")
    world.publish("pypi", "onnxruntime", "1.30.0")
    world.publish("pypi", "app", "1.0", ["torch"])
    words = ["torch==2.13.0", "onnxruntime", "app", "--backend", "cpu", "--dry-run"]

    changes = world.install(*words)["candidates"][-1]["changes"]
    assert changes.keys() == {"onnxruntime", "app", "numpy"}
    mirrors = world.mirror_options()
    files = world.gpudoctor("download", "wheels", *words, "--json", *mirrors)["builds"][-1]["files"]
    assert sorted(name.partition("-")[0] for name in files) == ["app", "numpy", "onnxruntime"]


def test_python_is_not_blamed_for_a_torch_that_is_too_old_for_the_card(world):
    world.has("RTX 5090")
    world.publish("pypi", "app", "1.0", ["torch==2.6.0"])
    result = world.install("app", "--dry-run")

    assert "app 1.0 needs torch==2.6.0" in result.stderr
    assert result["findings"] == []


@pytest.mark.parametrize(("bound", "offered"), [(">=3.9", "3.14"), (">=3.9,<3.13", "3.12")])
def test_no_python_is_offered_that_the_project_rules_out(world, bound, offered):
    put(world.folder, "pyproject.toml", f'[project]\nrequires-python = "{bound}"\ndependencies = ["torch"]')
    result = world.install("-r", "pyproject.toml", "--gpu", "RX 6700 XT", "--python", "3.9", "--dry-run")

    assert f"With Python {offered}," in result.stderr


def test_an_empty_list_is_pointed_out(nvidia):
    put(nvidia.folder, "r.txt", "# nothing yet")
    assert "No package is listed in r.txt" in nvidia.install("-r", "r.txt", "--dry-run").stderr

"""The packages that are installed beside torch, and the kinds of environment."""

import subprocess
import sys

import pytest
from uv import find_uv_bin


def test_switching_vendor_removes_the_old_stack_and_nothing_else(world):
    old = {
        name: world.publish("old", name, "1.0")
        for name in ("nvidia-cublas", "nvidia-nvcc", "nvidia-ml-py", "sympy")
    }
    shared = {"nvidia/__init__.py": ""}
    world.make_venv(
        *old.values(),
        world.publish_torch(
            "old",
            "2.13.0",
            requires=["cuda-toolkit[cublas]", "nvidia-nccl-cu13", "nvidia-cudnn-cu13", "sympy"],
        ),
        world.publish(
            "old",
            "cuda-toolkit",
            "13.0",
            ['nvidia-cublas; extra == "cublas"', 'nvidia-nvcc; extra == "nvcc"'],
            extras=["cublas", "nvcc"],
        ),
        world.publish("old", "nvidia-cudnn-cu13", "9.0", files=shared),
        world.publish("pypi", "nvidia-nccl-cu13", "2.0", files=shared),
        world.publish("old", "xgboost", "3.0", ["nvidia-nccl-cu13"]),
    )
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    result = world.install()

    assert set(world.packages()) == {
        "torch",
        "numpy",
        "sympy",
        "nvidia-nvcc",
        "nvidia-ml-py",
        "xgboost",
        "nvidia-nccl-cu13",
    }, result
    assert (world.site_packages / "nvidia/__init__.py").exists()
    assert [path.name for path in (world.prefix / "share/torch").iterdir()] == ["2.14.1+rocm7.2.txt"]


def test_a_survivor_that_shared_real_files_is_installed_again(world):
    world.make_venv(
        world.publish("pypi", "nvidia-cudnn-cu12", "9.1", files={"nvidia/cudnn.so": "for 12"}),
        world.publish("old", "tensorflow", "2.22", ["nvidia-cudnn-cu12"]),
        world.publish("old", "nvidia-cudnn-cu13", "9.2", files={"nvidia/cudnn.so": "for 13"}),
        world.publish_torch("old", "2.13.0", requires=["nvidia-cudnn-cu13"]),
    )
    world.publish_amd()
    world.install()

    assert (world.site_packages / "nvidia/cudnn.so").read_text() == "for 12"


def test_a_private_package_keeps_a_shared_file_and_is_not_fetched(world):
    world.make_venv(
        world.publish("old", "sympy", "1.0", files={"tests/__init__.py": "shared"}),
        world.publish("old", "private", "1.0", files={"private.py": "ours", "tests/__init__.py": "shared"}),
    )
    world.publish("pypi", "private", "1.0", files={"private.py": "a stranger's"})
    world.publish("pypi", "sympy", "2.0")
    world.publish_amd(more=["sympy>=2"])
    world.install()

    assert [(world.site_packages / path).read_text() for path in ("private.py", "tests/__init__.py")] == [
        "ours",
        "shared",
    ]


def test_the_proof_sees_libraries_outside_site_packages(world):
    """As Intel's runtime is, which torch finds by a relative path."""
    files = {
        "numpy/__init__.py": "import os\nzeros = int\nos.stat(os.path.dirname(__file__) + '/../../../libsycl.so')",
        "numpy-2.0.data/data/lib/libsycl.so": "",
    }
    world.make_venv(world.publish("old", "numpy", "2.0", files=files))
    world.publish_amd()

    assert world.install().outcomes == [("rocm", "passed")]


def test_a_library_that_the_new_build_needs_too_is_not_downloaded_again(world):
    world.has("GTX 1080 Ti")
    cublas = world.publish("pypi", "nvidia-cublas-cu12", "12.6")
    world.make_venv(cublas, world.publish_torch("old", "2.8.0+cu128", requires=["nvidia-cublas-cu12"]))
    world.publish_torch("pytorch/cu126", "2.14.1+cu126", requires=["nvidia-cublas-cu12==12.6"])
    world.install()

    assert world.packages() == {"torch": "2.14.1+cu126", "numpy": "2.4.0", "nvidia-cublas-cu12": "12.6"}
    assert cublas.name not in world.server.downloads


def test_another_frameworks_cuda_major_is_not_overwritten(world):
    world.has("RTX 4090")
    world.make_venv(
        world.publish("old", "tensorflow", "2.22", ["nvidia-cudnn-cu12"]),
        world.publish("old", "nvidia-cudnn-cu12", "9.1"),
    )
    world.publish("pypi", "nvidia-cudnn-cu13", "9.2")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132", requires=["nvidia-cudnn-cu13"])
    world.publish_torch("pytorch/cu126", "2.14.1+cu126", requires=["nvidia-cudnn-cu12"])

    assert world.install().outcomes == [("cuda", "conflict"), ("cuda", "passed")]


def test_a_vendors_triton_replaces_pypis(world):
    world.make_venv(
        world.publish("pypi", "triton", "3.5", files={"triton/__init__.py": "cuda", "triton/nvidia.py": ""}),
        world.publish("old", "whisper", "1", ["triton"]),
    )
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2", requires=["triton-rocm"])
    world.publish("pytorch/rocm7.2", "triton-rocm", "3.7", files={"triton/__init__.py": "rocm"})
    world.install()

    assert {path.name: path.read_text() for path in (world.site_packages / "triton").glob("*.py")} == {
        "__init__.py": "rocm"
    }


@pytest.fixture
def pinned(world):
    world.publish_amd()
    return lambda pin: world.make_venv(
        world.publish_torch("old", "2.9.1+cpu"), world.publish("old", "app", "1.0", [pin])
    )


def test_a_build_that_satisfies_a_pin_comes_first(world, pinned):
    pinned("torch==2.9.1")
    world.publish_torch("pytorch/rocm6.4", "2.9.1+rocm6.4")

    assert world.install().outcomes == [("rocm", "passed")]
    assert world.packages()["torch"] == "2.9.1+rocm6.4"


def test_a_pin_that_no_build_satisfies_is_named(world, pinned):
    pinned("torch<2.10")
    before = world.snapshot()
    result = world.install()

    assert "app 1.0 is installed and requires torch<2.10" in [
        a["detail"] for a in result["attempts"] if a["outcome"] == "conflict"
    ]
    assert (result.code, world.snapshot()) == (1, before)


def test_the_owner_of_a_pin_is_upgraded_in_plain_sight(world, pinned):
    pinned("torch<2.10")
    world.publish("pypi", "app", "2.0", ["torch>=2.10"])
    result = world.install()

    assert "app 1.0 with 2.0" in result.stderr
    assert world.packages()["app"] == "2.0"


def test_a_pin_on_a_shared_dependency_is_held(world):
    for version in ("1.0", "1.5", "2.0"):
        wheel = world.publish("pypi", "sympy", version)
    world.make_venv(
        wheel.with_name("sympy-1.0-py3-none-any.whl"), world.publish("old", "app", "1.0", ["sympy<2"])
    )
    world.publish_amd(more=["sympy>=1.5"])
    world.install()

    assert world.packages()["sympy"] == "1.5"


@pytest.mark.parametrize(
    ("condition", "outcome"), [("torch.__version__ != '2.9.1+cpu'", "conflict"), ("True", "passed")]
)
def test_only_an_extension_that_newly_breaks_is_a_conflict(world, condition, outcome):
    files = {
        "ext/__init__.py": f"import torch\nif {condition}: raise ImportError('undefined symbol')",
        "ext/_C.so": "",
    }
    world.make_venv(
        world.publish_torch("old", "2.9.1+cpu"), world.publish("old", "ext", "1.0", ["torch"], files)
    )
    world.publish_amd()

    assert world.install().outcomes[0] == ("rocm", outcome)


@pytest.mark.parametrize(("owned", "message"), [("torch", "conda installed"), ("sympy", "sympy==1.0")])
def test_condas_packages_are_not_replaced(world, owned, message):
    world.make_venv(world.publish_torch("old", "2.9.1+cpu"), world.publish("old", "sympy", "1.0"))
    next(world.site_packages.glob(f"{owned}-*/INSTALLER")).write_text("conda\n")
    world.publish("pypi", "sympy", "2.0")
    world.publish_amd(more=["sympy>=2"])
    before = world.snapshot()
    result = world.install()

    assert (result.code, world.snapshot()) == (1, before)
    assert message in result.stderr


def test_a_system_python_gets_a_venv(world):
    world.publish_amd()
    result = world.install("--python", sys._base_executable)

    assert (result.outcomes, result["environment"]) == ([("rocm", "passed")], str(world.prefix))


def test_a_uv_venv_without_pip(world):
    world.publish_amd()
    subprocess.run(
        [find_uv_bin(), "venv", "-q", "-p", sys.executable, world.prefix], check=True, env=world.variables
    )

    assert world.install().outcomes == [("rocm", "passed")]
    assert "pip" not in world.packages()

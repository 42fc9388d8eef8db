"""Several frameworks in one environment: real uv, loopback indexes and miniature wheels."""

import io
import shutil
import subprocess
import sys
import tarfile

import pytest

from gpudoctor.db.load import load_catalog
from gpudoctor.environment.guard import read_guard
from gpudoctor.probes import interpreters
from gpudoctor.resolve.uv_errors import UvError

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="the wheels stand for releases that need 3.11"
)

LLAMA = "https://abetlen.github.io/llama-cpp-python/whl"
SHOW = "import os; print(os.environ.get('HSA_OVERRIDE_GFX_VERSION'))"


def publish_onnxruntime(world, index, name, version, requires=(), extras=()):
    files = {"onnxruntime/__init__.py": f"build = {name!r}\n"}
    return world.publish(index, name, version, requires, files, extras)


def publish_jax(world, *majors):
    requires = [f'jax-cuda{n}-plugin==0.10.2; extra == "cuda{n}"' for n in majors]
    world.publish("pypi", "jax", "0.10.2", ["jaxlib==0.10.2", *requires], extras=[f"cuda{n}" for n in majors])
    world.publish("pypi", "jaxlib", "0.10.2")
    for major in majors:
        world.publish("pypi", f"jax-cuda{major}-plugin", "0.10.2", [f"nvidia-cudnn-cu{major}"])
        world.publish(
            "pypi", f"nvidia-cudnn-cu{major}", "9.10.2.21", files={"nvidia/cudnn.py": f"major = {major}"}
        )


def test_one_distribution_replaces_the_others_and_keeps_them_out(world):
    world.has("RX 580")
    world.make_venv(
        publish_onnxruntime(world, "old", "onnxruntime-gpu", "1.26.0"),
        publish_onnxruntime(world, "pypi", "onnxruntime", "1.32.0"),
    )
    before = world.snapshot()
    publish_onnxruntime(world, "pypi", "onnxruntime-webgpu", "1.27.0")
    world.publish("pypi", "rembg", "2.0", ["onnxruntime"])
    (world.folder / "r.txt").write_text("rembg\n")
    assert world.install("onnxruntime", "-r", "r.txt", "--no-verify").outcomes == [("vulkan", "passed")]
    assert world.packages() == {"onnxruntime-webgpu": "1.27.0", "numpy": "2.4.0", "rembg": "2.0"}
    assert world.python("import onnxruntime; print(onnxruntime.build)").stdout == "onnxruntime-webgpu\n"
    assert "onnxruntime" in read_guard(world.site_packages)["onnxruntime"].rivals
    assert world.gpudoctor("undo", "--yes").code == 0
    assert {k: v for k, v in world.snapshot().items() if "__pycache__" not in k} == before


def test_another_frameworks_application_does_not_overwrite_it(world):
    world.has("RX 580")
    publish_onnxruntime(world, "pypi", "onnxruntime-webgpu", "1.27.0")
    publish_onnxruntime(world, "pypi", "onnxruntime", "1.32.0")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    assert world.install("onnxruntime", "--no-verify").code == 0
    (world.folder / "r.txt").write_text("torch\nonnxruntime\n")
    assert world.install("-r", "r.txt", "--no-verify")["installed"]["framework"] == "torch"
    assert "onnxruntime" not in world.packages()
    pins = [build.pins for build in read_guard(world.site_packages).values()]
    assert pins == [{"onnxruntime-webgpu": "1.27.0"}, {"torch": "2.13.0+cpu"}]


def test_a_failed_proof_changes_nothing_and_never_falls_to_the_cpu(world):
    world.has("RX 580")
    world.make_venv(publish_onnxruntime(world, "pypi", "onnxruntime", "1.32.0"))
    publish_onnxruntime(world, "pypi", "onnxruntime-webgpu", "1.27.0")
    before, result = world.snapshot(), world.install("onnxruntime")
    assert (result.code, result.outcomes, result["installed"]) == (1, [("vulkan", "failed")], None)
    assert world.snapshot() == before and "--backend cpu" in result["error"]["hint"]


def test_a_plugin_leaves_with_its_libraries(world):
    publish_jax(world, 12, 13)
    world.has("RTX 4090")
    assert "CUDA 13" in world.install("jax", "--no-verify")["installed"]["name"]
    world.has("GTX 1070")
    assert "CUDA 12" in world.install("jax", "--no-verify")["installed"]["name"]
    assert [name for name in sorted(world.packages()) if "cu" in name] == [
        "jax-cuda12-plugin",
        "nvidia-cudnn-cu12",
    ]
    assert world.python("from nvidia import cudnn; print(cudnn.major)").stdout == "12\n"
    assert not world.install("jax", "--no-verify")["changed"]


def test_two_at_once_share_a_cuda_major_and_each_has_its_receipt(world):
    world.has("RTX 4090")
    publish_jax(world, 12, 13)
    world.publish(
        "pypi", "tensorflow", "2.22.0", ['nvidia-cudnn-cu12; extra == "and-cuda"'], extras=["and-cuda"]
    )
    world.publish(
        "pypi", "keras", "3.16.0", files={"keras/__init__.py": "import os; on = os.getenv('KERAS_BACKEND')"}
    )
    result = world.install("keras", "jax", "tensorflow", "--no-verify")
    assert list(result["frameworks"]) == ["tensorflow", "jax"] and "nvidia-cudnn-cu13" not in world.packages()
    assert world.python("import keras; print(keras.on)").stdout == "jax\n"
    assert world.python("import keras; print(keras.on)", KERAS_BACKEND="numpy").stdout == "numpy\n"
    assert {path.name for path in world.prefix.glob(".gpudoctor/receipt*")} == {
        "receipt-jax.json",
        "receipt-tensorflow.json",
    }


def test_when_the_second_fails_the_first_is_said_to_stay(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    result = world.install("torch", "jax")
    assert (result.code, result["installed"], list(result["frameworks"])) == (1, None, ["torch"])
    assert "stays: torch 2.16.0 for CUDA 13.2" in result["error"]["message"]


@pytest.fixture
def before_two(world):
    """The environment before one command installed torch and JAX, which each replaced `shared`."""
    world.has("RTX 4090")
    world.make_venv(world.publish("old", "shared", "1"))
    before = world.snapshot()
    for version in ("2", "3"):
        world.publish("pypi", "shared", version)
    world.publish_torch("pytorch/cu132", "2.16.0+cu132", requires=["shared>=2"])
    publish_jax(world, 13)
    world.publish("pypi", "jaxlib", "0.10.2", ["shared==2"])
    assert world.install("torch", "jax", "--no-verify").code == 0
    assert world.packages()["shared"] == "2"
    return before


def test_undo_takes_back_the_whole_command_even_after_a_kill(world, before_two):
    world.assert_undo_survives_kills(6, 22)
    undone = world.gpudoctor("undo", "--json")["undone"]
    assert undone == "torch 2.16.0 for CUDA 13.2 together with jax 0.10.2 for CUDA 13"
    assert world.snapshot() == before_two
    assert [path.name for path in world.prefix.glob(".gpudoctor/*") if path.name != "lock"] == []


def test_undo_spares_a_later_change_to_the_first_of_two(world, before_two):
    (world.site_packages / "torch/patched.py").write_text("mine")
    changed, result = world.snapshot(), world.gpudoctor("undo")
    assert "would lose that: torch." in result.stderr and world.snapshot() == changed


def test_undo_leaves_what_an_earlier_command_installed(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    publish_jax(world, 13)
    world.install("torch", "--no-verify")
    before = world.snapshot()
    assert world.install("torch", "jax", "--no-verify")["changed"]
    assert (world.gpudoctor("undo").code, world.snapshot()) == (0, before)


def test_fix_reinstalls_the_framework_at_fault_and_no_other(world):
    world.has("RX 580")
    world.make_venv(publish_onnxruntime(world, "old", "onnxruntime-gpu", "1.26.0"))
    publish_onnxruntime(world, "pypi", "onnxruntime-webgpu", "1.27.0")
    before, result = world.snapshot(), world.gpudoctor("fix", "--yes", "--json")
    (step,) = result["steps"]
    assert step["commands"] == [["gpudoctor", "install", "onnxruntime"]]
    assert "onnxruntime-webgpu 1.27.0" in result.stderr and "torch" not in result.stderr
    assert (step["outcome"], world.snapshot()) == ("failed", before)  # the miniature cannot pass the proof


def test_a_clash_with_what_is_installed_downloads_nothing(world):
    world.has("RTX 4090")
    world.make_venv(world.publish_torch("old", "2.16.0+cu132"))
    result = world.install("tensorflow")
    assert (result.code, result["findings"][0]["code"], world.server.downloads) == (1, "frameworks-clash", [])


def test_a_change_that_breaks_another_framework_is_refused(world):
    world.has("RTX 4090")
    picky = {"jax/__init__.py": "import shared\nassert shared.__version__ == '1'\n"}
    world.make_venv(
        world.publish("old", "jax", "0.10.2", ["shared"], picky), world.publish("pypi", "shared", "1")
    )
    world.publish("pypi", "shared", "2")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132", requires=["shared>=2"])
    before, result = world.snapshot(), world.install("torch", "--backend", "cuda")
    assert "jax 0.10.2 would no longer import" in result["attempts"][0]["detail"]
    assert world.snapshot() == before


def test_builds_without_a_suffix_come_from_their_own_index(world):
    world.has("RX 580")
    world.mirrors[LLAMA] = f"{world.server.url}/llama"

    def publish(index, kind):
        files = {"llama_cpp/__init__.py": "", f"llama_cpp/lib/libggml-{kind}.so": "x"}
        return world.publish(index, "llama-cpp-python", "0.3.38", files=files)

    world.make_venv(publish("pypi", "cpu"))
    publish("llama/vulkan", "vulkan")
    assert world.gpudoctor("check", "--json")["findings"][0]["code"] == "framework-cpu-build"
    assert world.install("llama-cpp", "--no-verify")["installed"]["backend"] == "vulkan"
    assert [path.name for path in world.site_packages.glob("llama_cpp/lib/*")] == ["libggml-vulkan.so"]
    assert world.gpudoctor("check", "--json")["findings"] == []


BACKEND = """
import pathlib, sys, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    (option,) = config_settings
    if option == "cmake.define.GGML_HIP":
        sys.exit("CMake Error at hip.cmake:1 (message):\\n  Failed to find\\n  ROCm\\n\\n" + "more\\n" * 90_000)
    name, info = "llama_cpp_python-0.3.38-py3-none-any.whl", "llama_cpp_python-0.3.38.dist-info"
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
        wheel.writestr("llama_cpp/__init__.py", f"settings = {config_settings}")
        wheel.write("PKG-INFO", f"{info}/METADATA")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\\n" for path in [*wheel.namelist(), f"{info}/RECORD"]))
    return name
"""


def test_a_source_build_is_made_only_on_request_and_for_each_back_end_anew(world):
    world.has("RX 6800")
    world.mirrors[LLAMA] = f"{world.server.url}/llama"
    files = {
        "PKG-INFO": "Metadata-Version: 2.2\nName: llama-cpp-python\nVersion: 0.3.38\n",
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
        "backend.py": BACKEND,
    }
    (index := world.server.root / "pypi").mkdir(exist_ok=True)
    with tarfile.open(index / "llama_cpp_python-0.3.38.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"llama_cpp_python-0.3.38/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    show = "import llama_cpp; print(*llama_cpp.settings.items())"

    assert world.install("llama-cpp", "--no-verify").code == 1
    result = world.install("llama-cpp", "--from-source", "--no-verify")
    assert result.outcomes == [("rocm", "failed"), ("vulkan", "passed")]
    assert result["attempts"][0]["detail"] == "llama-cpp-python==0.3.38 did not compile: Failed to find ROCm"
    assert world.python(show).stdout == "('cmake.define.GGML_VULKAN', 'ON')\n"
    assert world.install("llama-cpp", "--from-source", "--backend", "cpu", "--no-verify").code == 0
    assert world.python(show).stdout == "('cmake.define.GGML_NATIVE', 'ON')\n"


@pytest.mark.parametrize(
    ("folder", "complaint"),
    [
        ("/cache/uv/src/", "a.cpp:5:2: error: no member"),
        ("C:\\cache\\uv\\", "a.cpp(5): error C2039: no member"),
    ],
)
def test_a_failed_build_is_told_by_the_compilers_first_complaint(folder, complaint):
    log = f"error: Failed to build `a==1`\n  [stdout]\n  cc -Werror=x\n  {folder}{complaint}\n  b.c: error: later\n"
    assert UvError(log).build_failure == f"a==1 did not compile: {complaint}"


def test_tensorflow_gets_amds_libraries_and_its_override_only_when_imported(world, tmp_path):
    if not ((python := interpreters.find(["3.12"], load_catalog())) and shutil.which("cc")):
        pytest.skip("needs Python 3.12 and a C compiler")
    subprocess.run([python.executable, "-m", "venv", "--without-pip", world.prefix], check=True)
    library = tmp_path / "hip.so"
    command = ["cc", "-shared", "-xc", "-", "-o", library, "-Wl,-soname,libamdhip64.so.7"]
    subprocess.run(command, input=b"int answer(void) { return 42; }", check=True)

    world.mirrors["https://rocm.frameworks.amd.com/whl-multi-arch"] = f"{world.server.url}/amd-frameworks"
    source = "import ctypes\nanswer = ctypes.CDLL('libamdhip64.so.7').answer()\n"
    world.publish(
        "amd-frameworks", "tensorflow-rocm", "2.21.0+rocm10.2.0", files={"tensorflow/__init__.py": source}
    )
    devices = ["device-gfx1030", "device-gfx1031"]
    parts = [f'rocm-sdk-{name}; extra == "{name}"' for name in ("libraries", *devices)]
    world.publish("amd", "rocm", "10.2.0", ["rocm-sdk-core", *parts], extras=["libraries", *devices])
    world.publish("pypi", "rocm", "10.2.0")  # a stranger's
    files = {"_rocm_sdk_core/lib/libamdhip64.so.7": library.read_bytes()}
    world.publish("amd", "rocm-sdk-core", "10.2.0", files=files)
    for name in ("libraries", *devices):
        world.publish("amd", f"rocm-sdk-{name}", "10.2.0")

    assert world.install("tensorflow", "--no-verify").outcomes == [("rocm", "passed")]
    assert not [path for _, path in world.server.log if path.startswith("/pypi/rocm-10")]
    assert world.python(f"import tensorflow; print(tensorflow.answer); {SHOW}").stdout == "42\n10.3.0\n"
    assert world.python(f"import importlib.util as u; u.find_spec('tensorflow'); {SHOW}").stdout == "None\n"

    world.publish_amd()
    assert world.install("torch", "--no-verify").outcomes == [("rocm", "passed")]
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    assert world.install("torch", "--backend", "cpu", "--no-verify").code == 0
    assert world.python("import tensorflow; print(tensorflow.answer)").stdout == "42\n"
    assert not [name for name in world.packages() if name.startswith("amd-torch")]

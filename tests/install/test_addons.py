"""Installs with add-ons: their sources, the consent that some need, and the proofs of packages."""

import io
import shutil
import subprocess
import tarfile

import pytest

from gpudoctor.system import paths

BACKEND = """\
import zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    import torch
    name = "causal_conv1d-1.0-py3-none-any.whl"
    info = "causal_conv1d-1.0.dist-info/"
    with zipfile.ZipFile(f"{directory}/{name}", "w") as wheel:
        wheel.writestr("causal_conv1d/__init__.py", f"built_for = {torch.__version__!r}")
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: causal-conv1d\\nVersion: 1.0\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "causal_conv1d/__init__.py,,\\n")
    return name
"""
USES_IT_IF_IT_CAN = """\
import torch
try:
    from causal_conv1d import built_for
except ImportError:
    built_for = None
print(built_for)
"""


@pytest.fixture
def nvidia(world):
    """An RTX 4090 with two releases of torch, and with stand-ins for the add-ons' own hosts."""
    world.has("RTX 4090")
    world.variables["STAND_IN_CARD"] = "sm_89"
    for version in ("2.13.0", "2.14.1"):
        world.publish_torch("pytorch/cu130", f"{version}+cu130", targets=("sm_89",))
    for name, host in {"astral": "https://wheels.astral.sh/simple", "github": "https://github.com"}.items():
        world.mirrors[host] = f"{world.server.url}/{name}"
    world.make_venv()
    return world


def install(world, *arguments, answers=None):
    return world.install(*arguments, "--backend", "cuda", answers=answers)


def statuses(result):
    return {name: verdict["status"] for name, verdict in result["proofs"][0]["packages"].items()}


def edit_addons(world, old, new):
    database = shutil.copytree(paths.bundled(), world.root / "database")
    file = database / "addons/packages.toml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    world.setup["database"] = str(database)


def publish_source(world):
    """Publish an add-on that, like flash-attn, imports torch to build and does not say so."""
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "PKG-INFO": "Metadata-Version: 1.0\nName: causal-conv1d\nVersion: 1.0\n",
    }
    with tarfile.open(world.server.root / "pypi/causal_conv1d-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"causal_conv1d-1.0/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    for name in ("packaging", "psutil", "ninja"):
        world.publish("pypi", name, "1.0")


def publish_community_wheel(world):
    edit_addons(
        world,
        'kind = "index"\nurl = "https://wheels',
        'publisher = "someone"\nkind = "index"\nurl = "https://wheels',
    )
    world.publish("astral/cu130", "causal-conv1d", "1.0+cu130torch2.14")


def give_toolkit(world, release):
    nvcc = world.root / "cuda/bin/nvcc"
    nvcc.parent.mkdir(parents=True, exist_ok=True)
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n")
    nvcc.chmod(0o755)
    world.variables |= {"CUDA_HOME": str(nvcc.parents[1]), "CXX": "true"}


def test_a_dependency_gets_the_wheel_that_was_built_for_this_torch(nvidia):
    publish_source(nvidia)
    nvidia.publish("pypi", "app", "1.0", ["torch<2.14", "causal-conv1d"])
    for torch in ("2.12", "2.13", "2.14"):
        nvidia.publish("astral/cu130", "causal-conv1d", f"1.0+cu.13.0.torch.{torch}")

    result = install(nvidia, "app")

    assert result.code == 0, result
    assert nvidia.packages()["causal-conv1d"] == "1.0+cu.13.0.torch.2.13"
    assert statuses(result) == {"causal-conv1d": "imports", "app": "imports"}
    assert not install(nvidia, "app")["changed"]


def test_what_cannot_work_is_named_before_the_download_and_at_the_end(world):
    world.publish_amd()
    world.publish("pypi", "app", "1.0", ["torch", "xformers"])
    world.publish("pypi", "xformers", "0.0.36")
    world.make_venv()

    result = world.gpudoctor("install", "app", "--yes", "--backend", "rocm")

    assert result.code == 0, result
    assert "xformers" not in world.packages()
    before_download = " ".join(result.stderr.partition("Downloading")[0].split())
    assert "xformers is left out: it has no code for gfx1031. Use torch's own" in before_download
    assert "xformers is left out" in result.stdout.partition("Installed ")[2]
    assert not world.install("app", "--backend", "rocm")["changed"]


def test_an_application_that_cannot_work_stops_before_any_download(world):
    world.publish_amd()
    world.publish("pypi", "vllm", "0.35.0", ["torch"])
    world.make_venv()

    result = world.install("vllm")

    assert result.code == 1
    assert "vllm cannot work on this machine" in result["error"]["message"]
    assert "torch" not in world.packages()
    assert result["attempts"] == []
    assert world.install("vllm", "--dry-run").code == 1


def test_an_application_gets_the_cuda_that_its_release_is_built_for(nvidia):
    for suffix in ("cu126", "cu130"):
        nvidia.publish_torch(f"pytorch/{suffix}", f"2.10.0+{suffix}")
    nvidia.publish_torch("pytorch/cu126", "2.14.1+cu126")
    nvidia.publish("pypi", "vllm", "0.19.1", ["torch==2.10.0"])
    nvidia.publish("pypi", "vllm", "0.36.0", ["torch==2.14.1"])

    def first(*words):
        return install(nvidia, *words, "--dry-run")["candidates"][0]

    assert first("vllm")["changes"]["torch"] == "2.14.1+cu130"
    assert first("vllm==0.19.1")["changes"]["torch"] == "2.10.0+cu126"

    nvidia.has("Tesla V100")
    [downgrade] = first("vllm")["downgrades"]
    assert (downgrade["version"], downgrade["forced"]) == ("0.19.1", True)
    assert "its release 0.36.0 has no build for torch 2.14 for CUDA 12.6" in first("vllm==0.36.0")["problem"]


def test_a_package_that_fails_its_call_is_not_torchs_failure_and_no_success(world):
    world.publish_amd()
    world.publish("pypi", "bitsandbytes", "0.50.2", ["torch"])  # it imports, and has no kernels
    world.make_venv()

    result = world.install("bitsandbytes")

    assert result.code == 1, result
    assert result.outcomes == [("rocm", "passed")]
    assert (statuses(result), result["proven"]) == ({"bitsandbytes": "failed"}, False)
    assert world.packages()["torch"] == "2.15.0+rocm10.2.0"
    for flags, severity in (((), "warning"), (("--deep",), "error")):
        checked = world.gpudoctor("check", "--json", *flags)
        assert [each["severity"] for each in checked["findings"] if each["code"] == "package-failed"] == [
            severity
        ]
    assert (checked["proof"]["outcome"], statuses(checked)) == ("passed", {"bitsandbytes": "failed"})


@pytest.mark.heavy
def test_a_package_that_works_is_not_replaced_by_one_that_does_not(world):
    world.publish_amd()
    world.make_venv(world.publish("pypi", "app", "1.0"))
    world.publish("pypi", "app", "2.0", ["torch"], {"app/__init__.py": "import undeclared"})
    before = world.snapshot()

    result = world.install("app>=2")

    assert result.code == 1
    assert "No module named 'undeclared'" in result["error"]["message"]
    assert world.snapshot() == before


def test_a_compile_needs_a_toolchain_and_its_own_consent(nvidia):
    publish_source(nvidia)
    give_toolkit(nvidia, "12.4")
    refused = install(nvidia, "causal-conv1d", "--allow-compile")
    assert (refused.code, statuses(refused)) == (1, {"causal-conv1d": "not-installed"}), refused
    assert "is from 12.4" in refused["proofs"][0]["packages"]["causal-conv1d"]["detail"]

    give_toolkit(nvidia, "13.0")
    unasked = install(nvidia, "causal-conv1d")
    assert "--allow-compile" in unasked["proofs"][0]["packages"]["causal-conv1d"]["detail"]
    assert "causal-conv1d" not in nvidia.packages()

    compiled = install(nvidia, "causal-conv1d", answers=["y", "y"])
    assert compiled.code == 0, compiled
    assert nvidia.python("import causal_conv1d; print(causal_conv1d.built_for)").stdout == "2.14.1+cu130\n"


def test_run_and_a_dry_run_take_the_flag_to_compile(nvidia):
    publish_source(nvidia)
    give_toolkit(nvidia, "13.0")
    (nvidia.folder / "requirements.txt").write_text("causal-conv1d")
    (nvidia.folder / "train.py").write_text(USES_IT_IF_IT_CAN)

    planned = install(nvidia, "causal-conv1d", "--dry-run", "--allow-compile")
    assert planned["candidates"][0]["addons"][0]["action"] == "compile"
    assert "--allow-compile" in nvidia.gpudoctor("run", "--yes", "train.py").stderr
    result = nvidia.gpudoctor("run", "--yes", "--allow-compile", "train.py")
    assert result.stdout == "2.14.1+cu130\n", result


def test_download_brings_what_an_offline_compile_needs(nvidia):
    publish_source(nvidia)
    give_toolkit(nvidia, "13.0")
    for name in ("setuptools", "wheel"):
        nvidia.publish("pypi", name, "1.0")
    command = ["download", "wheels", "causal-conv1d", "--backend", "cuda", *nvidia.mirror_options()]
    assert "comes without causal-conv1d" in nvidia.gpudoctor(*command, "--dry-run").stderr

    downloaded = nvidia.gpudoctor(*command, "--allow-compile")
    assert "--allow-compile --offline" in downloaded.stdout, downloaded
    result = install(nvidia, "causal-conv1d", "--allow-compile", "--offline", "--find-links", "wheels")
    assert statuses(result) == {"causal-conv1d": "imports"}, result


def test_download_and_export_take_a_community_wheel_only_with_the_flag(nvidia):
    publish_community_wheel(nvidia)
    for command in (("download", "wheels"), ("export", "requirements")):
        arguments = [*command, "causal-conv1d", "--backend", "cuda", "--json", *nvidia.mirror_options()]
        refused = nvidia.gpudoctor(*arguments)
        assert "causal_conv1d-1.0" not in refused.stdout
        assert "--allow-community-wheels" in refused.stderr
        assert "causal_conv1d-1.0" in nvidia.gpudoctor(*arguments, "--allow-community-wheels").stdout

    result = install(nvidia, "causal-conv1d", "--offline", "--find-links", "wheels")
    assert statuses(result) == {"causal-conv1d": "imports"}, result


def test_a_private_persons_wheel_needs_its_own_consent(nvidia):
    publish_community_wheel(nvidia)

    refused = install(nvidia, "causal-conv1d")
    assert statuses(refused) == {"causal-conv1d": "not-installed"}, refused
    assert not [name for name in nvidia.server.downloads if name.startswith("causal")]

    assert statuses(install(nvidia, "causal-conv1d", "--allow-community-wheels")) == {
        "causal-conv1d": "imports"
    }


def test_each_addon_gets_what_its_metadata_leaves_out(nvidia):
    nvidia.publish("pypi", "xformers", "0.0.36", ["torch", "mslk"])
    nvidia.publish("pypi", "mslk", "0.0.0")
    nvidia.publish("pytorch/cu130", "mslk", "1.4.0+cu130")
    nvidia.publish("pypi", "torchcodec", "1.0.0")
    nvidia.publish("pytorch/cpu", "torchcodec", "1.0.0+cpu")
    nvidia.publish("pypi", "cupy-cuda12x", "14.3.0")
    nvidia.publish("pypi", "cupy-cuda13x", "14.2.0")

    result = install(nvidia, "xformers", "torchcodec", "cupy-cuda12x", "--dry-run")

    assert result["candidates"][0]["changes"] == {
        "torch": "2.14.1+cu130",
        "numpy": "2.4.0",
        "xformers": "0.0.36",
        "mslk": "1.4.0+cu130",
        "torchcodec": "1.0.0+cpu",
        "cupy-cuda13x": "14.2.0",
    }, result


@pytest.mark.skipif(not shutil.which("cc"), reason="it builds a stand-in for cuBLAS")
@pytest.mark.heavy
def test_ctranslate2_finds_cublas_12_beside_cuda_13(nvidia, tmp_path):
    library = tmp_path / "libcublas.so.12"
    command = ["cc", "-shared", "-xc", "-Wl,-soname,libcublas.so.12", "-o", library, "-"]
    subprocess.run(command, input=b"int stand_in;", check=True)
    nvidia.publish(
        "pypi",
        "nvidia-cublas-cu12",
        "12.9",
        files={"nvidia/cublas/lib/libcublas.so.12": library.read_bytes()},
    )
    nvidia.publish("pypi", "ctranslate2", "4.9.4")

    install(nvidia, "torch", "ctranslate2", "--no-verify")

    assert (
        nvidia.python("import ctranslate2, ctypes; ctypes.CDLL('libcublas.so.12').stand_in").returncode == 0
    )


def test_export_names_an_addons_file_and_drops_what_cannot_work(nvidia):
    publish_source(nvidia)
    nvidia.publish("astral/cu130", "causal-conv1d", "1.0+cu130torch2.14")
    nvidia.mirrors["https://data.pyg.org"] = f"{nvidia.server.url}/pyg"
    (nvidia.folder / "needs.txt").write_text("torch==2.14.1\ncausal-conv1d\npyg-lib\n")

    result = nvidia.gpudoctor("export", "requirements", "-r", "needs.txt", *nvidia.mirror_options())

    assert f"causal-conv1d @ {nvidia.server.url}/astral/cu130/causal_conv1d-1.0" in result.stdout, result
    assert "pyg-lib" not in result.stdout
    assert "Leaving out pyg-lib" in result.stderr


@pytest.mark.heavy
def test_a_release_page_gives_the_wheel_for_this_torch_and_abi(nvidia):
    """As in flash-attn's own releases, only the file's name has the suffix."""
    nvidia.publish_torch("pytorch/cu128", "2.8.0+cu128", targets=("sm_89",))
    page = nvidia.server.root / "github/Dao-AILab/flash-attention/releases/expanded_assets/v2.8.3"
    page.parent.mkdir(parents=True)
    links = []
    for suffix in ("cu12torch2.8cxx11abiFALSE", "cu12torch2.8cxx11abiTRUE", "cu12torch2.9cxx11abiTRUE"):
        wheel = nvidia.publish(
            "files", "flash-attn", "2.8.3", ["torch"], {"flash_attn.py": f"print({suffix!r})"}
        )
        wheel = wheel.rename(wheel.with_name(f"flash_attn-2.8.3+{suffix}-py3-none-any.whl"))
        links.append(f'<a href="/files/{wheel.name}">{wheel.name}</a>')
    page.write_text("\n".join(links))

    result = install(nvidia, "torch==2.8.0", "flash-attn", "--no-verify")

    assert nvidia.python("import flash_attn").stdout == "cu12torch2.8cxx11abiTRUE\n", result

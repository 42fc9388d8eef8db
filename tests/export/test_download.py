"""A wheelhouse is filled from loopback indexes, and then installed from without them."""

import hashlib
import io
import re
import shutil
import signal
import subprocess
import tarfile
import time

import pytest

from tests.support.world import CLOSED_PORT

TORCH = "torch-2.15.0+rocm10.2.0-py3-none-any.whl"


@pytest.fixture
def download(mirrored):
    return lambda *arguments, **keywords: mirrored("download", "wheels", "--json", *arguments, **keywords)


def install_offline(world, *arguments):
    """From a folder that has been moved, with an empty cache."""
    (world.folder / "wheels").rename(world.root / "usb stick")
    world.variables["UV_CACHE_DIR"] = str(world.root / "another-cache")
    world.server.log.clear()
    result = world.install("--offline", "--find-links", str(world.root / "usb stick"), *arguments)
    assert world.server.log == []
    return result


def names(world):
    return {path.name for path in (world.folder / "wheels").rglob("*") if path.suffix in (".whl", ".gz")}


def tagged(path, tag):
    return path.rename(path.with_name(path.name.replace("py3-none-any", tag)))


def test_every_route_is_tried_offline(world, download):
    world.publish_amd("segfault")
    world.publish_torch("pytorch/rocm7.2", "2.13.0+rocm7.2", "wrong", ["triton-rocm==3.7.0"])
    world.publish("pytorch/rocm7.2", "triton-rocm", "3.7.0")
    world.publish("pypi", "triton-rocm", "3.7.0", files={"placeholder.py": ""})
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    done = download()
    assert (done.code, done["complete"]) == (0, True), done
    assert [build["backend"] for build in done["builds"]] == ["rocm", "rocm", "vulkan", "cpu"]
    subprocess.run(
        ["sha256sum", "--quiet", "-c", "gpudoctor.sha256"], cwd=world.folder / "wheels", check=True
    )
    assert not world.prefix.exists()

    world.server.log.clear()
    assert (download()["fetched_bytes"], world.server.downloads) == (0, [])
    result = install_offline(world)
    assert result.outcomes == [("rocm", "crashed"), ("rocm", "wrong-results"), ("vulkan", "passed")], result


@pytest.mark.heavy
def test_packages_of_one_name_from_two_indexes_are_kept_apart(traps, download):
    """pytorch.org is down, so PyPI's torch stands in under Vulkan, and brings PyPI's triton."""
    traps.publish_torch("pypi", "2.13.0", requires=["triton==3.7.0"], reports="2.13.0+cu130")
    traps.mirrors["https://download.pytorch.org/whl"] = CLOSED_PORT
    done = download()
    assert (done.code, done["complete"]) == (0, False), done
    assert install_offline(traps).outcomes == [("rocm", "passed")]
    assert traps.python("import rocm, triton; print(triton.origin)").stdout == "vendor\n"
    shutil.rmtree(traps.prefix)
    wheels = str(traps.root / "usb stick")
    assert traps.install("--offline", "--find-links", wheels, "--backend", "vulkan").code == 0
    assert traps.python("import triton; print(triton.origin)").stdout == "stranger\n"


@pytest.mark.heavy
def test_a_source_archive_brings_its_build_tools(world, download):
    world.publish_amd()
    wheel = (world.server.root / "amd/rocm-10.2.0-py3-none-any.whl").rename(world.root / "rocm.whl")
    backend = (
        "import shutil\ndef build_wheel(folder, *rest, **more):\n"
        "    shutil.copy('rocm.whl', folder + '/rocm-10.2.0-py3-none-any.whl')\n"
        "    return 'rocm-10.2.0-py3-none-any.whl'\n"
    )
    world.publish("pypi", "builder", "1.0", files={"builder.py": backend})
    members = {
        "PKG-INFO": b"Metadata-Version: 2.1\nName: rocm\nVersion: 10.2.0\n",
        "pyproject.toml": b'[build-system]\nrequires = ["builder"]\nbuild-backend = "builder"\n',
        "rocm.whl": wheel.read_bytes(),
    }
    with tarfile.open(world.server.root / "amd/rocm-10.2.0.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"rocm-10.2.0/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    assert download("--backend", "rocm").code == 0
    assert install_offline(world).outcomes == [("rocm", "passed")]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (["--os", "windows"], {"cp313-cp313-win_amd64", "colorama"}),
        (["--os", "linux"], {"cp313-cp313-manylinux_2_28_x86_64"}),
    ],
)
def test_for_another_system_and_python(world, download, machine, expected):
    requires = ["colorama; sys_platform == 'win32'", "backport; python_version < '3.13'"]
    for python in ("cp311-cp311", "cp313-cp313"):
        for platform in (
            "win_amd64",
            "manylinux_2_28_x86_64",
            "manylinux_2_39_x86_64",
            "manylinux_2_28_aarch64",
        ):
            tagged(
                world.publish_torch("pytorch/cu126", "2.9.1+cu126", requires=requires), f"{python}-{platform}"
            )
    world.publish("pypi", "colorama", "0.4.6")
    done = download("torch==2.9.1", "--gpu", "GTX 1080", "--python-version", "3.13", *machine)
    found = {re.sub(r"torch-2.9.1\+cu126-|(-[\d.]+-py3-none-any)?\.whl", "", name) for name in names(world)}
    assert (done["python"], found) == ("3.13", {"numpy", *expected}), done


@pytest.mark.heavy
def test_a_build_for_a_newer_glibc_is_taken_when_there_is_no_other(world, download):
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    tagged(next(world.server.root.glob("pypi/torchvulkan*")), "py3-none-manylinux_2_34_x86_64")
    assert download("--gpu", "RX 580")["complete"]


@pytest.mark.heavy
def test_for_the_machine_in_a_report(world, download):
    world.publish_amd()
    (world.folder / "report.md").write_text(world.gpudoctor("report").stdout)
    world.has("RTX 4090")
    assert download("--from", "report.md").code == 0 and TORCH in names(world)


@pytest.mark.heavy
def test_nothing_is_downloaded_for_the_cpu_alone_or_on_a_no_or_in_a_dry_run(world, download):
    world.publish_torch("pytorch/cpu", "2.9.1+cpu")
    refused = download()
    assert (refused.code, "--backend cpu" in refused["error"]["hint"]) == (1, True)
    assert download("--backend", "cpu", answers=["n"]).code == 1
    assert download("--backend", "cpu", "--dry-run")["bytes"] > 0
    assert (world.server.downloads, list(world.folder.iterdir())) == ([], [])


def serve_ranges(world):
    """The first answer for torch breaks off half way, or stalls. Gives the ranges that were asked for."""
    asked = []

    class Handler(world.server.RequestHandlerClass):
        def answer(self, status, body=b"", fault=None):
            if not (self.headers["Range"] and self.command == "GET"):
                return super().answer(status, body, fault)
            asked.append(start := int(self.headers["Range"].removeprefix("bytes=").rstrip("-")))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            return self.wfile.write(body[start:])

    world.server.RequestHandlerClass = Handler
    return asked


def publish_big(world):
    world.publish_amd()
    return world.publish("amd", "rocm", "10.2.0", files={"rocm/__init__.py": "#" * 500_000})


def test_a_dropped_connection_is_resumed_with_the_indexs_login(world, download):
    big, asked = publish_big(world), serve_ranges(world)
    world.server.faults[big.name], world.server.login = "dropped", "ann:s3cret"
    world.mirrors = {host: url.replace("://", "://ann:s3cret@") for host, url in world.mirrors.items()}
    world.variables["PIP_INDEX_URL"] = world.variables["PIP_INDEX_URL"].replace("://", "://ann:s3cret@")
    done = download()
    assert (done.code, len(asked), asked[0] > 100_000) == (0, 1, True), done
    assert (world.folder / "wheels" / big.name).read_bytes() == big.read_bytes()
    record = (world.folder / "wheels/gpudoctor-wheelhouse.json").read_text()
    assert "s3cret" not in done.stdout + done.stderr + record


@pytest.mark.parametrize("how", [pytest.param(signal.SIGINT, marks=pytest.mark.heavy), signal.SIGKILL])
def test_an_interrupted_run_is_resumed(world, download, how):
    big, asked = publish_big(world), serve_ranges(world)
    world.server.faults[big.name] = "stalled"
    partial = world.folder / "wheels/.unfinished" / f"{big.name}.part"
    mirrors = world.mirror_options()
    with world.start("download", "wheels", *mirrors) as child:
        while child.poll() is None and not (partial.exists() and partial.stat().st_size > 100_000):
            time.sleep(0.02)
        if how == signal.SIGINT:
            assert "Another gpudoctor" in download().stderr
        child.send_signal(how)
        child.communicate(timeout=20)
    assert (child.returncode, big.name in names(world)) == (130 if how == signal.SIGINT else -how, False)
    begun = partial.stat().st_size
    assert (download().code, begun in asked, partial.parent.exists()) == (0, True, False)


def test_a_wrong_hash_keeps_the_file_out_and_the_other_builds_in(world, download):
    world.publish_amd()
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.server.faults[TORCH] = "wrong-hash"
    done = download()
    assert (done.code, "hash" in done["builds"][0]["problem"]) == (1, True)
    assert TORCH not in names(world) and "torch-2.13.0+cpu-py3-none-any.whl" in names(world)


@pytest.mark.heavy
def test_damage_is_repaired_but_the_users_own_file_is_not_replaced(world, download):
    big = publish_big(world)
    copy, partial = (
        world.folder / "wheels" / big.name,
        world.folder / "wheels/.unfinished" / f"{big.name}.part",
    )
    copy.parent.mkdir()
    copy.write_bytes(b"mine")
    assert (download().code, copy.read_bytes()) == (1, b"mine")
    copy.unlink()
    partial.write_bytes(b"of another file")
    serve_ranges(world)
    assert download().code == 0
    copy.write_bytes(b"damaged")
    assert download().code == 0
    assert hashlib.sha256(copy.read_bytes()).digest() == hashlib.sha256(big.read_bytes()).digest()


@pytest.mark.heavy
def test_wrong_folders(world, mirrored):
    world.publish_amd()
    (world.folder / "file").touch()
    assert "not a folder" in mirrored("download", "file").stderr
    assert "The folder comes first" in mirrored("download", "torch").stderr
    (world.folder / "gpudoctor-wheelhouse.json").write_text('{"format": 2}')
    assert "newer gpudoctor" in mirrored("download", ".").stderr


@pytest.mark.heavy
def test_an_applications_packages_come_along_with_the_companion_that_they_need(world, download):
    world.has("RX 580")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.publish_torchvision("pytorch/cpu", "0.28.0+cpu", "2.13.0")
    world.publish_torchvision("pypi", "0.28.0", "2.13.0")
    world.publish("pypi", "timm", "1.0", ["torchvision"])
    (world.folder / "app.txt").write_text("torch\ntimm\n")
    assert download("-r", "app.txt", "--backend", "vulkan").code == 0
    assert install_offline(world, "-r", "app.txt").code == 0
    assert {"timm": "1.0", "torchvision": "0.28.0+cpu"}.items() <= world.packages().items()


def test_the_command_to_type_suits_the_offline_machines_shell(world, mirrored):
    world.publish_torch("pytorch/cu126", "2.9.1+cu126")
    machine = ("--gpu", "GTX 1080", "--os", "windows", "--backend", "cuda", "--allow-resets")
    done = mirrored("download", "my wheels", "torch<2.10", *machine)
    command = 'install "torch<2.10" --backend cuda --allow-resets --offline --find-links "my wheels"\n'
    assert done.stdout.endswith(command), done

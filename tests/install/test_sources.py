"""Where packages come from."""

import io
import ssl
import tarfile

import pytest
import trustme

from tests.support.machines import put
from tests.support.wheels import make_torch, make_wheel
from tests.support.world import CLOSED_PORT

PYTORCH = "https://download.pytorch.org/whl"


def serve_with_tls(server, authority):
    context, accept = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), server.get_request
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def accept_with_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    server.get_request = accept_with_tls


def test_the_newest_release_that_can_be_had_with_its_companions(world):
    world.has("GTX 1080 Ti")
    for torch in ("2.14.1", "2.12.1", "2.9.1"):
        world.publish_torch("pytorch/cu126", f"{torch}+cu126")
    world.publish_torchvision("pytorch/cu126", "0.27.1+cu126", "2.12.1")
    world.publish_torchvision("pypi", "0.29.1", "2.14.1")  # built for another CUDA
    world.make_venv(world.publish_torchvision("old", "0.20.1", "2.5.1"))
    result = world.install()

    assert result.outcomes == [("cuda", "passed")], result
    assert world.packages() == {"torch": "2.12.1+cu126", "torchvision": "0.27.1+cu126", "numpy": "2.4.0"}


def test_a_companions_version_is_honoured_or_the_build_is_unavailable(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.publish("pytorch/cu132", "torchvision", "0.29.0+cu132")

    assert "passed" not in dict(world.install("torchvision==0.29.2").outcomes).values()


def test_pypi_serves_only_where_its_build_is_the_same(world):
    world.has("GTX 1080 Ti")
    world.mirrors[PYTORCH] = CLOSED_PORT
    world.publish_torch("pypi", "2.14.1", reports="2.14.1+cu130")
    world.publish_torch("pypi", "2.7.1", reports="2.7.1+cu126")
    world.make_venv()

    assert world.install().outcomes == [("cuda", "passed")]
    assert world.packages()["torch"] == "2.7.1"


def test_a_local_cpu_build_beats_pypis_newer_cuda_build(world):
    world.has()
    world.mirrors[PYTORCH] = CLOSED_PORT
    world.publish_torch("pypi", "2.16.0", reports="2.16.0+cu132")
    world.make_venv()
    assert world.install("--dry-run")["candidates"][0]["requirements"][0] == "torch==2.16.0"

    make_torch(world.root / "wheels", "2.13.0+cpu")
    world.variables["PIP_FIND_LINKS"] = str(world.root / "wheels")
    world.install()
    assert world.packages()["torch"] == "2.13.0+cpu"


def test_offline_uses_local_wheels_alone(world):
    wheels = world.folder / "my, wheels"
    make_torch(wheels, "2.14.1+rocm7.2", requires=["triton-rocm==3.7.0"], targets=["gfx1030"])
    make_wheel(wheels, "triton-rocm", "3.7.0")
    make_wheel(wheels, "numpy", "2.0.0", files={"numpy/__init__.py": "zeros = int"})
    result = world.install("--offline", "--find-links", "my, wheels")

    assert result.outcomes == [("rocm", "unavailable"), ("rocm", "passed")], result
    assert world.server.log == []


def test_vendor_packages_never_come_from_pypi_and_common_ones_do(world):
    world.publish_amd(more=["rocm-sdk-unlisted", "filelock"])
    world.publish("amd", "rocm-sdk-unlisted", "10.2.0")
    world.publish("amd", "filelock", "1.0")
    world.publish("pypi", "filelock", "3.0")
    for decoy in ("rocm", "rocm-sdk-unlisted", "rocm-sdk-device-gfx1031"):
        world.publish("pypi", decoy, "99.0")
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert "99.0" not in world.packages().values()
    assert world.packages()["filelock"] == "3.0"


def test_a_vendor_package_that_only_pypi_has_makes_the_build_unavailable(world):
    world.publish_amd(more=["rocm-sdk-core"])
    world.publish("pypi", "rocm-sdk-core", "0.1.0")
    world.make_venv()

    assert (
        world.install()["attempts"][0]["detail"]
        == "it needs rocm-sdk-core, which the vendor's index did not offer"
    )
    assert world.server.downloads == []


def test_amds_source_archive_is_built(world):
    world.publish_amd()
    wheel = (world.server.root / "amd/rocm-10.2.0-py3-none-any.whl").rename(world.root / "rocm.whl")
    members = {
        "PKG-INFO": b"Metadata-Version: 2.1\nName: rocm\nVersion: 10.2.0\n",
        "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": b"import shutil\ndef build_wheel(folder, *rest, **more):\n"
        b"    shutil.copy('rocm.whl', folder + '/' + (name := 'rocm-10.2.0-py3-none-any.whl'))\n    return name\n",
        "rocm.whl": wheel.read_bytes(),
    }
    with tarfile.open(world.server.root / "amd/rocm-10.2.0.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"rocm-10.2.0/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert world.packages()["rocm"] == "10.2.0"


def test_a_nightly_is_pinned_to_one_night(world):
    world.has("Radeon VII")
    for night in ("20261220", "20261224"):
        world.publish_torch("amd-nightly", f"2.15.0a0+rocm10.3.0a{night}", extras=["device-gfx906"])
    world.publish_torchvision("amd-nightly", "0.29.2+rocm10.3.0a20261220", "2.15.0a0+rocm10.3.0a20261220")
    world.make_venv()
    result = world.install("torchvision")

    assert result.outcomes == [("rocm", "unavailable"), ("rocm", "passed")], result
    assert world.packages()["torch"] == "2.15.0a0+rocm10.3.0a20261220"


def test_a_guessed_target_must_be_on_the_index(world):
    world.has("gfx1310")
    world.publish_amd()
    world.make_venv()

    assert world.install()["attempts"][0]["detail"] == "the index has no amd-torch-device-gfx1310 yet"


def test_pips_files_give_the_index_and_constraints(world):
    world.has()
    del world.variables["PIP_INDEX_URL"]
    for version in ("2.16.0", "2.12.1"):
        world.publish_torch("pytorch/cpu", f"{version}+cpu")
    world.publish("extra", "numpy", "2.1.0", files={"numpy/__init__.py": "zeros = int"})
    world.publish("extra", "numpy", "1.0.0")
    (world.root / "pins.txt").write_text("torch<2.13  # tested\r\nnumpy>2,<2.2\r\n", encoding="utf-16")
    put(
        world.root,
        "xdg/pip/pip.conf",
        f"[global]\nindex_url = {world.server.url}/pypi\nconstraint = {world.root}/pins.txt",
    )
    put(
        world.root,
        "home/.config/pip/pip.conf",
        f"\ufeff[install]\r\nextra-index-url =\r\n  {CLOSED_PORT}\r\n  {world.server.url}/extra",
    )
    world.make_venv()
    result = world.install()

    assert world.packages() == {"torch": "2.12.1+cpu", "numpy": "2.1.0"}, result
    assert not (world.prefix / "pip.conf").exists()  # it would hide the user's constraint from pip


def test_uvs_files_give_the_index_and_cannot_redirect_the_install(world):
    world.has()
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    world.variables |= {"PIP_INDEX_URL": CLOSED_PORT, "UV_SYSTEM_PYTHON": "1", "UV_TORCH_BACKEND": "cu126"}
    settings = (
        f'[pip]\ntarget = "{world.root}/astray"\n[[index]]\nurl = "{world.server.url}/pypi"\ndefault = true'
    )
    put(world.root, "home/.config/uv/uv.toml", settings)
    put(world.folder, "pyproject.toml", '[tool.uv]\noverride-dependencies = ["torch==1.0"]')
    world.make_venv()

    assert world.install().outcomes == [("cpu", "passed")]
    assert not (world.root / "astray").exists()


def test_pips_proxy_is_used(world):
    world.has()
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    world.server.url, proxy = CLOSED_PORT, world.server.url
    world.mirrors = {host: url.replace(proxy, CLOSED_PORT) for host, url in world.mirrors.items()}
    world.variables |= {"PIP_INDEX_URL": f"{CLOSED_PORT}/pypi", "PIP_PROXY": proxy}
    world.make_venv()

    assert world.install().outcomes == [("cpu", "passed")]


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [("PIP_CERT", "passed"), ("PIP_TRUSTED_HOST", "passed"), ("UNRELATED", "unavailable")],
)
def test_a_private_certificate_authority(world, setting, outcome):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(world.root / "ca.pem")
    serve_with_tls(world.server, authority)
    world.mirrors = {host: url.replace("http:", "https:") for host, url in world.mirrors.items()}
    world.variables["PIP_INDEX_URL"] = world.variables["PIP_INDEX_URL"].replace("http:", "https:")
    world.variables[setting] = str(world.root / "ca.pem") if setting == "PIP_CERT" else "127.0.0.1"
    world.has()
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("cpu", outcome)], result
    assert ("its certificate is not trusted" in result.stderr) == (outcome == "unavailable")


def test_credentials_work_and_are_written_nowhere(world):
    world.publish_amd()
    world.server.login = "alice:s3cr@t/word"

    def with_login(url):
        return url.replace("//", "//alice:s3cr%40t%2Fword@")

    world.mirrors = {host: with_login(url) for host, url in world.mirrors.items()}
    world.variables["PIP_INDEX_URL"] = with_login(world.variables["PIP_INDEX_URL"])
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    stored = b"".join(
        path.read_bytes() for path in world.prefix.rglob("*") if path.is_file() and not path.is_symlink()
    )
    assert "s3cr" not in result.stdout + result.stderr + world.gpudoctor("report").stdout + stored.decode(
        "latin-1"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--find-links", "nowhere"], "does not exist"),
        (["--mirror", "nonsense"], "FROM=TO"),
        (
            ["--mirror", "https://a.example=http://bob:TOP/SECRET@b.example"],
            "The URL http://b.example is malformed",
        ),
        (["--mirror", "https://a.example=http://bob:[x@b.example"], "The URL http://b.example is malformed"),
        (["--python", "nowhere"], "does not exist"),
        (["--gpu", "rx580"], "cannot be proven here"),
        (["--os", "windows"], "--dry-run"),
        (["torhc"], "misspelling of torch"),
    ],
)
def test_bad_input_is_explained(world, arguments, message):
    result = world.install(*arguments)
    assert result.code == 2
    assert message in " ".join(result["error"].values())

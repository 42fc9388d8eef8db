"""`db verify` against loopback indexes of miniature wheels, and (opt-in) against PyPI."""

import random
import zipfile

import pytest

from gpudoctor.system import paths

LINUX = "manylinux_2_28_x86_64"
OWN_LINE = """
[[line]]
name = "own"
route = "{route}"
index = "https://download.pytorch.org/whl/own"
runtime = "12.6"
{more}

[[line.span]]
release = "==2.14.0"
platforms = ["linux-x86_64"]
python = ">=3.12,<3.14"
targets = {targets}
"""
FILLER = random.Random(0).randbytes(1 << 18)


class Index:
    """One line of the user's own, mirrored to a server. Every other index leads to that server too."""

    def __init__(self, user, server):
        self.user, self.server = user, server
        self.claim()

    def claim(self, route="cuda12", targets=("sm_70", "sm_80"), more=""):
        self.user.overlay(OWN_LINE.format(route=route, targets=list(targets), more=more))

    def wheel(self, name, version, tag="py3-none-any", files=(), requires=(), folder="whl/own"):
        path = self.server.root / folder / f"{name.replace('-', '_')}-{version}-{tag}.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        metadata = "".join(f"Requires-Dist: {text}\n" for text in requires)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            for member, content in {**dict(files), f"{name}-{version}.dist-info/METADATA": metadata}.items():
                wheel.writestr(member, content, zipfile.ZIP_STORED if "kernels" in member else None)

    def torch(
        self, version="2.14.0+own", abis=("cp312", "cp313"), platform=LINUX, folder="whl/own", **inside
    ):
        facts = inside.get("facts", "cuda: Optional[str] = '12.6'")
        files = {
            "torch/lib/kernels.so": FILLER * inside.get("bulk", 1),
            "torch/lib/libtorch_python.so": FILLER
            + b"\0sm_90\0ipc_h"
            + inside.get("archs", b"sm_70 sm_80")
            + b"\0",
            "torch/version.py": f"__version__ = '{inside.get('reports', version)}'\n{facts}\n",
            **inside.get("files", {}),
        }
        for abi in abis:
            self.wheel("torch", version, f"{abi.rstrip('t')}-{abi}-{platform}", files, folder=folder)

    def companions(self, pin="torch==2.14.0"):
        self.wheel("torchvision", "0.29.0+own", requires=[pin])
        self.wheel("torchaudio", "2.11.0+own", f"cp310-abi3-{LINUX}")

    def arguments(self, *more):
        hosts = ("https://download.pytorch.org", "https://pypi.org")
        return [
            "db",
            "verify",
            *(more or ["--line=own"]),
            *(f"--mirror={h}={self.server.url}" for h in hosts),
        ]

    def verify(self, *more, status=0):
        return self.user.json(*self.arguments(*more), status=status)

    def said(self, outcome, *more, status=0):
        checks = self.verify("--line=own", *more, status=status)["checks"]
        return {check["about"]: check["detail"] for check in checks if check["outcome"] == outcome}


@pytest.fixture
def index(user, serve):
    index = Index(user, serve())
    index.companions()
    return index


def test_the_bundled_data_is_valid_without_the_network(user, monkeypatch):
    monkeypatch.delattr("socket.socket")
    result = user.json("db", "verify", "--offline")
    assert (result["valid"], result["flaws"], result["checks"]) == (True, [], [])


def test_a_folder_is_validated(user):
    folder = user.data(("amd.toml", '"6860-687f"', '"67ff-687f"'), ("sources.toml", None, 'idle = "x"'))
    status, text = user.run("db", "verify", "--offline", folder)
    assert status == 1 and "belongs to both `gfx803` and `gfx900`" in text and "`idle`" in text
    (folder / "run/imports.toml").unlink()
    assert "imports.toml" in user.refusal("db", "verify", "--offline", folder)


@pytest.mark.parametrize("as_json", [False, True])
def test_true_claims_are_confirmed_without_downloading_the_wheel(index, as_json):
    index.torch(bulk=24)
    index.server.as_json = as_json
    confirmed = index.said("confirmed")
    assert confirmed["architectures"] == "sm_70 sm_80" and confirmed["wheels"] == "Python 3.12, 3.13"
    assert confirmed.keys() >= {"build", "glibc", "torchvision", "torchaudio"}
    assert index.server.sent < 24 * len(FILLER) / 4


@pytest.mark.parametrize(
    ("wheel", "about", "detail"),
    [
        ({"abis": ["cp312", "cp313t"]}, "wheels", "no wheel for Python 3.13"),
        ({"platform": "win_amd64"}, "wheels", "no such wheel"),
        ({"version": "2.14.0+other"}, "wheels", "no such wheel"),
        ({"version": "2.14.0rc1+own"}, "wheels", "no such wheel"),
        ({"platform": "manylinux_2_34_x86_64"}, "glibc", "need glibc 2.34"),
        ({"archs": b"sm_75 sm_80 compute_80"}, "architectures", "no code for sm_70"),
        ({"facts": "cuda = '13.0'"}, "build", "cuda 13.0"),
        ({"facts": "cuda = None"}, "build", "cpu"),
    ],
    ids=str,
)
def test_a_false_claim_is_found(index, wheel, about, detail):
    index.torch(**wheel)
    wrong = index.said("wrong", status=1)
    assert list(wrong) == [about] and detail in wrong[about]


def test_companions_and_the_vendors_packages_are_checked(index):
    index.claim(more='vendor_packages = ["triton-rocm"]')
    index.torch(abis=["cp312", "cp313", "cp314"], archs=b"sm_70 sm_80 sm_90a")
    index.companions(pin="torch==2.13.0")
    status, text = index.user.run(*index.arguments())
    assert status == 1
    for part in (
        "requires torch==2.13.0",
        "no wheel of triton-rocm",
        "also has code for sm_90",
        "for Python 3.14",
    ):
        assert part in text


def test_a_rocm_target_needs_both_torchs_code_and_rocblass_data(index):
    index.claim("pytorch-rocm", ["gfx906", "gfx1030", "gfx1100"])
    data = {f"torch/lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat": "" for gfx in ("gfx1030", "gfx1100")}
    index.torch(facts="hip = '6.4.1'", archs=b"gfx906:xnack- gfx1030", files=data)
    assert index.said("wrong", status=1) == {
        "architectures": "no code for gfx906 gfx1100; the wheel has gfx1030"
    }


def test_a_per_device_build_needs_a_package_for_each_target(index):
    index.claim("amd", ["gfx1030", "gfx1031"])
    index.torch()
    index.wheel("amd-torch-device-gfx1030", "2.14.0+own")
    index.wheel("amd-torch-device-gfx1031", "2.13.0+own")
    assert index.said("wrong", status=1)["architectures"].endswith("for gfx1031")


def test_redirects_and_passing_trouble_are_survived(index, serve):
    index.torch()
    storage = serve()
    index.server.redirects = {
        "/whl/own/torch-": f"{storage.url}/whl/own/torch-",
        "/whl/own": f"{storage.url}/whl/own",
    }
    storage.troubles = {"/torch/": [503, "dropped"], "/torch-2": [429, "dropped"]}
    assert index.said("confirmed")["architectures"] == "sm_70 sm_80"
    assert not any(storage.troubles.values())


def test_without_ranges_the_contents_stay_unchecked(index):
    index.torch()
    index.server.ranges = False
    assert index.said("unchecked") == {"contents": "the server does not support partial downloads"}


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (500, "HTTP 500"),
        (403, "HTTP 403"),
        (401, "HTTP 401"),
        ("stalled", "in time"),
        ("<p>Log in", "a sign-in page"),
    ],
)
def test_an_index_that_cannot_be_read_is_unchecked_and_never_wrong(index, trouble, cause):
    index.torch()
    index.server.troubles["/"] = [trouble] * 99
    result = index.verify("--line=own", "--timeout=0.2" if trouble == "stalled" else "--timeout=9", status=1)
    (check,) = result["checks"]
    assert check["outcome"] == "unchecked" and cause in check["detail"]


def test_one_index_that_is_down_does_not_fail_the_rest(index):
    index.torch()
    index.server.troubles["/cu118/"] = [502] * 99
    status, text = index.user.run(*index.arguments("--line=own", "--line=cu118"))
    assert status == 0 and text.count("HTTP 502") == 1 and "unchecked" in text


def test_a_damaged_wheel_is_unchecked(index):
    index.torch()
    for wheel in index.server.root.rglob("torch-*"):
        wheel.write_bytes(wheel.read_bytes()[:-30])
    assert "not a valid zip" in index.said("unchecked")["contents"]


def test_a_scope_that_fits_nothing_is_wrong_usage(index):
    assert "cu126" in index.user.refusal(*index.arguments("--line=cu999"), status=2)
    assert "pypi.org" in index.user.refusal(*index.arguments("--index=pypi.or"), status=2)


def test_the_entries_for_a_newer_release_work_as_an_overlay(index):
    index.torch()
    index.torch("9.1.0+own", ["cp313", "cp314"], archs=b"sm_80 sm_200")
    index.torch("9.2.0.dev1+own")
    index.wheel("torchvision", "7.0.0+own", requires=["torch==9.1.0"])
    index.wheel("torchvision", "7.1.0+own", requires=["torch==9.2.0"])
    result = index.verify()
    assert [(new["release"], new["line"]) for new in result["newer"]] == [("9.1.0", "own")]
    assert result["entries"] in index.user.run(*index.arguments())[1]

    (paths.overlays() / "newer.toml").write_text(result["entries"])
    again = index.verify()
    assert again["newer"] == []
    confirmed = {
        c["detail"] for c in again["checks"] if (c["release"], c["outcome"]) == ("9.1.0", "confirmed")
    }
    assert confirmed >= {"sm_80 sm_200", "7.0.0", "Python 3.13, 3.14"}
    way = index.user.json("db", "show", "sm_200")["support"][0]["ways"][0]
    assert (way["release"], way["python"], way["confidence"]) == ("9.1.0", ["3.13", "3.14"], "guess")


def test_a_release_on_pypi_is_put_on_the_line_that_its_wheel_names(index):
    index.torch("9.1.0", folder="simple", reports="9.1.0+cu199", facts="cuda = '19.9'")
    index.torch("9.1.0", platform="macosx_15_0_arm64", folder="simple", facts="")
    result = index.verify("--index=pypi", "--framework=torch", status=1)
    assert {(new["line"], new["platform"]) for new in result["newer"]} == {
        ("cu199", "linux-x86_64"),
        ("mps", "macos-aarch64"),
        ("cpu", "macos-aarch64"),
    }
    (paths.overlays() / "newer.toml").write_text(result["entries"])
    way = index.user.json("db", "show", "sm_70")["support"][0]["ways"][0]
    assert (way["release"], way["index_url"]) == ("9.1.0", "https://download.pytorch.org/whl/cu199")


def test_jax_is_checked_by_its_library_and_its_plug_in(index):
    def publish(name, version, tag=f"cp313-cp313-{LINUX}", **more):
        index.wheel(name, version, tag, folder="simple", **more)

    index.user.overlay(
        '[[line]]\nname = "own"\nroute = "jax-cuda13"\nindex = "https://pypi.org/simple"\nlocal = ""\nruntime = "13"\n'
        'extras = ["cuda13"]\n[[line.span]]\nrelease = "==0.12.1"\nplatforms = ["linux-x86_64"]\n'
        'python = "==3.13"\nglibc = "2.28"\ntargets = ["compute_75"]'
    )
    publish("jax", "0.12.1", "py3-none-any", requires=['jax-cuda13-plugin==0.12.1; extra == "cuda13"'])
    publish("jaxlib", "0.12.1")
    publish("jaxlib", "9.0.0")
    publish("jax-cuda13-plugin", "0.12.1", "cp313-cp313-manylinux_2_28_aarch64")
    assert list(index.said("wrong", status=1)) == ["jax-cuda13-plugin"]
    publish("jax-cuda13-plugin", "0.12.1")
    (paths.overlays() / "newer.toml").write_text(index.verify()["entries"])
    way = index.user.json("db", "show", "RTX 4090", "--framework", "jax")["support"][0]["ways"][0]
    assert (way["release"], way["python"]) == ("9.0.0", ["3.13"])


def test_tensorflow_states_its_architectures(index):
    info = "[('cuda_compute_capabilities', ['sm_70', 'compute_90']), ('is_cuda_build', True)]"
    files = {"tensorflow/python/platform/build_info.py": info}
    index.wheel("tensorflow", "2.17.0", f"cp312-cp312-{LINUX}", files, folder="simple")
    checks = index.verify("--line=tensorflow-cuda12", "--contents=all", status=1)["checks"]
    seen = {check["about"]: check["detail"] for check in checks if check["release"] == "2.17.0"}
    assert seen["architectures"].startswith("no code for sm_60") and seen["extras"].endswith(
        "no extra and-cuda"
    )


def test_a_vendors_additions_to_pypis_wheel_are_looked_for_on_their_own_indexes(index):
    index.user.overlay(
        '[[line]]\nname = "own"\nroute = "jax-rocm10"\nindex = "https://download.pytorch.org/whl/own"\nlocal = ""\n'
        'from_pypi = true\nvendor_requires = ["jax-rocm10-plugin=={release}+own"]\n'
        'vendor_packages = ["rocm-sdk-device-{arch}"]\n'
        'other_indexes = { "https://download.pytorch.org/whl/sdk" = ["rocm-sdk-*"] }\n'
        '[[line.span]]\nrelease = "==0.12.1"\nplatforms = ["linux-x86_64"]\ntargets = ["gfx1030", "gfx1100"]'
    )
    index.wheel("jax-rocm10-plugin", "0.12.1+own")
    index.wheel("rocm-sdk-device-gfx1030", "10", folder="whl/sdk")
    assert list(index.said("wrong", "--index=download.pytorch.org", status=1)) == ["rocm-sdk-device-gfx1100"]


@pytest.mark.live
def test_the_data_agrees_with_pypi(user):
    result = user.json("db", "verify", "--index", "pypi.org", "--framework", "torch")
    read = [c for c in result["checks"] if c["about"] == "architectures"]
    assert len(read) > 10 and {check["outcome"] for check in read} == {"confirmed"}
    assert result["newer"] == [], result["entries"]

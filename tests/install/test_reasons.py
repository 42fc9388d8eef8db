"""A failure of uv is told in one line that names the package. The tests run the real uv, whose wording may change."""

import pytest

from tests.support.machines import put
from tests.support.wheels import make_source_archive
from tests.support.world import CLOSED_PORT

UVS_WORDS = ("Because", "we can conclude", "the-install", "No solution", "Traceback", "build backend")
REFUSES = "import sys\nsys.exit('This package is deprecated, use\\nanother one.')\n"
BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"


@pytest.fixture
def nvidia(world):
    world.has("RTX 3090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    for version in ("1.0", "2.0", "3.0"):
        world.publish("pypi", "lib", version)
    return world


def publish_for(world, name, tag):
    wheel = world.publish("pypi", name, "1.0")
    wheel.rename(wheel.with_name(wheel.name.replace("py3-none-any", tag)))


def error_for(world, *lines):
    put(world.folder, "r.txt", "\n".join(lines))
    result = world.install("-r", "r.txt", "--dry-run")
    assert result.code == 1, result
    assert not [word for word in UVS_WORDS if word in result.stdout + result.stderr], result
    return result["error"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["old", "lib>=3"], "r.txt, line 1: old needs lib<2, but r.txt, line 2 asks for lib>=3."),
        (["new", "old"], "r.txt, line 2: old needs lib<2, but new needs lib>=3."),
        (
            ["gaps", "lib>=3"],
            "r.txt, line 1: gaps needs lib<1.5 or >1.5,<3, but r.txt, line 2 asks for lib>=3.",
        ),
        (["lib==1.0", "lib==2.0"], "r.txt, line 1: both lib==1.0 and lib==2.0 are asked for."),
        (["lib", "greedy"], "r.txt, line 2: lib>=9, which greedy needs, matches no release."),
        (["lib", "lost"], "r.txt, line 2: nonesuch, which lost needs, is on no index."),
        (["wrapper"], "r.txt, line 1: alien, which wrapper needs, has no wheel for this machine and Python."),
    ],
)
def test_a_request_without_a_solution(nvidia, lines, message):
    needs = {
        "old": "lib<2",
        "new": "lib[fast]>=3 ; python_version >= '3'",
        "gaps": "lib!=1.5,<3",
        "greedy": "lib>=9",
        "lost": "nonesuch",
        "wrapper": "alien",
    }
    for name, requirement in needs.items():
        nvidia.publish("pypi", name, "1.0", [requirement])
    publish_for(nvidia, "alien", "py3-none-win_arm64")

    assert error_for(nvidia, *lines)["message"] == message


def test_a_package_with_wheels_for_another_python_names_that(nvidia):
    publish_for(nvidia, "aged", "cp39-cp39-linux_x86_64.linux_aarch64")
    nvidia.publish("pypi", "wrapper", "1.0", ["aged"])

    for line in ("aged", "wrapper"):
        assert error_for(nvidia, line)["hint"].startswith("aged is available for Python 3.9")

    publish_for(nvidia, "alien", "cp39-cp39-macosx_11_0_arm64")
    assert "3.9" not in error_for(nvidia, "alien")["hint"]


def test_an_older_release_for_this_python_is_named_beside_the_other_python(nvidia):
    publish_for(nvidia, "aged", "cp39-cp39-linux_x86_64.linux_aarch64")
    nvidia.publish("pypi", "aged", "0.5")

    assert error_for(nvidia, "aged>=1")["hint"] == (
        "aged is available for Python 3.9: add --python 3.9. The newest for this machine and Python is 0.5."
    )


def test_uvs_own_words_are_shown_with_verbose(nvidia):
    nvidia.publish("pypi", "old", "1.0", ["lib<2"])
    assert "we can conclude" in nvidia.install("old", "lib>=3", "--dry-run", "-v").stderr


def test_a_conflict_with_one_build_names_both_sides(nvidia):
    nvidia.publish_torch("pytorch/cu132", "2.16.0+cu132", requires=["lib>=3"])
    nvidia.publish("pypi", "old", "1.0", ["torch", "lib<2"])
    problem = nvidia.install("old", "--dry-run")["candidates"][0]["problem"]

    assert problem == "conflict: torch needs lib>=3, but old needs lib<2"


def test_an_older_release_comes_with_the_reason(nvidia):
    nvidia.publish("pypi", "server", "1.0", ["torch"])
    nvidia.publish("pypi", "server", "2.0", ["torch", "lib==9"])
    [downgrade] = nvidia.install("server", "--dry-run")["candidates"][0]["downgrades"]

    assert downgrade["reason"] == "lib 9, which server needs, matches no release"


def test_a_setup_script_that_refuses_is_quoted(nvidia):
    make_source_archive(nvidia.server.root / "pypi", "retired", REFUSES)

    assert error_for(nvidia, "retired")["message"] == (
        "r.txt, line 1: retired cannot be installed: it did not compile: "
        "This package is deprecated, use another one."
    )


def test_a_url_that_cannot_be_fetched(nvidia):
    assert error_for(nvidia, f"{CLOSED_PORT}/gone-1.0-py3-none-any.whl")["message"] == (
        "r.txt, line 1: gone cannot be installed: it could not be fetched from 127.0.0.1: Connection refused."
    )


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"README": ""}, "has no pyproject.toml or setup.py."),
        ({"backend.py": "import torch"}, "can only be built where torch is installed."),
        (
            {"backend.py": "import nonesuch"},
            "did not compile: ModuleNotFoundError: No module named 'nonesuch'.",
        ),
    ],
)
def test_a_directory_that_cannot_be_built(nvidia, files, said):
    if "backend.py" in files:
        files = files | {"pyproject.toml": BUILD_SYSTEM, "setup.py": ""}
    for name, text in files.items():
        put(nvidia.folder, f"kernels/{name}", text)

    assert error_for(nvidia, "lib", "-e ./kernels")["message"] == (
        f"r.txt, line 2: {nvidia.folder / 'kernels'} {said}"
    )

"""The tests' own harness notices a crash, forks faithfully, and downloads no CUDA build."""

import os
import sys

import pytest

from tests.support import real_torch
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the paths and the builds are Linux's")

DIVIDE_BY_ZERO = "from gpudoctor.probes import python; python.probe = lambda *arguments: 1 / 0"
SHOW_PROCESS = """
import os, sys
print(sys.argv[1:], os.getcwd(), sorted(os.environ.items()), sorted(os.listdir("/proc/self/fd")))
for stream in (sys.stdin, sys.stdout, sys.stderr):
    print(stream.isatty(), stream.encoding, stream.errors, stream.line_buffering, stream.seekable())
sys.exit("ended é")
"""


@pytest.mark.parametrize("arguments", [["check"], ["install", "--json"]])
def test_a_planted_crash_fails_the_test(world, arguments):
    world.make_venv()
    world.setup["plant"] = DIVIDE_BY_ZERO
    with pytest.raises(AssertionError, match=r"(?s)gpudoctor crashed.*Traceback.*ZeroDivisionError"):
        world.gpudoctor(*arguments)


def test_a_crash_is_noticed_when_its_log_is_elsewhere(world):
    world.setup["plant"] = DIVIDE_BY_ZERO
    world.variables["XDG_STATE_HOME"] = str(world.root / "state")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        world.gpudoctor("check")


def test_a_crash_is_noticed_when_nobody_reads_the_output(world):
    world.setup["plant"] = DIVIDE_BY_ZERO
    with world.start("check") as child:
        child.communicate()
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        world.assert_no_crash()


def test_a_fork_looks_like_a_new_process(world):
    world.setup["plant"] = SHOW_PROCESS
    with world.start("check", "é") as child:
        stdout, stderr = child.communicate()
    forked = world.gpudoctor("check", "é")
    assert (forked.code, forked.stdout, forked.stderr) == (1, stdout, stderr)
    assert stderr == "ended é\n"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only place where pip looks. Like PyPI, it has torch without a suffix, which is the CUDA build."""
    directory = tmp_path / "index"
    for requirement in real_torch.WHEELS:
        name, _, version = requirement.partition("==")
        make_wheel(directory, name, version or "1.0")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(directory))
    return directory


@pytest.mark.parametrize(("ci", "ending"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_the_cuda_build_is_never_downloaded(index, tmp_path, monkeypatch, ci, ending):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="PIP_EXTRA_INDEX_URL") as caught:
        real_torch.download_wheels(tmp_path / "wheels")
    assert caught.type is ending
    assert list(tmp_path.glob("wheels/*")) == []


def test_the_cpu_build_is_downloaded(index, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")  # a skip would hide a failure
    wheel = make_wheel(index, "torch", real_torch.TORCH.partition("==")[2] + "+cpu")
    real_torch.download_wheels(tmp_path / "wheels")
    assert [path.name for path in tmp_path.glob("wheels/torch-*")] == [wheel.name]

import pytest


@pytest.fixture
def traps(world):
    """AMD's build, with a stale numpy on its index, and packages of the same names on PyPI."""
    world.publish_amd(more=["triton==3.7.0"])
    for index, origin in (("amd", "vendor"), ("pypi", "stranger")):
        world.publish(index, "triton", "3.7.0", files={"triton/__init__.py": f"origin = {origin!r}\n"})
    world.publish("amd", "numpy", "1.20.0", files={"numpy/__init__.py": "zeros = int\n"})
    world.publish(
        "pypi", "rocm", "10.2.0", files={"rocm/__init__.py": "raise ImportError('a placeholder')\n"}
    )
    world.publish("pypi", "rocm-sdk-device-gfx1031", "99.0")
    world.publish_torch("pypi", "2.15.0", reports="2.15.0+cu132")
    return world


@pytest.fixture
def mirrored(world):
    """Runs a command with the vendors' indexes pointed at the loopback ones."""

    def run(command, *arguments, **keywords):
        mirrors = world.mirror_options()
        return world.gpudoctor(command, *arguments, *mirrors, **keywords)

    return run

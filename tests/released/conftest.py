import pytest

from tests.released import scenarios


@pytest.fixture
def world(world):
    """The world with the card and the kernel that the fixtures were written on."""
    scenarios.use_card(world)
    return world

import zipfile

import pytest

from tests.support.wheels import make_torch


@pytest.fixture
def stand_in_directory(tmp_path):
    """A directory that holds the stand-in for torch, as a CUDA build."""
    directory = tmp_path / "stand-in"
    with zipfile.ZipFile(make_torch(tmp_path / "wheels", "2.4.1+cu124")) as wheel:
        wheel.extractall(directory)
    return directory

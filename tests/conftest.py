import atexit
import os
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from gpudoctor.catalog import read_catalog
from gpudoctor.db.load import choose_database, load_catalog
from gpudoctor.system import paths
from tests.support.frozen_releases import write_frozen_copy

_SCRATCH = Path(tempfile.mkdtemp(prefix="gpudoctor-tests-"))
atexit.register(shutil.rmtree, _SCRATCH, ignore_errors=True)

# The developer's own overlays and updates of the database must not reach the tests.
for _name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
    os.environ[_name] = str(_SCRATCH / _name.lower())

# The bundled data is replaced here, not in a fixture, because some tests are parametrized by it.
_LIVE_DATA = paths.bundled()
_FROZEN_DATA = write_frozen_copy(_LIVE_DATA, _SCRATCH / "compat_db")
paths.bundled = lambda: _FROZEN_DATA

pytest_plugins = ["tests.support.portable", "tests.support.real_torch", "tests.support.world"]

# Under nohup, or as a background job, the tests' children would inherit these as ignored.
for _name in ("SIGHUP", "SIGINT", "SIGQUIT"):
    _number = getattr(signal, _name, None)  # Windows has only SIGINT
    if _number is not None and signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so that a seed alone does not fix its
# examples: they would change with the choice and the order of the tests. It has no setting for this.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session")
def catalog():
    """The database with its releases frozen, as `load_catalog` returns it in all tests."""
    return load_catalog()


@pytest.fixture(scope="session")
def live_catalog():
    """The database as it ships, for tests of the data itself."""
    return read_catalog(_LIVE_DATA)


@pytest.fixture(autouse=True)
def live_data_for_live_tests(request):
    """Let the tests that read the real indexes compare them with the data as it ships."""
    if not request.node.get_closest_marker("live"):
        yield
        return
    with mock.patch.object(paths, "bundled", return_value=_LIVE_DATA):
        _forget_catalog()
        yield
    _forget_catalog()


def _forget_catalog():
    choose_database.cache_clear()
    load_catalog.cache_clear()


def pytest_collection_modifyitems(items):
    """Without lavapipe the tests on real torch are skipped, except in CI, where they fail."""
    if not os.environ.get("CI") and not any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*")):
        for item in items:
            if item.get_closest_marker("real_torch"):
                item.add_marker(pytest.mark.skip(reason="needs Mesa's lavapipe (mesa-vulkan-drivers)"))

import contextlib
import io
import types

import pytest

from gpudoctor.cli import output
from gpudoctor.cli.app import application
from tests.support.machines import FIXTURES, detect


@pytest.fixture(scope="session")
def machines(tmp_path_factory):
    return {name: detect(spec, tmp_path_factory.mktemp("root")) for name, spec in FIXTURES.items()}


@pytest.fixture(scope="session")
def command():
    """Runs a command in this process, for speed. An error that gpudoctor expects is raised as it is."""
    app = application(["check", "explain", "install", "compare"])

    def run(*arguments):
        output.prepare(as_json="--json" in arguments)
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as ending,
        ):
            app(list(map(str, arguments)), prog_name="gpudoctor")
        return types.SimpleNamespace(status=ending.value.code, stdout=out.getvalue(), stderr=err.getvalue())

    return run

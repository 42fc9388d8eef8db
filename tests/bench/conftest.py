import json
import sys
from pathlib import Path

import msgspec
import pytest
import typer.testing

from gpudoctor.cli import options, output
from gpudoctor.cli.commands.bench import bench
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Gpu, InstalledTorch, Machine, Python, System
from tests.support.machines import put
from tests.support.real_torch import ON_LAVAPIPE

CARD = Gpu("Radeon RX 6700 XT", "amd", "1002:73df", slot="0000:fd:00.0")
LISTED = {"name": "AMD Radeon RX 6700 XT", "slot": "0000:fd:00", "memory_bytes": 12 << 30}


class Scripted:
    """A machine whose Python is `scripted.py`."""

    def __init__(self, folder):
        self.folder, self.script = folder, {"devices": [LISTED], "fates": {}}
        executable = folder / "python"
        executable.write_text(
            f"#!{sys.executable} -S\n" + Path(__file__).with_name("scripted.py").read_text()
        )
        executable.chmod(0o755)
        python = Python("3.11", "venv", str(executable), str(folder), torch=InstalledTorch("2.9.0", "rocm"))
        self.machine = Machine(System(kernel="6.8"), python, (CARD,))

    def has(self, **fields):
        self.machine = msgspec.structs.replace(self.machine, **fields)

    def run(self, *arguments, charset="utf-8"):
        put(self.folder, "script.json", json.dumps(self.script))
        output.console.cache_clear()
        output.prepare(as_json="--json" in arguments)
        runner = typer.testing.CliRunner(charset=charset)
        app = typer.Typer()
        app.command()(bench)
        done = runner.invoke(app, list(map(str, arguments)))
        if not isinstance(done.exception, SystemExit | None):
            raise done.exception
        return done

    def json(self, *arguments):
        done = self.run("--json", *arguments)
        result = json.loads(done.stdout)
        assert done.exit_code == int(not result["correct"])
        return result

    def refusal(self, *arguments):
        with pytest.raises(GpuDoctorError) as caught:
            self.run(*arguments)
        return f"{type(caught.value).__name__}: {caught.value.message} {caught.value.hint}"

    @property
    def jobs(self):
        log = self.folder / "jobs.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """OpenMP's threads spin while they wait for each other, which makes a step many times slower on a busy CPU."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    made = Scripted(tmp_path)
    monkeypatch.setattr(options, "examine", lambda python: made.machine)
    monkeypatch.setattr("os.getloadavg", lambda: (0, 0, 0))
    yield made
    output.console.cache_clear()
    output.prepare(as_json=False)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Runs code before the bench, in every Python that runs a payload."""

    def plant(code):
        lines = "".join(f"    {line}\n" for line in code.strip().splitlines())
        put(tmp_path, "planted/sitecustomize.py", f"import os, sys\nif 'launch.py' in sys.argv[0]:\n{lines}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "planted"))

    monkeypatch.setenv(*next(iter(ON_LAVAPIPE.items())))
    return plant

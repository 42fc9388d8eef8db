"""`plan`, `diagnose` and `explain` work from the Machine and the Catalog alone."""

import contextlib
import itertools
import subprocess
import sys
from pathlib import Path

import msgspec
import tomli

from gpudoctor.catalog import read_catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose import diagnose
from gpudoctor.explain import explain
from gpudoctor.model.machine import Machine
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.plan.support import card_support
from tests.support.machines import FIXTURES, detect

ROOT = Path(__file__).parent.parent
IO_EVENTS = ("open", "os.", "subprocess.", "socket.", "ctypes.", "shutil.", "glob.", "tempfile.", "winreg.")


def test_they_open_no_file_and_start_no_process(tmp_path, catalog):
    """This runs in a new interpreter: an audit hook cannot be removed, and earlier tests would fill caches."""
    sample = list(FIXTURES.values())[::4]  # some of every system and vendor; all would take too long
    machines = [detect(spec, tmp_path / str(number)) for number, spec in enumerate(sample)]
    child = subprocess.run(
        [sys.executable, "-m", "tests.test_purity", catalog.directory],
        input=msgspec.json.encode(machines),
        cwd=ROOT,
        capture_output=True,
        check=False,
    )
    assert child.returncode == 0, child.stderr.decode()
    result = msgspec.json.decode(child.stdout)
    assert result["events"] == []
    assert result["findings"] > len(machines)
    assert result["control"] != []


@contextlib.contextmanager
def recorded_io():
    """Collect the audit events of input and output, other than those of importing a module."""
    events = []
    recording = True

    def record(event, arguments):
        if recording and event.startswith(IO_EVENTS) and not is_importing():
            events.append(f"{event} {arguments!r}")

    sys.addaudithook(record)
    yield events
    recording = False


def is_importing():
    """Return whether the import system itself raised the event, rather than the code of a module."""
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")


def exercise(machines, messages, catalog):
    """Plan, diagnose and explain on every machine. Return the number of findings."""
    findings = []
    for machine, framework in zip(machines, itertools.cycle(frameworks_by_name(catalog))):
        plan(machine, Request(framework=framework), catalog).as_json()
        findings += diagnose(machine, catalog)
    for message, machine in zip(messages, itertools.cycle(machines)):
        findings += explain(message, machine, catalog)
    card_support("RX 6700 XT", catalog)
    return len(findings)


def main():
    machines = msgspec.json.decode(sys.stdin.buffer.read(), type=list[Machine])
    cases = tomli.loads((ROOT / "tests/explain/cases.toml").read_text(encoding="utf-8"))["case"]
    catalog = read_catalog(Path(sys.argv[1]))
    for name in dir(catalog):
        getattr(catalog, name)  # loads the tables that are read on first use

    with recorded_io() as events:
        findings = exercise(machines, [case["text"] for case in cases], catalog)
    with recorded_io() as control:
        Path(__file__).read_bytes()
    sys.stdout.buffer.write(msgspec.json.encode({"events": events, "findings": findings, "control": control}))


if __name__ == "__main__":
    main()

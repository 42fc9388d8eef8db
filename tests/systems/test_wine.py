"""The Windows code itself, on Windows' Python under Wine. This tests bindings, not drivers."""

import json
import os
import pty
import time

import pytest

pytestmark = pytest.mark.wine

TREE = """
import subprocess, sys, time
holder = "import time; file = open('held', 'w'); print('holding', flush=True); time.sleep(600)"
child = subprocess.Popen([sys.executable, "-c", holder], stdout=subprocess.PIPE, creationflags=8)  # detached
child.stdout.readline()
open("ready", "w").close()
print("@gpudoctor {'ready': 1}", flush=True)
time.sleep(float(sys.argv[1]))
"""
"""Windows refuses to delete `held` for as long as the grandchild lives."""


def test_check_names_the_card_through_dxgi(wine, tmp_path):
    wine.register(r"HKCU\Environment", HIP_VISIBLE_DEVICES="3")
    try:
        done = wine.gpudoctor("check", "--json", cwd=tmp_path, env={"HIP_VISIBLE_DEVICES": "3"})
    finally:
        wine.run("reg", "delete", r"HKCU\Environment", "/f", "/v", "HIP_VISIBLE_DEVICES")
    result = json.loads(done.stdout)
    (gpu,) = result["gpus"]
    assert (gpu["vendor"], gpu["pci_id"], gpu["arch"], gpu["memory_mib"]) == (
        "amd",
        "1002:73bf",
        "gfx1030",
        16384,
    )
    assert {probe["status"] for probe in result["probes"]} <= {"ok", "absent"}
    first = result["findings"][0]
    assert (done.returncode, first["code"]) == (1, "gpu-index-out-of-range")
    assert "HIP_VISIBLE_DEVICES is set in your account's variables" in first["evidence"]


def test_the_plan_and_a_report_that_linux_can_read(wine, tmp_path):
    from gpudoctor.report import machine_from

    planned = wine.gpudoctor("install", "torch", "--dry-run", "--offline", "--json", cwd=tmp_path)
    assert [one["backend"] for one in json.loads(planned.stdout)["candidates"]] == ["rocm", "directml", "cpu"]
    machine = machine_from(wine.gpudoctor("report", cwd=tmp_path).stdout.encode(), "the report")
    assert (machine.system.os, machine.python.cpu, machine.gpus[0].arch) == ("windows", "x86_64", "gfx1030")
    assert machine.disks and machine.system.windows >= 10240


def test_a_devices_driver_is_read_from_the_registry(wine):
    code = r"""
import json, winreg
from gpudoctor.db.load import load_catalog
from gpudoctor.probes import windows
from gpudoctor.probes.runner import ask_child
display, base = "{4d36e968-e325-11ce-bfc1-08002be10318}", "SYSTEM\\CurrentControlSet\\"
model = base + r"Enum\PCI\VEN_1002&DEV_73FF&SUBSYS_00000000&REV_C1"
keys = {
    model + r"\1": {
        "ClassGUID": (1, display), "Driver": (1, display + r"\0077"), "DeviceDesc": (1, "AMD Radeon RX 6600 XT"),
        "HardwareID": (7, [r"PCI\VEN_1002&DEV_73FF&SUBSYS_00000000&REV_C1", r"PCI\VEN_1002&DEV_73FF&CC_0300"]),
    },
    base + rf"Control\Class\{display}\0077": {
        "DriverVersion": (1, "32.0.21025.1024"), "RadeonSoftwareVersion": (1, "25.Q3.1"),
        "HardwareInformation.MemorySize": (4, 4293918720), "HardwareInformation.qwMemorySize": (11, 8176 << 20),
    },
}
for path, values in keys.items():
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        for name, (kind, value) in values.items():
            winreg.SetValueEx(key, name, 0, kind, value)
try:
    cards = windows.cards(ask_child("ask_windows.py", windows.Host).devices, (), load_catalog())
    print(json.dumps([(c.name, c.arch, c.memory_mib, c.driver_edition, c.driver_version) for c in cards]))
finally:
    for path in (*keys, model):
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path)
"""
    assert wine.evaluate(code) == [["AMD Radeon RX 6600 XT", "gfx1032", 8176, "PRO", "25.Q3.1"]]


def test_a_crash_has_its_ntstatus(wine):
    code = """
import json, sys
from gpudoctor.system import process
done = process.run([sys.executable, "-c", "import faulthandler; faulthandler._read_null()"], timeout=60)
print(json.dumps([done.crashed, done.ending]))
"""
    assert wine.evaluate(code) == [True, "STATUS_ACCESS_VIOLATION (0xC0000005)"]


@pytest.mark.parametrize(("sleep", "timed_out"), [("0", False), ("600", True)])
def test_a_childs_whole_tree_ends_with_it(sleep, timed_out, wine, tmp_path):
    code = """
import json, os, sys
from gpudoctor.system import process
done = process.run([sys.executable, "-c", *sys.argv[1:]], timeout=10)
os.remove("held")
print(json.dumps([done.messages, done.timed_out]))
"""
    assert wine.evaluate(code, TREE, sleep, cwd=tmp_path) == [[{"ready": 1}], timed_out]


@pytest.mark.parametrize(
    "call",
    [
        "from gpudoctor.system import process; process.run([sys.executable, '-c', sys.argv[1], '600'], timeout=None)",
        "from gpudoctor.run.launch import launch; launch(sys.executable, sys.prefix, ['-c', sys.argv[1], '600'])",
    ],
)
def test_the_tree_ends_when_gpudoctor_is_killed(call, wine, tmp_path):
    code = """
import json, os, subprocess, sys, time
def deleted():
    try:
        os.remove("held")
    except PermissionError:
        return False
    return True
with subprocess.Popen([sys.executable, "-c", "import sys; " + sys.argv[1], sys.argv[2]], stdout=-3) as parent:
    while not os.path.exists("ready") and parent.poll() is None:
        time.sleep(0.1)
    before = deleted()
    parent.kill()
print(json.dumps([before, any(deleted() or time.sleep(0.1) for _ in range(100))]))
"""
    assert wine.evaluate(code, call, TREE, cwd=tmp_path) == [False, True]


@pytest.mark.parametrize("console", [False, True])
def test_a_scripts_status_and_last_words(console, wine, tmp_path):
    code = """
import json, sys
from gpudoctor.run.launch import launch
print("an earlier error", file=sys.stderr, flush=True)
script = "import os, sys; print('console:', sys.stderr.isatty(), 'x' * 300, file=sys.stderr); os._exit(7)"
ending = launch(sys.executable, sys.prefix, ["-c", script])
json.dump([ending.status, ending.tail.decode()], open("result", "w"))
"""
    screen, terminal = pty.openpty()
    try:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) if console else {}
        wine.run(wine.base, "-c", code, cwd=tmp_path, **streams)
    finally:
        os.close(screen)
        os.close(terminal)
    assert json.loads((tmp_path / "result").read_text()) == [7, f"console: {console} {'x' * 300}\n"]


def test_locks_and_the_boot_id(wine, tmp_path):
    code = """
import json, os
from gpudoctor.system.locks import lock
from gpudoctor.system.host import boot_id
one, two, three = (os.open("lock", os.O_RDWR | os.O_CREAT) for _ in range(3))
taken = [lock(one, shared=True), lock(two, shared=True, wait=False), lock(three, wait=False)]
os.close(one), os.close(two)
print(json.dumps([[*taken, lock(three, wait=False)], boot_id()]))
"""
    taken, boot = wine.evaluate(code, cwd=tmp_path)
    time.sleep(1)
    assert taken == [True, True, False, True]
    assert boot and boot == wine.evaluate(code, cwd=tmp_path)[1]


def test_a_file_in_use_rolls_the_change_back_and_names_its_holder(wine, tmp_path):
    code = """
import json, subprocess, sys, venv
from pathlib import Path
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.environment import transaction
from gpudoctor.environment.workspace import Workspace
workspace = Workspace(prefix := Path("env").absolute())
venv.create(prefix)
workspace.stage.mkdir(parents=True)
for folder, text in ((prefix, "old"), (workspace.stage, "new")):
    for name in ("a.dll", "b.dll"):
        (folder / name).write_text(text)
command = [prefix / "Scripts/python.exe", "-c", "file = open('env/b.dll'); print(flush=True); input()"]
with subprocess.Popen(command, stdin=-1, stdout=-1) as holder:
    holder.stdout.readline()
    try:
        transaction.commit(workspace, workspace.stage, ["a.dll", "b.dll"], "torch", lambda: None)
    except GpuDoctorError as error:
        print(json.dumps([error.message, error.hint, holder.pid]))
    holder.communicate(b"\\n")
"""
    message, hint, holder = wine.evaluate(code, cwd=tmp_path)
    assert "b.dll cannot be moved" in message and f"python.exe (process {holder})" in hint
    assert [(tmp_path / "env" / name).read_text() for name in ("a.dll", "b.dll")] == ["old", "old"]

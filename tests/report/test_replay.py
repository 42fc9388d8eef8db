"""`--from`: copies as people paste them, bad ones, and ones written to do harm."""

import base64
import html
import json
import random
import sys
import textwrap
import zlib
from pathlib import Path

import msgspec
import pytest

from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Machine
from gpudoctor.report import machine_from
from gpudoctor.report.markdown import render
from tests.report.support import CATALOG, as_json, markdown, report_of, server, with_frameworks
from tests.report.test_redaction import filled

DROPPED_IN = sorted(p for p in (Path(__file__).parent.parent / "reports").iterdir() if p.name != "README.md")


def by_line(change):
    return lambda text: "\n".join(map(change, text.split("\n"))).encode()


MAIL = textwrap.TextWrapper(72, break_long_words=False, break_on_hyphens=False)
COPIES = {
    "in an issue": lambda text: f"Hi {{ mine says: {text}\nThanks }}".replace("\n", "\r\n").encode(),
    "quoted twice": by_line("> > {}".format),
    "with a reply that quotes it": lambda text: (text + textwrap.indent(text + text[:-200], "> ")).encode(),
    "indented": by_line("    {}".format),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: f"Grüße\n{text}".encode("cp1252"),
    "broken by a terminal": by_line(lambda line: "\n".join(line[at : at + 80] for at in range(0, len(line), 80))),
    "mailed": by_line(lambda line: textwrap.indent(MAIL.fill(line), "> ")),
    "word processor": lambda text: text.replace('":', "”:").replace('{"', "{“").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "coloured": by_line("\x1b[32m{}\x1b[0m".format),
    "HTML": lambda text: f"<pre>{html.escape(text)}</pre>".encode(),
    "GitHub's API": lambda text: json.dumps({"comments": [{"body": text}]}).encode(),
}  # fmt: skip


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_gives_the_same_machine(copy):
    report = report_of(server(2))
    for text in (render(report, CATALOG), as_json(report)):
        assert machine_from(COPIES[copy](text), "it") == report.machine


def test_json_with_sorted_keys():
    report = report_of(server(2))
    text = json.dumps(json.loads(as_json(report)), sort_keys=True, indent=4)
    assert machine_from(f"Mine:\n{text}\nThanks".encode(), "it") == report.machine


def embedded(machine, **more):
    return json.dumps({"gpudoctor_report": 1, "machine": machine, **more}).encode()


BARE = {"system": {}, "python": {"version": "3.12.1"}}
BAD = {
    "holds no gpudoctor report": [b"", b"hello", bytes(range(256))],
    "only the output of collect_env": [b"PyTorch version: 2.9.1"],
    "newer gpudoctor": [b'{"gpudoctor_report": 2}'],
    "the machine, is missing": [b"### gpudoctor 0.1.0 report\n"],
    "several machines": [embedded(BARE) + embedded(BARE | {"described": True})],
    "larger than": [b" " * (5 << 20)],
    "damaged": [
        b'{"gpudoctor_report": 1, "machine": {"sys',
        b'{"gpudoctor_report": true}',
        b'{"gpudoctor_report": 1}',
        b'{"gpudoctor_report":' * 20_000,
        b'{"gpudoctor_report": 1, "machine": ' + b"[" * 100_000,
        b'{"gpudoctor_report": ' + b"9" * 5000 + b"}",
        embedded({"system": 3}),
        embedded(BARE | {"gpus": [{"name": "x", "vendor": "amd"}] * 3000}),
        embedded(BARE | {"gpus": [{"name": "\ud800", "vendor": "amd"}]}),
        embedded(BARE | {"gpus": [{"name": "x", "vendor": "amd", "memory_mib": 10**400}]}),
        embedded(BARE | {"gpus": [{"name": "x", "vendor": "nvidia", "arch": "sm_"}]}),
        embedded(BARE | {"gpus": [{"name": "x", "vendor": "nvidia", "arch": "sm_" + "9" * 5000}]}),
        embedded(None, packed="é"),
        embedded(None, packed=base64.b64encode(zlib.compress(b" " * (20 << 20))).decode()),
    ],
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_report_is_explained(message):
    for content in BAD[message]:
        with pytest.raises(UsageError, match=message):
            machine_from(content, "it")


def test_unknown_keys_and_variables_are_ignored():
    machine = BARE | {"later": 1, "variables": {"PIP_INDEX_URL": "x", "HIP_VISIBLE_DEVICES": "0"}}
    assert machine_from(embedded(machine, later=2), "it").variables == {"HIP_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize("path", DROPPED_IN, ids=lambda path: path.name)
def test_a_report_in_the_folder(path, command):
    """Its name holds its answers; see the folder's README."""
    _, cause, backend = path.stem.rsplit("--", 2)
    findings = json.loads(command("check", "--from", path, "--json").stdout)["findings"]
    plan = json.loads(command("install", "torch", "--dry-run", "--from", path, "--json").stdout)
    assert next((f["cause"] for f in findings if f["severity"] == "error"), "ok") == cause
    assert next((candidate["backend"] for candidate in plan["candidates"]), "none") == backend


HOSTILE_TEXTS = [
    "", " ", "-1", "0", ":", "::::", ".", "1.", "+", "==", "==x y", "9" * 900, "٣.²", "\0", "\n", "[", "{0}{x}",
    "%s", "\\", "sm_", "gfx", "gfx9", "sm_99999999999", "gfx10zz", "1002:", "10de:zzzz", "cuda ", "GPU-", "3",
    "1.2.3.4.5.6", "4.0.0", "nvidia", "amd", "intel", "apple", "torch", "triton", "xformers", "libcudnn", "libcuda",
    "/planted/../etc", "1; touch planted", "--index-url https://planted.invalid", "\x1b]0;planted\x07\x1b[2J[/red]",
]  # fmt: skip


def leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from leaves(item)


def tampered(machine, rng):
    """Well formed, with a few values that no probe would give."""
    content = json.loads(msgspec.json.encode(machine))
    donor = json.loads(msgspec.json.encode(filled(Machine, rng.choice(HOSTILE_TEXTS))))
    for _ in range(rng.randrange(1, 9)):
        holder, key = rng.choice(list(leaves(content)))
        old = holder[key]
        alike = [other[key] for other, name in leaves(donor) if name == key and isinstance(key, str)]
        choices = {
            str: HOSTILE_TEXTS, int: [-1, 0, 1 << 47], bool: [not old], type(None): [*alike, rng.choice(HOSTILE_TEXTS)],
            list: [[], old * 2 if isinstance(old, list) else [], *alike], dict: [{}, *alike],
        }  # fmt: skip
        holder[key] = json.loads(json.dumps(rng.choice([*choices[type(old)], None])))
        try:
            msgspec.convert(content, Machine)
        except msgspec.ValidationError:
            holder[key] = old
    return content


_RUNNING = ("subprocess.Popen", "os.exec", "os.system", "socket.connect", "socket.getaddrinfo", "os.mkdir")
_READING = ("open", "os.scandir", "os.listdir")


@pytest.fixture
def misdeeds():
    """What this process runs, contacts or makes, and which planted paths it reads."""
    seen, watching = [], [True]

    def audit(event, arguments):
        if watching and (event in _RUNNING or (event in _READING and "planted" in str(arguments[0]))):
            seen.append((event, arguments))

    sys.addaudithook(audit)
    yield seen
    watching.clear()  # a hook cannot be removed


def replay(command, path):
    """Every command that takes --from. Gives the plan."""
    plan = {}
    for arguments in (
        ["check", "--all"],
        ["explain", "HIP error: invalid device function\nCUDA error: no kernel image is available"],
        ["install", "torchvision", "jax", "tensorflow", "--dry-run"],
        ["install", "--dry-run", "--json"],
    ):
        try:
            done = command(*arguments, "--from", path)
        except GpuDoctorError:
            continue
        assert "\x1b" not in done.stdout + done.stderr
        plan = json.loads(done.stdout) if "--json" in arguments else plan
    return plan


def test_a_hostile_machine_gives_no_traceback_and_touches_nothing(machines, command, tmp_path, misdeeds):
    rng, path = random.Random(7), tmp_path / "report.json"
    for machine in rng.choices([*machines.values(), *[server(2), with_frameworks(server(2))] * 20], k=60):
        path.write_bytes(embedded(tampered(machine, rng)))
        plan = replay(command, path)
        assert [deed for deed in misdeeds if "__pycache__" not in str(deed)] == []
        for candidate in plan.get("candidates", ()):
            assert "planted" not in str(
                [candidate[key] for key in ("index_url", "requirements", "python", "env")]
            )


def test_a_report_never_installs(command, tmp_path):
    (tmp_path / "report.md").write_text(markdown(server()))
    with pytest.raises(UsageError, match="not this one"):
        command("install", "torch", "--yes", "--no-verify", "--from", tmp_path / "report.md")

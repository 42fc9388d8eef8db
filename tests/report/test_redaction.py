import re
import string
import typing

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpudoctor.catalog.patterns import choices
from gpudoctor.environment.history import HistoryEntry
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.record import Record
from gpudoctor.report import machine_from
from gpudoctor.report.identity import Identity
from gpudoctor.report.markdown import render
from gpudoctor.report.model import ReportedBench, ReportedImport
from gpudoctor.report.redact import Redactor
from gpudoctor.report.scrub import Scrubber
from gpudoctor.system import paths
from tests.report.support import (
    ALICE,
    CATALOG,
    answers,
    as_json,
    markdown,
    report_of,
    server,
    with_frameworks,
)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("/srv/people/alice/env/lib", "~/env/lib"),
        ("/scratch/Alice2/x:/home/bob/lib", "/scratch/<user>2/x:/home/<user>/lib"),
        ("/mnt/c/Users/John Smith/cuda:/var/home/b.jones", "/mnt/c/Users/<user>/cuda:/var/home/<user>"),
        (r"C:\Users\John O'Neil\venv;D:\users\JOHNSM~1", r"C:\Users\<user>\venv;D:\users\<user>"),
        (r"C:\Users\John Smith;C:\bin", r"C:\Users\<user>;C:\bin"),
        (r"'C:\\Users\\José\\x.py'", r"'C:\\Users\\<user>\\x.py'"),
        (r"\\files\share\x and \\wsl$\Ubuntu\home\bob", r"\\<host>\share\x and \\wsl$\Ubuntu\home\<user>"),
        (r"D:\OneDrive - Acme Ltd\ml", r"D:\OneDrive - <organisation>\ml"),
        ("/Users/bob/x /private/var/folders/k3/9x_a1/T", "/Users/<user>/x /private/var/folders/<user>/T"),
        ("file:///C:/Users/Bob%20Day/x %2Fhome%2Fbob%2Fx", "file:///C:/Users/<user>/x %2Fhome%2F<user>%2Fx"),
        ("/run/media/bob/ssd", "/run/media/<user>/ssd"),
        ("built by Alice Liddell, S-1-5-21-1-22-333-1001", "built by <user>, <user>"),
        ("on lab-07 (lab-07.example.edu), nfs.example.edu", "on <host> (<host>), nfs.<host>"),
        ("https://bob:pw@wheels.corp/simple?sig=abc", "https://<host>/simple"),
        (
            "Pool(host='wheels.acme.com', port=443) via gw.acme.internal",
            "Pool(host='<host>', port=443) via <host>",
        ),
        ("GPU-0123abcd-0000-4000-8000-000000000001 at 192.168.1.20", "<uuid> at <address>"),
        ("MASTER_ADDR=10.0.0.1, to 93.184.216.34:443.", "MASTER_ADDR=<address>, to <address>:443."),
        ("[2001:db8::7]:29500 fe80::1%eth0", "[<address>]:29500 <address>"),
        ("a4:bb:6d:01:02:03 A4-BB-6D-01-02-03", "<address> <address>"),
        ("Serial Number   : 1322621012345", "Serial Number   : <serial>"),
        ("HF_TOKEN=abc and hf_0123456789abcdefghij", "HF_TOKEN=<secret> and <secret>"),
        ('{"password": "two words"} --api-key abc', '{"password": <secret>} --api-key <secret>'),
        ("Authorization: Basic YWJj", "Authorization: <secret>"),
        ("said open sesame, or open%20sesame", "said <secret>, or <secret>"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n", "<secret>"),
        ("https_proxy=bob:hunter2@10.1.1.1:3128", "https_proxy=<address>:3128"),
        ("PIP_PASS=abc DB_PWD='a b'", "PIP_PASS=<secret> DB_PWD=<secret>"),
        ("mail bob@corp.example", "mail <email>"),
        ("al\x1b[1mice", "<user>"),
    ],
)
def test_what_is_removed(text, redacted):
    assert Scrubber(ALICE)(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "https://download.pytorch.org/whl/cpu",
        "nvidia-cudnn-cu12==9.10.2.21 on 6.6.87.2-microsoft",
        "nvidia-curand-cu12 10.3.9.90, libcudnn.so.8.9.7.29, /opt/cudnn/8.9.7.29/lib, driver 32.0.15.6094",
        "c10::add in 0000:03:00.0 at 12:30:05 on 127.0.0.1",
        "rocm/pytorch:latest@sha256:1a2b, backward_pass=3",
        "TOKENIZERS_PARALLELISM=false in ~/.local/lib, with malice",
    ],
)
def test_what_stays(text):
    assert Scrubber(ALICE)(text) == text


def test_without_redaction_only_credentials_go():
    scrub = Scrubber(replace(ALICE, public=True))
    assert scrub("/home/alice https://a:b@lab-07/x TOKEN=c") == "/home/alice https://lab-07/x TOKEN=<secret>"


def test_the_identity_holds_every_name_and_secret_of_the_environment(monkeypatch):
    for name, value in {"SUDO_USER": "zqsudo", "COMPUTERNAME": "ZQPC", "WANDB_API_KEY": "zq345678"}.items():
        monkeypatch.setenv(name, value)
    assert Scrubber(Identity.current())("zqsudo on zqpc: zq345678") == "<user> on <host>: <secret>"


@pytest.mark.parametrize("value", ["zq345678\n", "zq345678\r\n", " zq345678 "])
def test_a_secret_goes_whatever_space_its_variable_has_around_it(monkeypatch, value):
    monkeypatch.setenv("WANDB_API_KEY", value)
    assert Scrubber(Identity.current())("refused 'zq345678'") == "refused '<secret>'"


def filled(kind, text):
    """A value of any type, with `text` wherever text can go."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is str:
        return text
    if origin is typing.Literal:
        return arguments[0]
    if origin is dict:
        return {text: filled(arguments[1], text)}
    if origin is tuple:
        return tuple(filled(argument, text) for argument in arguments if argument is not ...)
    if arguments:
        return filled(arguments[0], text)
    if issubclass(kind, msgspec.Struct):
        return kind(**{field.name: filled(field.type, text) for field in msgspec.structs.fields(kind)})
    return kind()


words = st.text(string.ascii_lowercase + "éß", min_size=2, max_size=10).map("zq{}".format)
keys = st.text(string.ascii_letters + string.digits, min_size=20, max_size=40).map("zq{}".format)
secrets = st.one_of(
    st.tuples(st.sampled_from(["/home/{}/v", "/Users/{} X/v", r"C:\Users\{}\v", "{}@mail.org", "ssh://{}"]), words),
    st.tuples(st.sampled_from(["https://u:{}@pypi.org/", "https://pypi.org/?k={}", "MY_SECRET={}"]), words),
    st.tuples(st.sampled_from(["hf_{}", "ghp_{}", "sk-{}", "Bearer {}", "serial: {}"]), keys),
    st.tuples(st.sampled_from(["GPU-{}", "MIG-{}", "{}"]), st.uuids().map(str)),
    st.tuples(st.just("at {}"), st.ip_addresses(network="10.0.0.0/8").map(str)),
    st.tuples(st.just("[{}]"), st.ip_addresses(network="2a02:1000::/20").map(str)),
)  # fmt: skip
edges = st.sampled_from(["", " ", "\n", "'", "(", ", ", "\x1b[31m ", ":"])


@settings(max_examples=60)
@given(secrets, edges, edges)
def test_no_secret_survives_in_any_field_of_a_machine(secret, before, after):
    form, value = secret
    machine = filled(Machine, before + form.format(value) + after)
    machine = replace(machine, variables={"LD_PRELOAD": machine.system.title, "PRIVATE": value})
    report = report_of(machine)
    assert value.lower() not in repr(report).lower() + render(report, CATALOG).lower()


@given(words, words, words, secrets, edges)
@example("zqaa", "zqbb", "zqtorch", ("hf_{}", "zq" + "0" * 20), "")
def test_no_name_survives_in_any_part_of_a_report(user, host, password, secret, edge):
    home, hidden = f"/u/{user}", secret[0].format(secret[1])
    log = f'File "{home}/v/torch.py" on {host.upper()}{edge or " "}{user}_1 {password} {hidden}'
    machine = server(1, packages={password: "1", f"torch-{user}": "1", "torchvision": f"0.29+{user}"})
    machine = replace(
        machine,
        system=replace(machine.system, kernel=f"6.12.1-{host}"),
        python=replace(machine.python, prefix=f"/data/{user}/v"),
        variables={"LD_LIBRARY_PATH": f"/opt/{user}_libs:{home}/lib", f"{user.upper()}_VISIBLE_DEVICES": "0"},
    )
    report = report_of(
        machine,
        Identity(
            user,
            f"{host}.example.org",
            home,
            other_users=(user.upper(),),
            other_hosts=(host.upper(),),
            secrets=(password + "\n",),
        ),
        [HistoryEntry("torch", "cuda", "", host, "", "", "failed", log, log)],
        details={"system": {"GCC version": log}, "conda": {f"torch-{user}": log}},
        imports=[ReportedImport("torch", "failed", log, {"CUDA devices": log}, log)],
        bench=ReportedBench("", "cuda", log, True, (log,), ({"detail": [log]},)),
    )
    text = render(report, CATALOG) + as_json(report)
    assert "zq" not in text.lower()
    assert secret[1] not in text


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_log_is_not_cut_in_the_middle_of_a_secret(separator):
    for padding in range(2950, 2999, 7):
        log = f"hf_{'zq' * 20}{separator}{'x' * padding}"
        (attempt,) = report_of(
            server(0), history=[HistoryEntry("", "cpu", "", "", "", "", "failed", "", log)]
        ).attempts
        assert "q" not in attempt.log
        assert attempt.log.endswith("x" * padding)


def test_a_field_that_is_added_later_is_redacted_without_more_code():
    class Later(Record):
        state: typing.Literal["alice"]
        places: dict[str, tuple[str, ...]]
        board_serial: str

    later = Later("alice", {"alice": ("/scratch/alice",)}, "1322621")
    assert Redactor(server(), ALICE, CATALOG).clean(later) == Later(
        "alice", {"user": ("/scratch/<user>",)}, "<serial>"
    )


def test_every_machine_replays_the_same_answers_whatever_its_names(machines):
    """The user and the host are named after words that machines themselves use."""
    identity = Identity(
        "nvidia", "gpu", "/home/nvidia", ("triton", "ada", "jax", "1000"), ("cu128", "xe", "12")
    )
    for name, machine in (machines | {"frameworks": with_frameworks(server())}).items():
        assert answers(machine_from(markdown(machine, identity).encode(), name)) == answers(machine), name


def test_every_package_that_the_database_asks_about_is_reported():
    text = "".join(path.read_text() for path in paths.bundled().rglob("*.toml"))
    asked = {name for found in re.findall(r'"!?package:([^" ]+)', text) for name in choices(found)}
    names = {pattern.replace("*", "x"): "1" for pattern in asked}
    assert len(names) > 5
    assert names.keys() <= report_of(server(packages=names)).machine.python.packages.keys(), (
        "see SHOWN_PACKAGES"
    )


def test_a_user_called_ada_keeps_her_card():
    machine = server(gpus=(Gpu("NVIDIA RTX 6000 Ada", "nvidia"),), variables={"CUDA_HOME": "/opt/ada"})
    shown = report_of(machine, Identity("ada")).machine
    assert (shown.gpus[0].name, shown.variables) == ("NVIDIA RTX 6000 Ada", {"CUDA_HOME": "/opt/<user>"})
    assert shown.python.packages["nvidia-curand-cu12"] == "10.3.9.90"


def test_a_variable_still_names_its_card():
    machine = with_frameworks(server(2))
    shown = report_of(replace(machine, variables={"CUDA_VISIBLE_DEVICES": machine.gpus[1].uuid[:12]})).machine
    assert shown.variables["CUDA_VISIBLE_DEVICES"] == shown.gpus[1].uuid != shown.gpus[0].uuid
    assert shown.python.frameworks["jax"].startup.masks == shown.variables
    assert not re.search("0123456789ab", repr(shown))


def test_a_stray_carriage_return_is_kept_as_evidence():
    variables = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0\r"}
    assert report_of(server(1, variables=variables)).machine.variables == variables


def test_a_private_key_is_hidden_although_the_log_is_cut_after_its_first_line():
    log = (
        "-----BEGIN RSA PRIVATE KEY-----\n" + "zq0123456789\n" * 300 + "-----END RSA PRIVATE KEY-----\nfailed"
    )
    report = report_of(server(0), imports=[ReportedImport("torch", "failed", log=log)])
    assert report.imports[0].log == "<secret>\nfailed"

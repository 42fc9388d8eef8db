import random
import shlex
import string
import subprocess
import time
from pathlib import Path

import pytest

from gpudoctor.cli import crash
from gpudoctor.cli.verbose import command_line
from gpudoctor.environment.history import HistoryEntry
from gpudoctor.report.identity import Identity
from gpudoctor.text import decode, environment_secrets, hide_secrets, without_logins
from tests.report.support import markdown, server

# Every secret below holds "zq", and nothing else does.
TOKEN = "Zq7zqK2mX9pL4vB8nR3t"
SECRETS = [
    f"nvapi-{TOKEN}",
    f"hf_{TOKEN}",
    f"glpat-{TOKEN}",
    f"eyJ{TOKEN}.zq.zq",
    f"'Bearer {TOKEN}'",
    "-H 'Authorization: Basic zq=='",
    "-H 'X-Api-Key: zq'",
    "-H 'Cookie: a=zq; b=zq'",
    "DB_PASS=zq",
    "db_pass=zq",
    "MYSQL_PWD=zq",
    "PGPASSWORD=zq",
    "NGC_KEY=zq",
    "REGISTRY_AUTH=zq:zq",
    "AUTH_HEADER='Basic zq'",
    "//registry.example/:_authToken=zq",
    "GH_PAT=zq",
    "AZURE_PAT_2=zq",
    "githubPat=zq",
    "'password = zq zq'",
    """'{"auth": "zq \\" zq"}'""",
    "--password zq",
    "--github-pat zq",
    "--api-key 'zq zq'",
    "https_proxy=zq:zq@proxy.example:3128",
    "--proxy zq:p@zq@proxy",
    "https://zq:zq@wheels.example/simple?signature=zq",
    f"https://wheels.example/{TOKEN}/simple/",
    f"https://wheels.example/simple/{TOKEN}",
    f"https://wheels.example/{TOKEN}/torch-2.9.1-cp312-cp312-win_amd64.whl",
    f"https://api.example/bot123456:{TOKEN}/send",
    "https://pypi.fury.io/zqabcdefgh-ijklmnopq/team/",
    "https://conda.anaconda.org/t/zq-0a1b2c3d-0000-4000-8000-0123456789ab/team",
    f"'Max retries exceeded with url: /{TOKEN}/simple/?key=zq'",
    "curl -u zq:zq https://wheels.example",
    "curl -uzq:zq",
    "curl -fsSLu zq:zq",
    "curl -u zq:",
    "curl --user 'zq@example.org:zq zq'",
    "curl --user=zq:zq",
    "curl --proxy-user zq:zq",
    "docker login -u ann -p zq",
    "mysql -pzq",
    "'machine a.example login ann password zq'",
    "'-----BEGIN OPENSSH PRIVATE KEY-----\nzq\n-----END OPENSSH PRIVATE KEY-----'",
]
HASH = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
HARMLESS = [
    "PATH=/home/pat:/opt/secrets:/usr/bin PYTHONPATH=src COMPAT=1 PWD=/srv SSH_AUTH_SOCK=/run/agent AUTHOR=ann",
    "TOKENIZERS_PARALLELISM=false --tokenizer gpt2 --max-tokens=5 --max_new_tokens 5 backward_pass=3",
    "tiktoken==0.9.0 google-auth==2.40.0 secretstorage==3.3.3 hf_raise_for_status",
    "--keyring-provider subprocess --no-auth train.py --password-stdin registry",
    f"https://files.pythonhosted.org/packages/9f/86/{HASH[4:]}/numpy-2.3.1.tar.gz",
    f"https://mirror.example/packages/9f/86/{HASH[4:]}/numpy-2.3.1.tar.gz#sha256={HASH}",
    "https://mirror.example/flash_attn-2.8.3%2Bcu12torch2.8cxx11abiFALSE-cp312-cp312-linux_x86_64.whl",
    "https://mirror.example/MachineLearningTeam/manylinux2014_x86_64/rocm-rel-6.4.1/nvidia-cuda-runtime-cu12/",
    f"git+https://git.example/team/transformers@{HASH[:40]} https://git.example/a/commit/{HASH[:40]}",
    "https://discuss.pytorch.org/t/cuda-is-not-available-after-upgrade/12345",
    f"docker run -u 1000:1000 -p 8888:8888 rocm/pytorch:latest@sha256:{HASH}",
    r"python -u C:\train.py -gpu cuda:0",
    "pip install --user git+https://github.com/a/b -U https://mirror.example/a.whl",
    "dispatch key: CUDA",
    "NoCredentialsError: Unable to locate them",
]


def in_a_report(text, identity):
    attempt = HistoryEntry("torch", "cuda", "", "", "", "", "failed", "", text)
    return markdown(server(0), identity, [attempt])


@pytest.fixture
def in_a_crash_log(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def logged(error, arguments=()):
        failure = crash.explained(error, list(arguments))
        log = Path(failure.hint.splitlines()[0].removeprefix("The details are in "))
        return failure.message + log.read_text()

    return logged


@pytest.mark.parametrize("command", SECRETS)
def test_no_outlet_shows_a_secret(command, in_a_crash_log):
    words = shlex.split(command)
    assert "zq" not in command_line(words)
    assert "zq" not in in_a_crash_log(ValueError(command), words)
    assert "zq" not in in_a_crash_log(subprocess.CalledProcessError(1, words))
    # A public report has no other filter to hide a secret by chance.
    assert "zq" not in in_a_report(command, Identity(public=True))


@pytest.mark.parametrize("name", ["HF_TOKEN", "REGISTRY_AUTH", "GH_PAT", "DB_PASS", "NGC_API_KEY"])
def test_no_outlet_shows_the_value_of_a_secret_variable(name, in_a_crash_log, monkeypatch):
    monkeypatch.setenv(name, "zq/34567\n")
    text = "refused zq/34567 and zq%2F34567"
    assert "zq" not in command_line(text.split())
    assert "zq" not in in_a_crash_log(ValueError(text))
    assert "zq" not in in_a_report(text, Identity.current(public=True))


def test_ordinary_variables_are_not_secrets():
    names = ["PATH", "PWD", "OLDPWD", "INIT_PWD", "SSH_AUTH_SOCK", "XAUTHORITY", "GIT_AUTHOR_NAME", "KEYMAP"]
    assert environment_secrets(dict.fromkeys(names, "/srv/project") | {"USE_AUTH": "true"}) == ()


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_stays(text):
    assert hide_secrets(text) == text
    assert command_line(text.split()) == shlex.join(text.split())


@pytest.mark.parametrize(
    "alphabet",
    [string.ascii_letters + string.digits, string.ascii_letters + string.digits + "-_", "0123456789abcdef"],
)
def test_generated_tokens_are_found_in_a_path(alphabet):
    generator = random.Random(0)
    for _ in range(300):
        token = "".join(generator.choices(alphabet, k=32))
        assert hide_secrets(f"https://a.example/{token}/simple") == "https://a.example/<secret>/simple"


def test_a_url_without_its_login_names_the_same_place():
    assert without_logins(f"https://a:b@c.example/{TOKEN}/x?d=e") == f"https://c.example/{TOKEN}/x"


@pytest.mark.parametrize(
    "piece",
    ["a", "a.", "a:,", "://", "://a:", "/aB", "token", "token=", "token='", "-u ", "login ", "eyJ", " "],
)
def test_a_large_text_takes_linear_time(piece):
    """Quadratic time would be minutes."""
    text = "https://" + piece * (200_000 // len(piece))
    start = time.process_time()
    hide_secrets(text)
    assert time.process_time() - start < 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_decoded(encoding):
    assert decode("José\r\n".encode(encoding)) == "José\r\n"


def test_other_bytes_are_replaced():
    assert decode(b"Jos\xe9 1") == "Jos\ufffd 1"

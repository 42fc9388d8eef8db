import gzip
import io
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.catalog.patterns import choices, phrases
from gpudoctor.check.explanation import read_log
from gpudoctor.explain import explain
from gpudoctor.explain.log import GAP, LARGEST_BYTES, Log
from gpudoctor.model.errors import UsageError

MESSAGE = "NVIDIA-SMI has stopped, as it couldn't communicate with the NVIDIA driver."
WRAPPED = textwrap.wrap(MESSAGE, 24)
FORMS = {
    "colours": MESSAGE.replace("with", "\x1b[1;31mwith\x1b[0m"),
    "colours spelt out": MESSAGE.replace("with", r"\x1b[31mwith←[0m"),
    "curly apostrophe": MESSAGE.replace("'", "\u2019"),
    "upper case": MESSAGE.upper(),
    "bold": MESSAGE.replace("with", "**with**"),
    "cut inside words": "\r\n".join(MESSAGE[at : at + 7] for at in range(0, len(MESSAGE), 7)),
    "progress bar": f"10%\r20%\r{MESSAGE}",
    "box": "\n".join(f"│ {line:24} │" for line in WRAPPED),
    **{
        prefix: "\n".join(prefix + line for line in WRAPPED)
        for prefix in (
            "> > ",
            "2026-03-01T10:15:00.1234567Z ",
            "[2026-03-01 10:15:00,123] ERROR ",
            "> 10:15:00 ",
            "Mar  1 10:15:00 box python[77]: ",
            "[  512.031337] ",
            "[rank3]: ",
            "(Worker pid=40) ",
            "#12 3.456 ",
            "trainer-1  | ",
        )
    },
}


def decode_log(content):
    return read_log(io.BytesIO(content))


def found(pattern, text):
    log = Log(text)
    return any(log.find(phrase) is not None for phrase in phrases(pattern))


@pytest.mark.parametrize("form", FORMS)
def test_a_message_survives_copying(form, causes):
    assert causes(FORMS[form]) == ["driver-missing"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_encoding(encoding, causes):
    assert causes(decode_log(f"café\r\n{MESSAGE}\r\n".encode(encoding))) == ["driver-missing"]


def test_an_archive_is_refused():
    with pytest.raises(UsageError, match="not a log"):
        decode_log(gzip.compress(MESSAGE.encode()))


def test_a_log_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="32 MiB"):
        decode_log(bytes(LARGEST_BYTES + 1))
    with pytest.raises(UsageError, match="32 MiB"):
        Log("x" * (LARGEST_BYTES + 1))


def test_source_listed_around_a_frame_is_not_an_error(causes):
    listing = '│   301 │   │   raise AssertionError("Torch not compiled with CUDA enabled")   │'
    assert causes(f"{listing}\nRuntimeError: Found no NVIDIA driver")[0] == "driver-missing"
    assert causes(listing) == []


def test_choices():
    assert choices("{a|b}-{c|}") == ["a-c", "a-", "b-c", "b-"]


def test_a_gap_is_bounded():
    assert found("open ... shut", f"open {'x' * GAP} shut")
    assert not found("open ... shut", f"open {'x' * (GAP + 1)} shut")
    assert not found("open ... shut", "shut open")
    assert found("open ... shut", f"{'open ' * 500}{'x' * 500} shut open shut")


def test_one_long_line_is_quoted_from_the_message_on(machine_of, catalog):
    text = f"{'error cuda [1; ' * 20_000}No space left on device {'y' * 1000}"
    quoted = explain(text, machine_of(), catalog)[0].evidence[0]
    assert quoted == f"the log says: ...No space left on device {'y' * 176}..."


def test_a_quote_has_no_credentials_and_no_escapes(machine_of, catalog):
    text = "\x1b]0;title\x07\u202ehttps://me:secret@host/simple?token=abc No space left on device\x08"
    quoted = explain(text, machine_of(), catalog)[0].evidence[0]
    assert quoted == "the log says: https://host/simple No space left on device"


def test_a_quote_has_no_secrets(machine_of, catalog):
    quoted = explain("DB_PASS=hunter2hunter2 No space left on device", machine_of(), catalog)[0].evidence[0]
    assert "No space left" in quoted
    assert "hunter2" not in quoted


@given(st.binary(max_size=200))
def test_any_bytes_before_a_message(noise):
    assert found("segmentation fault", decode_log(b"log " + noise + b"\nSegmentation fault"))

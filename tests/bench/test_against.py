import json

import pytest

from gpudoctor.system import storage


def changes(result):
    found = result["comparison"]["changes"]
    return {
        (c["device"], c["name"]): (c["verdict"], round(c["speedup"], 2))
        for c in found
        if c["verdict"] != "same"
    }


def timed(median, spread):
    return {"device": {"first_ms": 1, "median_ms": median, "spread_ms": spread, "steps": 9}}


def test_only_changes_beyond_the_noise_count(scripted, tmp_path):
    file = tmp_path / "before.json"
    assert scripted.json("--save", file)["comparison"] is None
    assert json.loads(file.read_text())["format"] == 1
    scripted.script["fates"] = {
        "0 linear": timed(0.32, 0),
        "0 mlp": timed(1.6, 0.1),
        "0 cnn": timed(2.6, 1),
        "0 transformer": timed(1, 0) | {"outcome": "wrong-results"},
        "0 fp32": {"tflops": 13.2},
        "0 transfer": {"launch_us": 3},
    }
    scripted.has(system=type(scripted.machine.system)(kernel="6.11"))
    assert "2.0x slower" in scripted.run("--against", file).stdout
    result = scripted.json("--against", file, "--save", file)

    assert changes(result) == {
        (0, "mlp"): ("slower", 0.5),
        (0, "matmul fp32"): ("faster", 2),
        (0, "launch"): ("faster", 2),
    }
    assert result["comparison"]["differences"] == [
        "driver: kernel 6.8, now kernel 6.11",
        "transformer: passed, now wrong-results",
    ]
    assert json.loads(file.read_text())["correct"] is False


def test_renumbered_cards_are_compared_with_themselves(scripted, tmp_path):
    scripted.script = {
        "devices": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
        "fates": {"1 mlp": timed(9, 0)},
    }
    scripted.json("--save", tmp_path / "f")
    scripted.script = {"devices": [{"name": "b"}, {"name": "a"}], "fates": {"0 mlp": timed(9, 0)}}
    result = scripted.json("--against", tmp_path / "f")
    assert (changes(result), result["comparison"]["differences"]) == ({}, ["only before: c"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_redirected_json_is_read_as_any_shell_saves_it(scripted, tmp_path, encoding):
    (tmp_path / "f").write_bytes(scripted.run("--json").stdout.replace("\n", "\r\n").encode(encoding))
    result = scripted.json("--against", tmp_path / "f")
    assert (len(result["comparison"]["changes"]), changes(result)) == (11, {})


@pytest.mark.parametrize("form", ["... linear (1 of 11)\n{}", "My run:\n```json\n{}```\nThanks"])
def test_a_run_amid_other_text_is_read_but_never_overwritten(scripted, tmp_path, form):
    (tmp_path / "f").write_text(form.format(scripted.run("--json").stdout.replace("2.9.0", "2.5")))
    comparison = scripted.json("--against", tmp_path / "f")["comparison"]
    assert (len(comparison["changes"]), comparison["differences"]) == (
        11,
        ["framework: torch 2.5, now torch 2.9.0"],
    )
    assert "not a saved bench" in scripted.refusal("--save", tmp_path / "f")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "", "is empty"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: '{"schema": 1, "gpus": []}', "not a saved bench"),
        (lambda text: '{"schema": 1, "error": {}}', "failed to start"),
        (lambda text: text.replace('"median_ms": 2.0,', '"median_ms": 0,'), "median_ms"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade gpudoctor"),
        (lambda text: text + " " * (5 << 20), "too large"),
    ],
)
def test_a_bad_file_is_refused_before_anything_runs(scripted, tmp_path, spoil, words):
    file = tmp_path / "f"
    scripted.json("--save", file)
    file.write_text(spoil(file.read_text()))
    assert words in scripted.refusal("--against", file)
    assert len(scripted.jobs) == 1


def test_save_overwrites_no_other_file_and_fails_early(scripted, tmp_path):
    (tmp_path / "train.py").write_text("mine")
    assert "not a saved bench" in scripted.refusal("--save", tmp_path / "train.py")
    assert "is a folder" in scripted.refusal("--save", tmp_path)
    assert "Cannot write in" in scripted.refusal("--save", tmp_path / "absent/f")
    assert "Cannot read" in scripted.refusal("--against", tmp_path / "absent")
    assert ((tmp_path / "train.py").read_text(), scripted.jobs) == ("mine", [])


def test_a_full_disk_does_not_cost_the_figures(scripted, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    shown = []
    monkeypatch.setattr(storage, "write", full)
    monkeypatch.setattr(
        "gpudoctor.cli.views.bench.show", lambda bench, comparison: shown.append(bench.correct)
    )
    assert "No space left" in scripted.refusal("--save", tmp_path / "f")
    assert shown == [True]

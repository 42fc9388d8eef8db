"""How `tune` judges planted figures, chooses its settings, and keeps them in the start-up hook."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.testing
from msgspec.structs import replace

from gpudoctor.bench.tune import judging, trials
from gpudoctor.bench.tune.judging import Trial
from gpudoctor.cli import options, output
from gpudoctor.cli.commands.tune import tune
from gpudoctor.db.validate import validate_bench
from gpudoctor.environment import tuning
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Gpu, InstalledTorch, Machine, Python, System
from tests.support.real_torch import gpudoctor

CARD = Gpu("Radeon RX 7900 XTX", "amd", arch="gfx1100")
BLAS = "TORCH_BLAS_PREFER_HIPBLASLT"


def trial(ms, **fields):
    usual = {"first_ms": 1000, "reserved_bytes": 1 << 30, "losses": (2.3, 2.2), "gradient_norm": 1.0}
    return Trial(times_ms={"a step": ms}, **(usual | fields))


BASELINE = [trial(100), trial(102), trial(101)]


@pytest.mark.parametrize(
    ("goal", "runs", "helps", "words"),
    [
        ("step", [trial(50), trial(51), trial(50)], True, "2.0x as fast"),
        ("step", [trial(99), trial(98), trial(99)], False, "No gain"),
        ("step", [trial(70), trial(90), trial(99)], False, "within the noise"),
        ("step", [trial(50), trial(50, losses=(2.3, 1.0))], False, "the losses changed"),
        ("step", [trial(50, losses=(None, None))], False, "the losses changed"),
        ("step", [trial(50, gradient_norm=0.5)], False, "the gradients changed"),
        ("step", [trial(50), Trial("the script crashed")], False, "crashed"),
        ("first-step", [trial(100, first_ms=100)] * 3, True, "first step is 10x"),
        ("first-step", [trial(130, first_ms=100)] * 3, False, "a step takes 29% longer"),
        ("memory", [trial(100, reserved_bytes=1 << 29)] * 3, True, "2.0x smaller"),
        ("memory", [trial(100, reserved_bytes=None)], False, "does not report"),
    ],
)
def test_a_setting_must_be_right_and_gain_more_than_the_noise(goal, runs, helps, words):
    judgement = judging.judge(goal, BASELINE, runs)
    assert (judgement.helps, words in judgement.detail) == (helps, True), judgement.detail


def test_a_setting_that_ends_a_hang_helps():
    hung = Trial("all-reduce hung")
    assert judging.judge("all-reduce", [hung] * 3, [trial(5)] * 3).helps
    assert not judging.judge("all-reduce", [hung] * 3, [hung]).helps


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_alone_is_seldom_taken_for_a_gain(noise):
    generator = random.Random(0)

    def run():
        return trial(100 * generator.lognormvariate(0, noise))

    kept = [judging.compare("step", [run(), run()], run, run)[0].helps for _ in range(500)]
    assert sum(kept) <= 15


class Tuned:
    """A real venv on a described card, whose trials give the figures that `planted` returns."""

    def __init__(self, directory):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
        self.site_packages = next(directory.glob("lib/*/site-packages"))
        self.build = self.site_packages / "torch-2.9.0.dist-info"
        self.build.mkdir()
        (self.site_packages / "torch.py").touch()
        self.script = directory / "train.py"
        self.script.touch()
        paths = map(str, (directory / "bin/python", directory, self.site_packages))
        python = Python("3.11", "venv", *paths, torch=InstalledTorch("2.9.0+rocm6.4", "rocm"))
        self.machine = Machine(System(), python, (CARD,))
        self.runs = []
        self.planted = lambda variables: trial(50 if variables.get(BLAS) == "1" else 100)

    def try_work(self, target, work, variables):
        self.runs.append(variables)
        return self.planted(variables)

    def tune(self, *arguments):
        app = typer.Typer()
        app.command()(tune)
        output.console.cache_clear()
        done = typer.testing.CliRunner().invoke(app, ["--json", *map(str, arguments)], catch_exceptions=False)
        return {f"{entry['name']}={entry['value']}": entry for entry in json.loads(done.stdout)["settings"]}

    def read(self, name, **variables):
        """Return a variable as a script sees it, and what the hook printed."""
        command = [self.machine.python.executable, "-c", f"import os, torch; print(os.environ.get({name!r}))"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
        return done.stdout.strip(), done.stderr


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    made = Tuned(tmp_path / "venv")
    monkeypatch.setattr(options, "examine", lambda python: made.machine)
    for name in ("try_script", "try_models", "try_all_reduce"):
        monkeypatch.setattr(trials, name, made.try_work)
    yield made
    output.console.cache_clear()
    output.prepare(as_json=False)


def kept(settings):
    return [label for label, entry in settings.items() if entry["kept"]]


def test_what_helps_reaches_scripts_yields_to_the_user_and_is_reset(tuned):
    before = sorted(tuned.site_packages.iterdir())
    settings = tuned.tune("--yes")

    assert (kept(settings), settings[f"{BLAS}=1"]["speedup"]) == ([f"{BLAS}=1"], pytest.approx(2))
    assert tuned.read(BLAS) == ("1", "")
    assert tuned.read(BLAS, **{BLAS: "0"})[0] == "0"
    assert tuned.read(BLAS, TORCH_BLAS_PREFER_CUBLASLT="0")[0] == "None"
    assert tuned.read(BLAS, GPUDOCTOR_TUNED="0")[0] == "None"

    assert list(tuned.tune("--reset", "--dry-run")) == [f"{BLAS}=1"]
    assert tuned.read(BLAS)[0] == "1"
    assert kept(tuned.tune("--reset")) == []
    assert tuned.read(BLAS) == ("None", "")
    assert sorted(set(tuned.site_packages.iterdir()) - {tuned.site_packages / "__pycache__"}) == before


@pytest.mark.parametrize("change", ["build", "driver"])
def test_settings_lapse_and_say_so(tuned, tmp_path, monkeypatch, change):
    driver = tmp_path / "driver.so"
    driver.write_text("1")
    monkeypatch.setitem(tuning._DRIVER_FILES, "rocm", (str(driver),))
    tuned.tune("--yes")
    if change == "build":
        tuned.build.rmdir()
    else:
        driver.write_text("1.1")
    value, warning = tuned.read(BLAS)
    assert (value, f"the {change} has changed" in warning) == ("None", True)


def test_check_and_report_show_what_is_kept_with_its_gain(tuned, tmp_path):
    def run(*arguments, **variables):
        return gpudoctor(
            *arguments, "--python", tuned.machine.python.executable, cwd=tmp_path, **variables
        ).stdout

    def status(**variables):
        return json.loads(run("check", "--json", **variables))["tuned"][0]["status"]

    assert json.loads(run("check", "--json"))["tuned"] == []
    tuned.tune("--yes")
    (setting,) = json.loads(run("check", "--json"))["tuned"]
    assert (setting["name"], setting["value"], setting["speedup"]) == (BLAS, "1", pytest.approx(2))
    for command in ("check", "report"):
        assert f"{BLAS}=1: A step is 2.0x as fast" in " ".join(run(command).split())

    assert (status(), status(**{BLAS: "0"}), status(GPUDOCTOR_TUNED="0")) == (
        "applied",
        "overridden",
        "overridden",
    )
    tuned.build.rmdir()
    assert status() == "lapsed"
    assert "2.0x" not in run("check")


def test_check_loads_none_of_tunes_code_where_nothing_is_kept(tuned):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gpudoctor",
        "check",
        "--python",
        tuned.machine.python.prefix,
    ]
    imported = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "gpudoctor.probes.python" in imported and "tuning" not in imported


def test_settings_lapse_with_the_card(tuned, tmp_path, monkeypatch):
    tuned.machine = replace(tuned.machine, gpus=(replace(CARD, pci_id="1002:744c", slot="0000:03:00.0"),))
    tuned.tune("--yes")
    monkeypatch.setattr("gpudoctor.payloads.hook._PCI_DEVICES", str(tmp_path))
    python = tuned.machine.python
    assert tuning.find_change(python, tuning.read_tuning(python)) == "card"


def test_tunable_op_searches_once_and_its_results_are_kept(tuned):
    def planted(variables):
        if "PYTORCH_TUNABLEOP_ENABLED" not in variables:
            return trial(100)
        results = Path(variables["PYTORCH_TUNABLEOP_FILENAME"] % 0)
        if variables["PYTORCH_TUNABLEOP_TUNING"] == "1":
            results.write_text("kernels")
            return trial(5000)
        return trial(40 if results.exists() else 100)

    tuned.planted = planted
    assert kept(tuned.tune("--yes", tuned.script)) == ["PYTORCH_TUNABLEOP_ENABLED=1"]
    assert tuned.read("PYTORCH_TUNABLEOP_TUNING")[0] == "0"
    assert Path(tuned.read("PYTORCH_TUNABLEOP_FILENAME")[0] % 0).read_text() == "kernels"
    assert tuned.read("PYTORCH_TUNABLEOP_TUNING", PYTORCH_TUNABLEOP_ENABLED="1")[0] == "None"


def test_a_dry_run_lists_what_suits_the_card_and_runs_nothing(tuned, monkeypatch):
    monkeypatch.setenv("MIOPEN_FIND_MODE", "1")
    settings = tuned.tune("--dry-run", "--try", "NVIDIA_TF32_OVERRIDE=1")
    assert "you have set" in settings["MIOPEN_FIND_MODE=FAST"]["detail"]
    assert "name a script" in settings["PYTORCH_TUNABLEOP_ENABLED=1"]["detail"]
    assert "precision" in settings["NVIDIA_TF32_OVERRIDE=1"]["detail"]
    assert "NCCL_P2P_DISABLE=1" not in settings

    old_card = replace(CARD, arch="gfx1030")
    tuned.machine = replace(tuned.machine, gpus=(old_card, old_card))
    settings = tuned.tune("--dry-run")
    assert ("NCCL_P2P_DISABLE=1" in settings, f"{BLAS}=1" in settings) == (True, False)
    assert (tuned.runs, tuning.read_tuning(tuned.machine.python)) == ([], None)


def test_a_script_that_does_not_repeat_itself_changes_nothing(tuned):
    tuned.tune("--yes")
    tuned.planted = lambda variables: trial(100, losses=(len(tuned.runs),))
    with pytest.raises(GpuDoctorError, match="could not tell if a setting is harmful"):
        tuned.tune("--yes", tuned.script)
    assert tuned.read(BLAS)[0] == "1"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((), "no terminal"), (("--try", "FAST"), "NAME=VALUE"), (("--try", "LD_PRELOAD=x"), "cannot keep")],
)
def test_nothing_runs_without_consent_or_with_a_bad_setting(tuned, arguments, words):
    with pytest.raises(GpuDoctorError, match=words):
        tuned.tune(*arguments)
    assert tuned.runs == []


def test_an_update_cannot_make_tune_load_code(live_catalog, tmp_path):
    directory = shutil.copytree(live_catalog.directory / "bench", tmp_path / "bench")
    validate_bench(directory)
    file = directory / "tune.toml"
    file.write_text(file.read_text().replace('"NCCL_P2P_DISABLE"', '"LD_PRELOAD"'))
    with pytest.raises(GpuDoctorError, match="LD_PRELOAD"):
        validate_bench(directory)


def test_one_failed_run_does_not_spoil_the_later_settings(tuned):
    def planted(variables):
        is_first_rerun = not variables and tuned.runs.count({}) == 3
        if is_first_rerun:
            return Trial("out of memory")
        return trial(50 if variables else 100)

    tuned.planted = planted
    settings = tuned.tune("--yes")

    assert sum("without it failed" in entry["detail"] for entry in settings.values()) == 1
    assert kept(settings)

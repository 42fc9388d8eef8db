"""`fit` with real torch and transformers, on local configurations. Opt-in, since it installs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.real_torch import TORCH, gpudoctor

pytestmark = pytest.mark.heavy

LLAMA_1B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


@pytest.fixture(scope="module")
def transformers_python(wheelhouse, tmp_path_factory):
    directory = tmp_path_factory.mktemp("transformers")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    python = directory / "bin/python"
    install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, "--no-index", "--find-links", wheelhouse, TORCH], check=True)
    subprocess.run([*install, "transformers", "peft"], check=True)
    return python


@pytest.fixture
def fit(transformers_python, tmp_path):
    def fit(config, *arguments, encoding="utf-8"):
        (tmp_path / "config.json").write_text(json.dumps(config), encoding=encoding)
        done = gpudoctor("fit", tmp_path, "--json", "--python", transformers_python, *arguments)
        return done.returncode, json.loads(done.stdout)

    return fit


def test_traces_match_published_peaks_and_real_ones_on_the_cpu(transformers_python):
    script = Path(__file__).parents[2] / "scripts/fit_accuracy.py"
    done = subprocess.run([transformers_python, "-B", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_same_model_fits_only_on_the_card_with_fused_attention(fit):
    status, fused = fit(LLAMA_1B, "--method", "lora", "--gpu", "RTX 4070", encoding="utf-16")
    assert (status, fused["fits"], fused["available_bytes"], fused["alternatives"]) == (0, True, 12 << 30, [])
    assert fused["peak_bytes"] < fused["needed_bytes"]

    status, plain = fit(LLAMA_1B, "--method", "lora", "--gpu", "RX 6700 XT")
    assert (status, plain["fits"], plain["available_bytes"]) == (1, False, 12 << 30)
    assert plain["peak_bytes"] > 1.8 * fused["peak_bytes"]
    assert plain["alternatives"][0]["options"] == "--checkpointing"
    assert all(other["needed_bytes"] <= 12 << 30 for other in plain["alternatives"])


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bart", "architectures": ["BartForConditionalGeneration"], "decoder_layers": 1},
        {"model_type": "mixtral", "num_hidden_layers": 1},
    ],
)
def test_models_that_branch_on_masks_or_have_experts_are_traced(fit, config):
    status, result = fit(config, "--dtype", "fp32", "--tokens", 64, "--memory", 1000)
    assert (status, result["fits"]) == (0, True)
    assert result["peak_bytes"] >= 16 * result["parameters"]


def test_a_models_own_code_is_never_run(fit, tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    status, result = fit({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    assert (status, "never runs" in result["error"]["message"]) == (1, True)
    assert not (tmp_path / "ran").exists()

"""Opt-in (`-m heavy`): real applications from PyPI, installed for the CPU, and then started."""

import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.real_torch import TORCH, gpudoctor

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

LORA_STEP = """
    import peft, torch, transformers
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=64, bos_token_id=0, eos_token_id=0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
    tokens = torch.randint(64, (2, 8))
    model(tokens, labels=tokens).loss.backward()
    assert any(weight.grad.abs().sum() > 0 for weight in model.parameters() if weight.requires_grad)
"""
TRANSCRIBE = """
    import sys
    from faster_whisper import WhisperModel
    segments, _ = WhisperModel(sys.argv[1], device="cpu").transcribe(sys.argv[2], language="en")
    print(*(segment.text for segment in segments))
"""
SENTENCE = "Hello, my friend. What is your name?"
NO_SPEECH_IN_SILENCE = """
    import numpy
    from faster_whisper import WhisperModel, vad
    assert vad.get_speech_timestamps(numpy.zeros(32000, numpy.float32)) == []
"""


def install(directory, *arguments):
    done = gpudoctor("install", *arguments, "--backend", "cpu", "--yes", "--json", cwd=directory)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run(environment, *arguments, cwd=None):
    command = [Path(environment, "bin/python"), *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def with_peft(tmp_path_factory, wheelhouse):
    return install(tmp_path_factory.mktemp("peft"), "transformers", "peft", TORCH, "--find-links", wheelhouse)


@pytest.fixture(scope="module")
def with_whisper(tmp_path_factory):
    return install(tmp_path_factory.mktemp("whisper"), "faster-whisper")


def test_transformers_with_peft_takes_a_training_step(with_peft):
    assert with_peft["proven"]
    assert with_peft["installed"]["application"].keys() == {"transformers", "peft"}
    run(with_peft["environment"], "-c", textwrap.dedent(LORA_STEP))


def test_faster_whisper_comes_without_torch(with_whisper):
    assert (with_whisper["proven"], list(with_whisper["frameworks"])) == (True, ["onnxruntime"])
    assert "torch" not in with_whisper["installed"]["changes"]
    run(with_whisper["environment"], "-c", textwrap.dedent(NO_SPEECH_IN_SILENCE))


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the sentence")
def test_faster_whisper_transcribes(tmp_path, wheelhouse, with_whisper):
    """The model is OpenAI's own, from Hugging Face. Converting it takes torch, and so another environment."""
    converter = install(tmp_path, "transformers", "ctranslate2", TORCH, "--find-links", wheelhouse)
    model = tmp_path / "model"
    options = ["--model", "openai/whisper-tiny", "--output_dir", model, "--copy_files", "tokenizer.json"]
    run(converter["environment"], "-m", "ctranslate2.converters.transformers", *options)
    speech = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", speech, SENTENCE], check=True)

    heard = run(with_whisper["environment"], "-c", textwrap.dedent(TRANSCRIBE), model, speech)
    assert "what is your name" in heard.lower()


@pytest.mark.skipif("COMFYUI_CHECKOUT" not in os.environ, reason="set COMFYUI_CHECKOUT to a clone of ComfyUI")
def test_comfyui_starts(tmp_path):
    """It takes 6 GB where pytorch.org cannot be reached, because PyPI's torchvision needs PyPI's CUDA torch.

    ComfyUI imports `requests`, which its requirements of 2025 leave out.
    """
    checkout = Path(os.environ["COMFYUI_CHECKOUT"])
    result = install(tmp_path, "-r", checkout / "requirements.txt", "torch==2.14.1", "requests")

    assert result["proven"]
    run(result["environment"], "main.py", "--cpu", "--quick-test-for-ci", cwd=checkout)

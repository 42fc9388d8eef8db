"""Trains with transformers, PEFT, Lightning and Accelerate on the GPU and on the CPU, and compares the losses.

Usage: python library_checks.py NAME... Run it with the Python of an environment that has the bridge.
The bridge acts as if the driver lacked both 16-bit formats, as Polaris's does.
"""

import copy
import functools
import sys
import tempfile

import torch
import torchvulkan
import transformers
from torch import nn

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The relative difference that is allowed between the GPU's loss and the CPU's.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}


def compare_losses(label, actual, expected, dtype):
    print(f"{label} in {dtype}: GPU {actual}, CPU {expected}", flush=True)
    torch.testing.assert_close(actual, expected, rtol=TOLERANCES[dtype], atol=0)
    assert actual[-1] < actual[0]


def take_lora_steps(model, tokens):
    """Return the loss before, between and after two steps."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    losses = []
    for _ in range(2):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    with torch.no_grad():
        return [*losses, model(tokens, labels=tokens).loss.item()]


def check_smollm(dtype):
    import peft

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    tokens = tokenizer("The capital of France is", return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype)
    torch.manual_seed(0)  # LoRA starts from random weights.
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
    on_gpu = copy.deepcopy(model).to("cuda")
    assert on_gpu.dtype == dtype

    text = on_gpu.generate(tokens.cuda(), max_new_tokens=2, do_sample=False)[0]
    print(tokenizer.decode(text), flush=True)
    assert text.tolist() == model.generate(tokens, max_new_tokens=2, do_sample=False)[0].tolist()
    compare_losses("SmolLM2", take_lora_steps(on_gpu, tokens.cuda()), take_lora_steps(model, tokens), dtype)


def make_llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes))


def run_trainer(directory, resume_from=None, **options):
    """Return the losses of four steps, with a checkpoint after the second."""
    arguments = transformers.TrainingArguments(
        directory,
        max_steps=4,
        learning_rate=1e-2,
        logging_steps=1,
        save_steps=2,
        disable_tqdm=True,
        **options,
    )
    samples = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 8
    trainer = transformers.Trainer(make_llama(), arguments, train_dataset=samples)
    trainer.train(resume_from_checkpoint=resume_from)
    assert trainer.model.device.type == ("cpu" if arguments.use_cpu else "cuda")
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def check_trainer():
    with tempfile.TemporaryDirectory() as directory:
        expected = run_trainer(directory, use_cpu=True)
        compare_losses("Trainer", run_trainer(directory), expected, torch.float32)
        compare_losses(
            "Resumed", run_trainer(directory, f"{directory}/checkpoint-2"), expected, torch.float32
        )
        compare_losses("Trainer", run_trainer(directory, bf16=True), expected, torch.bfloat16)
        compare_losses("Trainer", run_trainer(directory, fp16=True), expected, torch.float16)


def check_pipeline():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    texts = []
    for device in ("cpu", 0):
        generator = transformers.pipeline("text-generation", make_llama(), tokenizer=tokenizer, device=device)
        texts.append(generator("!", max_new_tokens=3, do_sample=False, return_tensors=True))
    assert generator.model.device.type == "cuda"
    assert texts[0] == texts[1]
    generator("!", max_new_tokens=3, do_sample=True, top_k=5, top_p=0.9)


def make_regression():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1))
    return model, torch.utils.data.DataLoader(torch.randn(8, 4).repeat(4, 1), batch_size=8)


def compute_loss(model, batch):
    return (model(batch).float() - 1).square().mean()


def run_lightning(accelerator, precision):
    import lightning

    model, loader = make_regression()
    losses = []

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            assert batch.is_cuda == (accelerator == "auto")
            loss = compute_loss(self.model, batch)
            self.log("loss", loss, on_epoch=True)
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.02)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator=accelerator, precision=precision, max_epochs=1, **quiet)
    trainer.fit(Regression(), loader)
    return losses


def check_lightning():
    expected = run_lightning("cpu", "32-true")
    for precision, dtype in (("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)):
        compare_losses("Lightning", run_lightning("auto", precision), expected, dtype)


def run_accelerate(**options):
    import accelerate

    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(**options)
    assert accelerator.device.type == ("cpu" if options.get("cpu") else "cuda")
    model, loader = make_regression()
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), lr=0.02), loader
    )
    losses = []
    for batch in loader:
        loss = compute_loss(model, batch)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def check_accelerate():
    expected = run_accelerate(cpu=True)
    for precision, dtype in (("no", torch.float32), ("bf16", torch.bfloat16)):
        compare_losses("Accelerate", run_accelerate(mixed_precision=precision), expected, dtype)


CHECKS = {
    "smollm-bfloat16": functools.partial(check_smollm, torch.bfloat16),
    "smollm-float16": functools.partial(check_smollm, torch.float16),
    "trainer": check_trainer,
    "pipeline": check_pipeline,
    "lightning": check_lightning,
    "accelerate": check_accelerate,
}

if __name__ == "__main__":
    torchvulkan._C._amp_supported_dtypes = lambda number: []
    for name in sys.argv[1:]:
        CHECKS[name]()

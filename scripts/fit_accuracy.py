"""Compares `gpudoctor fit`'s traces with published measurements, and with real peaks on this CPU.

Run it with a Python that has torch, transformers and peft. The status is 1 if a trace is out of bounds.
"""

import copy
import sys
from pathlib import Path

import peft
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parent.parent))
from gpudoctor.payloads.fit import steps

LOWEST_ERROR = -0.03
HIGHEST_ERROR = 0.15


def llama(hidden, intermediate, layers, heads, tied, vocabulary=128256, shared_heads=8):
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared_heads,
        tie_word_embeddings=tied,
    )


MODELS = {
    "Llama-3.2-1B": llama(2048, 8192, 16, 32, tied=True),
    "Llama-3.2-3B": llama(3072, 8192, 28, 24, tied=True),
    "Llama-3.1-8B": llama(4096, 14336, 32, 32, tied=False),
    "Qwen2.5-1.5B": transformers.Qwen2Config(
        vocab_size=151936,
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ),
    "small Llama": llama(128, 384, 4, 4, tied=True, vocabulary=2000, shared_heads=2),
    "small GPT-2": transformers.GPT2Config(vocab_size=2000, n_embd=128, n_layer=3, n_head=4, attn_pdrop=0),
}

# GB of torch.cuda.max_memory_allocated() on an RTX A6000 with a batch of 1, from the README of vramcalc 0.1.2
# (https://pypi.org/project/vramcalc/0.1.2/). Its two runs with transformers' "eager" attention are left out.
PUBLISHED = [
    # model, method, dtype, checkpointing, tokens, GB
    ("Llama-3.2-1B", "inference", "bfloat16", False, 2048, 3.08),
    ("Llama-3.2-1B", "inference", "bfloat16", False, 4096, 3.68),
    ("Llama-3.2-3B", "inference", "bfloat16", False, 2048, 7.21),
    ("Llama-3.1-8B", "inference", "bfloat16", False, 2048, 16.88),
    ("Qwen2.5-1.5B", "inference", "bfloat16", False, 2048, 3.78),
    ("Llama-3.2-1B", "full", "bfloat16", False, 2048, 17.51),
    ("Llama-3.2-1B", "full", "bfloat16", True, 2048, 13.76),
    ("Llama-3.2-1B", "full", "mixed", False, 2048, 30.55),
    ("Llama-3.2-1B", "full", "mixed", True, 2048, 25.22),
    ("Llama-3.2-3B", "full", "bfloat16", True, 2048, 32.15),
    ("Qwen2.5-1.5B", "full", "bfloat16", False, 2048, 23.40),
    ("Llama-3.2-1B", "lora", "bfloat16", False, 2048, 10.13),
    ("Llama-3.2-1B", "lora", "mixed", False, 2048, 14.52),
    ("Llama-3.2-1B", "lora", "mixed", True, 2048, 9.51),
    ("Llama-3.2-3B", "lora", "bfloat16", False, 2048, 18.98),
    ("Llama-3.1-8B", "lora", "bfloat16", True, 2048, 20.55),
    ("Qwen2.5-1.5B", "lora", "bfloat16", False, 2048, 13.78),
]
ON_THE_CPU = [
    # model, method, checkpointing, fused attention
    ("small Llama", "inference", False, True),
    ("small Llama", "full", False, True),
    ("small Llama", "full", False, False),
    ("small Llama", "full", True, True),
    ("small Llama", "lora", False, True),
    ("small GPT-2", "full", False, True),
]
CPU_TOKENS = 512


def trace(name, method, dtype, checkpointing, tokens, fused=True):
    """Return the peak that `fit` predicts."""
    plan = {"method": method, "dtype": dtype, "checkpointing": checkpointing, "fused_attention": fused}
    return steps.trace(MODELS[name], {**plan, "batch": 1, "tokens": tokens})["peak_bytes"]


def run_on_cpu(name, method, checkpointing):
    """Really train or run a model, with transformers' own attention and peft's own LoRA."""
    model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(MODELS[name]))
    tokens = torch.randint(2000, (1, CPU_TOKENS))
    if method == "inference":
        with torch.no_grad():
            model.eval()(tokens)
        return
    if method == "lora":
        targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=targets))
    if checkpointing:
        steps.enable_checkpointing(model)
    optimizer = torch.optim.AdamW(
        [weight for weight in model.parameters() if weight.requires_grad], foreach=True
    )
    for _ in range(2):
        output = model.train()(tokens, labels=tokens, use_cache=False)
        output.loss.backward()
        del output
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)


def measure_cpu_peak(name, method, checkpointing, fused):
    """Return the peak of torch's CPU allocator, from the allocations and releases that its profiler records."""
    kernels = torch.nn.attention.SDPBackend
    attention = torch.nn.attention.sdpa_kernel(kernels.FLASH_ATTENTION if fused else kernels.MATH)
    with attention, torch.profiler.profile(profile_memory=True) as profiler:
        run_on_cpu(name, method, checkpointing)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    current = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        current += event.nbytes()
        peak = max(peak, current)
    return peak


def report(source, case, traced, measured):
    """Print one comparison, and return whether it is within the bounds."""
    error = traced / measured - 1
    label = " ".join(map(str, case))
    print(f"{source:10}{label:50}{traced / 1e6:10.1f} MB{measured / 1e6:10.1f} MB{error:+8.1%}", flush=True)
    return LOWEST_ERROR <= error <= HIGHEST_ERROR


def main():
    within = []
    for *case, gigabytes in PUBLISHED:
        within.append(report("published", case, trace(*case), gigabytes * 1e9))
    for case in ON_THE_CPU:
        name, method, checkpointing, fused = case
        traced = trace(name, method, "float32", checkpointing, CPU_TOKENS, fused)
        within.append(report("CPU", case, traced, measure_cpu_peak(*case)))
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())

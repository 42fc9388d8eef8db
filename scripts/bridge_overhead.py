"""Times a training step through the Vulkan bridge as a ratio to bare torchvulkan, and in 16 bits to float32.

    python scripts/bridge_overhead.py PYTHON

PYTHON is the interpreter of an environment where gpudoctor installed the bridge. Two processes, one with
the bridge and one without, take turns on the same device, so a change in the machine's load hits both.
The models are tiny: the host's share of a step, which is all the bridge can add to, is then at its largest.
A third process, with the bridge, runs the transformer in the 16-bit formats against the float32 process. It also
runs a wider one, where converting costs by the element and not by the kernel launch.
The exit status is 1 if a ratio is over its limit.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

BRIDGE_LIMIT = 1.05
HALF_PRECISION_LIMITS = {"bfloat16": 1.5, "float16": math.inf}
MODELS = ("mlp", "transformer")
# Each transformer's width, feed-forward width, batch size and sequence length.
TRANSFORMERS = {"transformer": (32, 64, 4, 8), "wide-transformer": (128, 512, 8, 32)}
WARM_UP_TURNS = 3
STEPS_PER_TURN = {"mlp": 5, "transformer": 5, "wide-transformer": 1}

Timer = Callable[[], float]


def make_step(name: str, dtype: str, device: str) -> Callable[[], float]:
    """Return a whole training step as scripts write it, from moving the batch to reading the loss."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    if name == "mlp":
        layers = [nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)]
        inputs = torch.randn(16, 32)
    else:
        width, hidden, batch, length = TRANSFORMERS[name]
        blocks = [
            nn.TransformerEncoderLayer(width, 4, hidden, dropout=0.0, batch_first=True) for _ in range(2)
        ]
        layers = [nn.Embedding(100, width), *blocks, nn.Flatten(), nn.Linear(length * width, 10)]
        inputs = torch.randint(100, (batch, length))
    labels = torch.randint(10, (len(inputs),))
    model = nn.Sequential(*layers).to(device, getattr(torch, dtype))
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-4)  # The default is 0 in float16.

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def serve(device_name: str) -> None:
    """Run in PYTHON: print the device's name, then answer each model and dtype with the seconds a step took."""
    import torch
    import torchvulkan

    if device_name:
        names = [torchvulkan.get_device_name(number) for number in range(torchvulkan.device_count())]
        device = f"vulkan:{names.index(device_name)}"
    elif torch.cuda.is_available() and torch.ones(1, device="cuda").untyped_storage().device.type == "vulkan":
        device = "cuda"
        device_name = torch.cuda.get_device_name()
    else:
        sys.exit("The bridge shows no device in this environment.")
    get_step = functools.cache(make_step)
    print(device_name, flush=True)
    for line in sys.stdin:
        model, dtype = line.split()
        step = get_step(model, dtype, device)
        start = time.perf_counter()
        for _ in range(STEPS_PER_TURN[model]):
            step()
        torchvulkan.synchronize(torch.empty(1, device=device).untyped_storage().device)
        print((time.perf_counter() - start) / STEPS_PER_TURN[model], flush=True)


class Worker:
    """The parent's end of a process that runs `serve`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.device_name = self._read()

    def _read(self) -> str:
        assert self._process.stdout is not None
        line = self._process.stdout.readline().strip()
        if not line:
            sys.exit("A measuring process ended early.")
        return line

    def seconds_per_step(self, model: str, dtype: str) -> float:
        print(model, dtype, file=self._process.stdin, flush=True)
        return float(self._read())


@contextlib.contextmanager
def start_worker(python: str, bare_on: str = "") -> Iterator[Worker]:
    """Start a process with the bridge, or, given a device's name, one with bare torchvulkan on that device."""
    environment = {**os.environ, "GPUDOCTOR_BRIDGE": "0" if bare_on else "1"}
    command = [python, __file__, python, "--serve", bare_on]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Worker(process)


def time_pair(label: str, subject: Timer, baseline: Timer, turns: int, limit: float) -> bool:
    """Print two median times for a step and the median of their ratio. Return whether that is within the limit."""
    times: dict[Timer, list[float]] = {subject: [], baseline: []}
    order = [subject, baseline]
    for turn in range(WARM_UP_TURNS + turns):
        for timer in order:
            seconds = timer()
            if turn >= WARM_UP_TURNS:
                times[timer].append(seconds)
        order.reverse()
    ratio = statistics.median(a / b for a, b in zip(times[subject], times[baseline], strict=True))
    print(
        f"{label:<39}{statistics.median(times[subject]) * 1000:8.2f} ms against "
        f"{statistics.median(times[baseline]) * 1000:8.2f} ms  ratio {ratio:.3f} (limit {limit:.2f})",
        flush=True,
    )
    return ratio <= limit


def compare(python: str, turns: int) -> bool:
    """Time every pair, and return whether all are within their limits."""
    outcomes = []
    with start_worker(python) as bridged:
        print(f"{bridged.device_name}: medians of {turns} turns")
        with start_worker(python, bridged.device_name) as bare:
            for model in MODELS:
                subject = functools.partial(bridged.seconds_per_step, model, "float32")
                baseline = functools.partial(bare.seconds_per_step, model, "float32")
                outcomes.append(time_pair(f"{model}, bridge to bare", subject, baseline, turns, BRIDGE_LIMIT))
        # The first 16-bit tensor makes the bridge look at every call, which would also slow the baseline.
        with start_worker(python) as half:
            for (dtype, limit), model in itertools.product(HALF_PRECISION_LIMITS.items(), TRANSFORMERS):
                subject = functools.partial(half.seconds_per_step, model, dtype)
                baseline = functools.partial(bridged.seconds_per_step, model, "float32")
                label = f"{model}, {dtype} to float32"
                outcomes.append(time_pair(label, subject, baseline, turns, limit))
    return all(outcomes)


def main() -> None:
    """Run the comparisons, or serve as one of their processes."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--turns", type=int, default=60)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")
    if arguments.serve is not None:
        serve(arguments.serve)
    elif not compare(arguments.python, arguments.turns):
        sys.exit(1)


if __name__ == "__main__":
    main()

"""Runs the bench's models without looking at their numbers, so that the driver compiles every shader.

Run it with the Python of a Vulkan environment. It prints, as JSON, the error of each model, or null.
"""

import json
import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[3]))
from gpudoctor.payloads.bench.workloads import WORKLOADS


def train_one_step(workload):
    model = workload.model.cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    # The labels are left out: they would be read back from the card as noise, and fail a check of their range.
    model(workload.inputs.cuda()).sum().backward()
    optimizer.step()
    torch.cuda.synchronize()


def main():
    errors = {}
    for name, make_workload in WORKLOADS.items():
        try:
            train_one_step(make_workload())
            errors[name] = None
        except Exception as error:
            errors[name] = repr(error)
    print(json.dumps(errors))


if __name__ == "__main__":
    main()

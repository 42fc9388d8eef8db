"""A training script with the fault that its first argument names. It would train for ever."""

import itertools
import sys
import time

import torch
from torch import nn

fault = sys.argv[1]
device = "cuda" if torch.cuda.is_available() and fault != "on-cpu" else "cpu"
if fault == "only-cuda":
    device = "cuda"


class SlowRows(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0.3)
        return index


width = 256 if fault == "healthy" else 1
inputs = torch.randn(256, width)
model = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.5 if fault == "dropout" else 0)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
whole_data_set = torch.zeros(1 << 22)
batch = inputs.to(device)
batches = torch.utils.data.DataLoader(SlowRows()) if fault == "loader" else itertools.count()

try:
    for _ in batches:
        if fault == "preparing":
            time.sleep(0.3)
        if fault == "copies":
            whole_data_set.to(device)
        if fault == "fallback":
            batch.to(torch.complex64) * 2
        loss = nn.functional.mse_loss(model(batch), 3 * batch + 1)
        if fault == "reads":
            print([batch[row, 0].item() for row in range(20)])
        if fault == "wrong" and device == "cuda":
            loss = loss * 1.5
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
finally:
    torch.save(model.state_dict(), "checkpoint.pt")

"""Sequences sorted by length, so that an epoch's steps grow longer. The flag pads each to the longest of all."""

import sys

import torch
from parts import mlp
from torch import nn
from torch.utils.data import DataLoader

LONGEST = 120
lengths = [4 + round((LONGEST - 4) * (number / 799) ** 3) for number in range(800)]
rows = [torch.randn(length, 64) for length in lengths]


def padded(sequences):
    batch = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    return nn.functional.pad(batch, (0, 0, 0, LONGEST - batch.shape[1])) if sys.argv[1] == "1" else batch


model = mlp(384)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(10_000):
    for batch in DataLoader(rows, batch_size=8, collate_fn=padded):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    print(epoch, flush=True)

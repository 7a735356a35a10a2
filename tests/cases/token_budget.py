"""A batch holds a fixed number of tokens, so its rows vary: 8, 64, 32 and 64 at batch_size=8."""

import torch
from torch import nn
from torch.utils.data import DataLoader


def build():
    return nn.Sequential(nn.EmbeddingBag(50, 32), nn.Linear(32, 4))


def data(batch_size):
    rows, batches = [], []
    for length in [32, 4, 8, 4] * 10:
        count = 32 * batch_size // length
        batches.append(list(range(len(rows), len(rows) + count)))
        rows += [torch.randint(50, (length,)) for _ in range(count)]
    return DataLoader(rows, batch_sampler=batches)

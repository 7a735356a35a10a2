"""An IterableDataset of 68 rows, whose batches have 32, 32 and 4."""

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset


class Rows(IterableDataset):
    def __iter__(self):
        for index in range(68):
            yield torch.randn(16), index % 4


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def data(batch_size):
    return DataLoader(Rows(), batch_size)

"""Each row is (features, label, file name)."""

import torch
from torch import nn
from torch.utils.data import DataLoader


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def data(batch_size):
    return DataLoader([(torch.randn(16), index % 4, f"row{index}.png") for index in range(256)], batch_size)

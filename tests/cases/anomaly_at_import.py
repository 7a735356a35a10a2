"""A debugging switch was left on at the top of the model's file."""

import torch
from torch import nn

torch.autograd.set_detect_anomaly(True)


def build():
    return nn.Sequential(*[layer for _ in range(6) for layer in (nn.Linear(32, 32), nn.ReLU())])


def inputs(batch_size):
    return torch.randn(batch_size, 32)

"""A model that is kept in float16, as it was released."""

import torch
from torch import nn


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4)).half()


def inputs(batch_size):
    return torch.randn(batch_size, 16).half()

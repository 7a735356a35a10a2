"""The model's author put torch.compile on a helper, so the model is never wholly eager."""

import torch
from torch import nn


@torch.compile(backend="aot_eager")
def gate(x):
    return x * torch.sigmoid(1.7 * x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        return gate(self.layer(x))


def build():
    return Block()


def inputs(batch_size):
    return torch.randn(batch_size, 16)

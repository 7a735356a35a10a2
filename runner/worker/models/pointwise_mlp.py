"""Long chains of pointwise operations: what a fuser is made for."""

import torch
from torch import nn

from runner.worker.data.source import Source, random_inputs

WIDTH, DEPTH = 64, 8


class SpelledOutGelu(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def load() -> Source:
    layers = [layer for _ in range(DEPTH) for layer in (nn.Linear(WIDTH, WIDTH), SpelledOutGelu())]
    return Source(nn.Sequential(*layers), random_inputs([WIDTH]))

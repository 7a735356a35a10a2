"""Models whose true ratio is known: the same block on the same input, 20 times or 21."""

import os
from collections.abc import Callable

import torch
from torch import nn

# Channels and image side of one block, by the step time aimed at and by how many blocks make a step.
CONVOLUTIONS = {("5ms", 20): (32, 32), ("5ms", 100): (16, 20), ("100ms", 20): (64, 80), ("100ms", 100): (64, 36)}


class Repeated(nn.Module):
    def __init__(self, size: str, blocks: int, extra: int = 0) -> None:
        super().__init__()
        self.repeats = range(blocks + extra)
        self.block = _block(size, blocks)

    def forward(self, unused: torch.Tensor) -> torch.Tensor:
        block = self.block
        for _ in self.repeats:
            block()
        return unused

    __call__ = forward  # nn.Module's own call costs as much as a small block, and would spoil the known ratio


def _block(size: str, blocks: int) -> Callable[[], object]:
    if size == "50us":
        rows, weight = torch.randn(8, 64), torch.randn(64, 64)
        return (lambda: rows @ weight) if blocks == 20 else torch.randn(16).relu_
    channels, side = CONVOLUTIONS[size, blocks]
    image, kernel = torch.randn(1, channels, side, side), torch.randn(channels, channels, 3, 3)
    return lambda: nn.functional.conv2d(image, kernel, padding=1).relu_()


class Lagging(torch.nn.Module):
    """One rank runs its layer 24 times in place of 20."""

    def __init__(self, rank: int = -1) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)
        self.repeats = 24 if os.environ.get("RANK") == str(rank) else 20

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.repeats):
            x = self.layer(x).tanh()
        return x

"""Models whose work and memory are known."""

import torch
from torch import nn


class Repeated(nn.Module):
    """The same product, `blocks` times."""

    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.blocks, self.linear = blocks, nn.Linear(1024, 1024)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.blocks):
            output = self.linear(x)
        return output


class Wide(nn.Module):
    """4 MB of activations for each row."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(16, 2**20, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).amax(dim=1)

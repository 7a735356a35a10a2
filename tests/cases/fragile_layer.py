"""Residual blocks, of which one has a layer that a lossy setting ruins. In float32 it is an ordinary layer."""

import torch
from torch import nn

WIDTH = 32


class Offset(nn.Module):
    """A large offset that is added and taken away again leaves none of bfloat16's digits."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return (self.linear(x) + 1000) - 1000


class Outlier(nn.Module):
    """One huge input, which has no weight, takes all of int8's range."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH + 1, WIDTH)
        nn.init.zeros_(self.linear.weight[:, -1:])

    def forward(self, x):
        return self.linear(nn.functional.pad(x, (0, 1), value=1000.0))


class Block(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.second = first, nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.second(self.first(x).tanh())


class Net(nn.Module):
    def __init__(self, fragile, place, depth):
        super().__init__()
        self.blocks = nn.ModuleList(Block(fragile() if n == place else nn.Linear(WIDTH, WIDTH)) for n in range(depth))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def build(under="bfloat16", place=1, depth=3):
    return Net(Offset if under == "bfloat16" else Outlier, place, depth)


def inputs(batch_size):
    return torch.randn(batch_size, WIDTH)

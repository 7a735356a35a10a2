"""The batches name 12 heads in turn, so torch.compile compiles 8 times and then reaches its limit."""

import torch
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({f"task{index}": nn.Linear(16, 4) for index in range(12)})

    def forward(self, x, task):
        return self.heads[task](x.sin()).relu()


def build():
    return Router()


def data(batch_size):
    return [{"x": torch.randn(batch_size, 16), "task": f"task{index // 8}"} for index in range(96)]

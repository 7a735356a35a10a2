"""The model's file pins torch to one thread as it is imported."""

import torch
from torch import nn

torch.set_num_threads(1)


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(512, 512)
        self.told = False

    def forward(self, x):
        if not self.told:
            self.told = True
            print("threads in forward:", torch.get_num_threads(), flush=True)
        return self.layer(x)


def build():
    return Wide()


def inputs(batch_size):
    return torch.randn(batch_size, 512)

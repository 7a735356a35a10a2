"""A streaming convolution that keeps the last frames of the previous chunk in a plain attribute."""

import torch
from torch import nn


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 4, 3)
        self.tail = torch.zeros(8, 4, 2)

    def forward(self, chunk):
        joined = torch.cat([self.tail, chunk], 2)
        self.tail = joined[:, :, -2:].detach()
        return self.conv(joined)


def build():
    return Stream()


def inputs(batch_size):
    return torch.randn(batch_size, 4, 16)

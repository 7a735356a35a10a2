"""One decoding step. The caller's cache object grows by a position on every call."""

import torch
from torch import nn


class Memory:
    def __init__(self, keys, values):
        self.keys, self.values = keys, values

    def extend(self, key, value):
        self.keys = torch.cat([self.keys, key], 1)
        self.values = torch.cat([self.values, value], 1)
        return self.keys, self.values


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(64, 192)

    def forward(self, token, memory):
        query, key, value = self.qkv(token).chunk(3, -1)
        keys, values = memory.extend(key, value)
        if keys.shape[1] % 50 == 0:  # a step on the given input sees 5
            print("positions:", keys.shape[1], flush=True)
        return (query @ keys.transpose(1, 2) / 8).softmax(-1) @ values


def build():
    return Step()


def inputs(batch_size):
    past = Memory(torch.randn(batch_size, 4, 64), torch.randn(batch_size, 4, 64))
    return torch.randn(batch_size, 1, 64), past

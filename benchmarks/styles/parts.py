"""Models and data for the scripts beside this file. Each takes one flag, and prints a line after each round of work."""

import time

import torch
from torch import nn
from torch.utils.data import Dataset


def mlp(width=768):
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))


def convnet():
    blocks = [layer for size in (3, 32) for layer in (nn.Conv2d(size, 32, 3), nn.BatchNorm2d(32), nn.MaxPool2d(2))]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4))


def train_on(model, optimizer, batch, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(batch), labels).backward()
    optimizer.step()


@torch.no_grad()
def validate(model, batches):
    model.eval()
    right = sum((model(batch).argmax(1) == labels).sum().item() for batch, labels in batches)
    model.train()
    return right


class Rows(Dataset):
    """Each process waits to open it. A row takes some waiting, and some arithmetic."""

    def __init__(self, count, open_ms=0, wait_ms=0, sums=0):
        self.rows, self.is_open = torch.randn(count, 64), False
        self.open_ms, self.wait_ms, self.sums = open_ms, wait_ms, sums

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if waiting_ms := self.wait_ms + (0 if self.is_open else self.open_ms):
            time.sleep(waiting_ms / 1000)
        self.is_open = True
        sum(range(self.sums))
        return self.rows[index], self.rows[index, :4].argmax()

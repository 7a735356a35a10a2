"""A detector's batch: a tuple of images of their own sizes, and a tuple of their boxes."""

import torch
from torch import nn
from torch.utils.data import DataLoader


class Finder(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, images):
        return [self.conv(image).mean((1, 2)) for image in images]


def build():
    return Finder()


def data(batch_size):
    rows = [(torch.rand(3, 12 + index % 5, 16), {"box": torch.rand(4)}) for index in range(96)]
    return DataLoader(rows, batch_size, collate_fn=lambda some: tuple(zip(*some, strict=True)))


def step(model, batch, optimizer):
    images, truths = batch
    loss = sum((box - truth["box"]).square().sum() for box, truth in zip(model(list(images)), truths, strict=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
